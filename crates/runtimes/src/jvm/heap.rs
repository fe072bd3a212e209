//! Java objects and their classes. The collector may move one while it is read, so each field is checked by its class.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::tables::Vm;
use super::{arch, flags};

const STATIC: u32 = 8;
/// Flags of a field's record: it has a value, a generic signature or a group, each of which is one more number.
const OPTIONAL_PARTS: u32 = 0b10101;
const INJECTED: u32 = 0b10;
/// Where a compact header has its class.
const CLASS_SHIFT: u32 = 42;
const MOST_FIELDS: usize = 1 << 12;
const DEEPEST_CLASS: usize = 32;
const MOST_CLASSES: usize = 1 << 17;
const LONGEST_STRING: u64 = 256;

pub struct Field {
    pub name: String,
    pub offset: u64,
    pub is_static: bool,
    pub is_reference: bool,
}

/// A base and a shift.
type Narrow = Option<(u64, u32)>;

pub struct Heap<'a> {
    pub vm: Vm<'a>,
    references: Narrow,
    class_pointers: Narrow,
    is_compact: bool,
    is_coloured: bool,
    /// Its collector leaves pointers to where an object was, until the program next loads them.
    pub may_be_stale: bool,
    fields: RefCell<FxHashMap<u64, Rc<[Field]>>>,
    classes: OnceCell<Vec<u64>>,
}

impl<'a> Heap<'a> {
    pub fn new(vm: Vm<'a>) -> Option<Self> {
        let flags = flags::set(vm);
        let has = |name: &str| flags.iter().any(|flag| flag == name);
        let narrow = |flag, owner: &str, inner: &str| {
            let field = |name| format!("{owner}::{name}|{owner}::{inner}.{name}");
            let (base, shift) = (vm.word(0, &field("_base"))?, vm.int(0, &field("_shift"))? as u32 % 32);
            Some(has(flag).then_some((base, shift)))
        };
        Some(Self {
            references: narrow("UseCompressedOops", "CompressedOops", "_narrow_oop")?,
            class_pointers: narrow("UseCompressedClassPointers", "CompressedKlassPointers", "_narrow_klass")?,
            is_compact: has("UseCompactObjectHeaders"),
            is_coloured: has("UseZGC") && (has("ZGenerational") || vm.tables.release >= 25),
            may_be_stale: has("UseZGC"),
            fields: RefCell::default(),
            classes: OnceCell::new(),
            vm,
        })
    }

    fn wide(&self, slot: u64) -> Option<u64> {
        let pointer = self.vm.memory.u64(slot)?;
        Some(if self.is_coloured { arch::without_colour(pointer) } else { pointer }).filter(|&it| it != 0)
    }

    /// What a field of one of the machine's structures refers to.
    pub fn handle(&self, object: u64, field: &str) -> Option<u64> {
        self.wide(self.vm.pointer(object, field)?)
    }

    pub fn reference_at(&self, slot: u64) -> Option<u64> {
        let Some((base, shift)) = self.references else { return self.wide(slot) };
        self.vm.memory.u32(slot).filter(|&it| it != 0).map(|it| base.wrapping_add(u64::from(it) << shift))
    }

    /// The older ZGC maps the heap three times, and a pointer may be to any of the views.
    pub fn is_same(&self, first: u64, second: u64) -> bool {
        first == second || (self.may_be_stale && !self.is_coloured && (first ^ second) << 22 == 0)
    }

    pub fn class_of(&self, object: u64) -> Option<u64> {
        let memory = self.vm.memory;
        let Some((base, shift)) = self.class_pointers else { return memory.u64(object.wrapping_add(8)) };
        let narrow = if self.is_compact {
            memory.u64(object)? >> CLASS_SHIFT
        } else {
            memory.u32(object.wrapping_add(8))?.into()
        };
        Some(base.wrapping_add(narrow << shift))
    }

    pub fn class_name(&self, object: u64) -> Option<String> {
        self.vm.class_name(self.class_of(object)?)
    }

    /// Those that the class itself declares.
    pub fn fields(&self, class: u64) -> Rc<[Field]> {
        self.fields
            .borrow_mut()
            .entry(class)
            .or_insert_with(|| self.read_fields(class).unwrap_or_default().into())
            .clone()
    }

    fn read_fields(&self, class: u64) -> Option<Vec<Field>> {
        let vm = self.vm;
        // An array's class has a negative one, and no fields.
        vm.int(class, "Klass::_layout_helper").filter(|&helper| helper > 0)?;
        let pool = vm.pointer(class, "InstanceKlass::_constants")?;
        let field = |[name, signature, offset, access]: [u32; 4]| {
            let is_reference = vm.constant(pool, signature.into())?.starts_with(['L', '[']);
            Some(Field {
                name: vm.constant(pool, name.into())?,
                offset: offset.into(),
                is_static: access & STATIC != 0,
                is_reference,
            })
        };
        let Some(stream) = vm.pointer(class, "InstanceKlass::_fieldinfo_stream") else {
            let count = (vm.short(class, "InstanceKlass::_java_fields_count")? as usize).min(MOST_FIELDS);
            let table = vm
                .memory
                .bytes(vm.at(vm.pointer(class, "InstanceKlass::_fields")?, "Array<u2>::_data")?, 12 * count)?;
            let shorts: Vec<u32> = table.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair).into()).collect();
            return shorts.chunks(6).map(|it| field([it[1], it[2], (it[5] << 16 | it[4]) >> 2, it[0]])).collect();
        };
        let length = usize::try_from(vm.int(stream, "Array<int>::_length")?).ok()?.min(16 * MOST_FIELDS);
        let bytes = vm.memory.some_bytes(vm.at(stream, "Array<u1>::_data")?, length);
        let mut bytes = &bytes[..];
        let mut next = || vm.number(&mut bytes);
        let (count, _injected, mut fields) = (next()? as usize, next()?, Vec::new());
        for _ in 0..count.min(MOST_FIELDS) {
            let (numbers, flags) = ([next()?, next()?, next()?, next()?], next()?);
            (0..(flags & OPTIONAL_PARTS).count_ones()).try_for_each(|_| next().map(drop))?;
            fields.extend(field(numbers).filter(|_| flags & INJECTED == 0));
        }
        Some(fields)
    }

    /// A subclass may have a field of the same name as one of the library's, so the outermost class is asked first.
    pub fn slot(&self, object: u64, name: &str) -> Option<u64> {
        let classes = std::iter::successors(self.class_of(object), |&class| self.vm.pointer(class, "Klass::_super"));
        let offset = |class| self.fields(class).iter().find(|it| it.name == name && !it.is_static).map(|it| it.offset);
        classes.take(DEEPEST_CLASS).filter_map(offset).last().map(|offset| object.wrapping_add(offset))
    }

    pub fn get(&self, object: u64, name: &str) -> Option<u64> {
        self.reference_at(self.slot(object, name)?)
    }

    pub fn int(&self, object: u64, name: &str) -> Option<u32> {
        self.vm.memory.u32(self.slot(object, name)?)
    }

    pub fn long(&self, object: u64, name: &str) -> Option<u64> {
        self.vm.memory.u64(self.slot(object, name)?)
    }

    /// An array's length, and the address of its first element.
    fn array(&self, array: u64, element_size: u64) -> Option<(u64, u64)> {
        let length = if self.is_compact {
            8
        } else if self.class_pointers.is_some() {
            12
        } else {
            16
        };
        let first = (length + 4u64).next_multiple_of(if self.vm.tables.release < 25 { 8 } else { element_size });
        Some((self.vm.memory.u32(array.wrapping_add(length))?.into(), array.wrapping_add(first)))
    }

    pub fn elements(&self, array: u64) -> impl Iterator<Item = Option<u64>> {
        let size = if self.references.is_some() { 4 } else { 8 };
        let (length, first) = self.array(array, size).unwrap_or_default();
        (0..length).map(move |index| self.reference_at(first.wrapping_add(index * size)))
    }

    pub fn string(&self, string: u64) -> Option<String> {
        let (length, first) = self.array(self.get(string, "value")?, 1)?;
        let bytes = self.vm.memory.bytes(first, length.min(LONGEST_STRING) as usize)?;
        Some(match self.int(string, "coder")? as u8 {
            0 => bytes.into_iter().map(char::from).collect(),
            _ => String::from_utf16_lossy(
                &bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect::<Vec<_>>(),
            ),
        })
    }

    /// All that are loaded, the newest first.
    pub fn classes(&self) -> &[u64] {
        let vm = self.vm;
        let list = |first, next| std::iter::successors(first, move |&at| vm.pointer(at, next)).take(MOST_CLASSES);
        let loaders = || list(vm.pointer(0, "ClassLoaderDataGraph::_head"), "ClassLoaderData::_next");
        let of_loader = |loader| list(vm.pointer(loader, "ClassLoaderData::_klasses"), "Klass::_next_link");
        self.classes.get_or_init(|| loaders().flat_map(of_loader).take(MOST_CLASSES).collect())
    }
}
