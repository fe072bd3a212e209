//! The program and its libraries, as the loader has mapped them.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::{null, null_mut};

use crate::os::{c_bytes, peek};

/// `Dl_info`.
#[repr(C)]
struct SymbolInfo {
    file: *const c_char,
    base: *mut c_void,
    symbol: *const c_char,
    address: *mut c_void,
}

/// The start of `dl_phdr_info`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Object {
    pub bias: u64,
    pub name: *const c_char,
    headers: *const Segment,
    count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    physical: u64,
    file_size: u64,
    pub size: u64,
    align: u64,
}

unsafe extern "C" {
    fn dl_iterate_phdr(visit: extern "C" fn(&Object, usize, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn dladdr(address: u64, info: *mut SymbolInfo) -> c_int;
}

/// The exported symbol at `address`, or nothing. Use it at once.
pub fn symbol_at(address: u64) -> &'static [u8] {
    let mut info = SymbolInfo { file: null(), base: null_mut(), symbol: null(), address: null_mut() };
    // SAFETY: dladdr accepts any address, and its strings live as long as the library.
    unsafe {
        dladdr(address, &mut info);
        c_bytes(info.symbol)
    }
}

/// Use it at once, unless something keeps it loaded.
pub fn holding(address: u64) -> Option<Object> {
    find(|object| object.segment_at(address).map(|_| *object))
}

pub fn program() -> Option<Object> {
    find(|object| Some(*object))
}

/// The loader's name for the object that holds `address`: empty for the program itself. Use it at once.
pub fn path_at(address: u64) -> Option<*const c_char> {
    holding(address).map(|object| object.name)
}

/// Likewise, without its folders.
pub fn file_name_at(address: u64) -> &'static [u8] {
    // SAFETY: the loader's names end in NUL, and live as long as their library.
    let path = unsafe { c_bytes(path_at(address).unwrap_or(null())) };
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

impl Object {
    pub fn segments(&self) -> &[Segment] {
        // SAFETY: the loader's own table for this object.
        unsafe { core::slice::from_raw_parts(self.headers, self.count.into()) }
    }

    /// The loaded segment that holds `address`.
    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        let address = address.wrapping_sub(self.bias);
        self.segments().iter().find(|segment| segment.kind == 1 && address.wrapping_sub(segment.address) < segment.size)
    }

    /// The value under a tag of the dynamic section.
    pub fn dynamic(&self, tag: u64) -> Option<u64> {
        const DYNAMIC: u32 = 2;
        let section = self.segments().iter().find(|segment| segment.kind == DYNAMIC)?;
        let start = self.bias.wrapping_add(section.address);
        // SAFETY: within the section, which the loader has read too.
        let entries = (0..section.size / 16).map(|index| unsafe { peek::<[u64; 2]>(start.wrapping_add(16 * index)) });
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The address under a tag. glibc has added the bias to it, and musl has not.
    pub fn table(&self, tag: u64) -> Option<u64> {
        let value = self.dynamic(tag)?;
        [value, self.bias.wrapping_add(value)].into_iter().find(|&address| self.segment_at(address).is_some())
    }

    pub fn symbols(&self) -> Option<Symbols> {
        const STRINGS: u64 = 5;
        const SYMBOLS: u64 = 6;
        Some(Symbols { table: self.table(SYMBOLS)?, strings: self.table(STRINGS)? })
    }
}

/// An object's dynamic symbols.
pub struct Symbols {
    table: u64,
    strings: u64,
}

/// `Elf64_Sym`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Symbol {
    name: u32,
    kind_and_visibility: u16,
    /// Zero for an import.
    pub section: u16,
    pub value: u64,
    size: u64,
}

impl Symbols {
    /// # Safety
    /// The table has that many.
    pub unsafe fn at(&self, index: u64) -> Symbol {
        // SAFETY: the caller's promise.
        unsafe { peek(self.table.wrapping_add(index.wrapping_mul(size_of::<Symbol>() as u64))) }
    }

    pub fn name(&self, symbol: Symbol) -> &[u8] {
        // SAFETY: a symbol of this table, whose names end in NUL.
        unsafe { c_bytes(self.strings.wrapping_add(symbol.name.into()) as *const c_char) }
    }

    /// How many there are, if their names come straight after them.
    pub fn count(&self) -> u64 {
        self.strings.saturating_sub(self.table) / size_of::<Symbol>() as u64
    }
}

/// The first answer that `visit` gives for a loaded object. It runs under the loader's lock, so must load nothing.
pub fn find<T>(mut visit: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    extern "C" fn each(object: &Object, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: `step` is the closure below, which outlives the iteration.
        unsafe { (*step.cast::<&mut dyn FnMut(&Object) -> bool>())(object).into() }
    }
    let mut found = None;
    let mut step: &mut dyn FnMut(&Object) -> bool = &mut |object| {
        found = visit(object);
        found.is_some()
    };
    // SAFETY: `each` has the callback's signature and gets the state that it expects.
    unsafe { dl_iterate_phdr(each, (&raw mut step).cast()) };
    found
}
