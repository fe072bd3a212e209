//! The tables that libjvm exports for debuggers: the offsets of fields, the addresses of globals, sizes and constants.

use model::Memory;
use python::Pages;
use rustc_hash::FxHashMap;

use crate::runtime::Space;

pub const LIBRARY: &str = "libjvm.so";
/// The tables say where things lie, but not how they are encoded, which changes with each release.
pub const RELEASES: [u32; 3] = [17, 21, 25];
const MOST_ENTRIES: u64 = 1 << 13;
const LONGEST_NAME: usize = 128;

pub struct Tables {
    /// By `Type::_field`, or by `Type` for its size.
    values: FxHashMap<String, u64>,
    /// Zero for one that is not known.
    pub release: u32,
}

impl Tables {
    pub fn read(space: &dyn Space) -> Option<Self> {
        let ((binary, bias), memory) = (space.binary_named(LIBRARY)?, Pages::new(space));
        let exported =
            |name: &str| memory.u64(binary.exported_symbol(&format!("gHotSpotVM{name}"))?.address.wrapping_add(bias));
        let entries = |table: &str| {
            let (first, stride) = (exported(&format!("{table}s"))?, exported(&format!("{table}EntryArrayStride"))?);
            Some((0..MOST_ENTRIES).map(move |index| first.wrapping_add(index.wrapping_mul(stride))))
        };
        let word = |entry: u64, offset: u64| memory.u64(entry.wrapping_add(offset));
        let text = |entry, offset| memory.c_string(word(entry, offset).filter(|&at| at != 0)?, LONGEST_NAME);

        let [owner, name, is_static, offset, address] = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"]
            .map(|it| exported(&format!("StructEntry{it}Offset")));
        let field = |entry: u64| {
            let value = word(entry, if word(entry, is_static?)? as u32 == 0 { offset? } else { address? })?;
            Some((format!("{}::{}", text(entry, owner?)?, text(entry, name?)?), value))
        };
        let [type_name, size] = ["TypeName", "Size"].map(|it| exported(&format!("TypeEntry{it}Offset")));
        let sizes = entries("Type")?.map_while(|entry| text(entry, type_name?).zip(word(entry, size?)));
        let mut tables = Self { values: entries("Struct")?.map_while(field).chain(sizes).collect(), release: 0 };
        // Java 8's machine calls itself 25.
        let major = memory.u32(tables.get("Abstract_VM_Version::_vm_major_version")?)?;
        if RELEASES.contains(&major) && tables.get("ThreadsSMRSupport::_java_thread_list").is_some() {
            tables.release = major;
        }
        Some(tables)
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.values.get(name).copied()
    }

    pub fn over<'a>(&'a self, memory: &'a dyn Memory) -> Vm<'a> {
        Vm { tables: self, memory }
    }
}

/// The machine's own structures. A global is a field of the object at zero. `A|B` names a field that has moved.
#[derive(Clone, Copy)]
pub struct Vm<'a> {
    pub tables: &'a Tables,
    pub memory: &'a dyn Memory,
}

impl Vm<'_> {
    pub fn at(&self, object: u64, field: &str) -> Option<u64> {
        field.split('|').find_map(|name| self.tables.get(name)).map(|offset| object.wrapping_add(offset))
    }

    pub fn word(&self, object: u64, field: &str) -> Option<u64> {
        self.memory.u64(self.at(object, field)?)
    }

    pub fn pointer(&self, object: u64, field: &str) -> Option<u64> {
        self.word(object, field).filter(|&pointer| pointer != 0)
    }

    pub fn int(&self, object: u64, field: &str) -> Option<i64> {
        self.memory.u32(self.at(object, field)?).map(|value| (value as i32).into())
    }

    pub fn short(&self, object: u64, field: &str) -> Option<u64> {
        self.int(object, field).map(|value| (value as u16).into())
    }

    /// The address that a field gives as a distance from `base`.
    pub fn offset_from(&self, base: u64, object: u64, field: &str) -> Option<u64> {
        self.int(object, field).map(|offset| base.wrapping_add_signed(offset))
    }

    pub fn symbol(&self, symbol: u64) -> Option<String> {
        let length = self.short(symbol, "Symbol::_length").filter(|length| (1..=1024).contains(length))?;
        Some(String::from_utf8_lossy(&self.memory.bytes(self.at(symbol, "Symbol::_body")?, length as usize)?).into())
    }

    /// A name in a constant pool.
    pub fn constant(&self, pool: u64, index: u64) -> Option<String> {
        (index > 0 && (index as i64) < self.int(pool, "ConstantPool::_length")?).then_some(())?;
        self.symbol(self.memory.u64(self.at(pool, "ConstantPool")?.wrapping_add(8 * index))?)
    }

    /// As Java writes it.
    pub fn class_name(&self, class: u64) -> Option<String> {
        Some(self.symbol(self.pointer(class, "Klass::_name")?)?.replace('/', ".").replace("+0x", "/0x"))
    }

    /// Numbers in the machine's UNSIGNED5 code, from `bytes`. Since Java 20 it avoids the byte zero.
    pub fn number(&self, bytes: &mut &[u8]) -> Option<u32> {
        let (avoided, mut sum) = (u32::from(self.tables.release >= 21), 0u32);
        for shift in (0..30).step_by(6) {
            let byte = u32::from(*bytes.split_off_first()?);
            sum = sum.wrapping_add(byte.checked_sub(avoided)? << shift);
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }
}
