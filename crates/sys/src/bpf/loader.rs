//! Makes maps, and loads a compiled program that refers to them by name.

use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, OwnedFd};

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

use crate::descriptors::opening;
use crate::result::{checked, descriptor};

const MAP_CREATE: u32 = 0;
const MAP_UPDATE: u32 = 2;
const MAP_DELETE: u32 = 3;
const PROG_LOAD: u32 = 5;
const MAP_FREEZE: u32 = 22;
const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_LRU_HASH: u32 = 9;
const MAP_TYPE_RINGBUF: u32 = 27;
const READ_ONLY_TO_PROGRAMS: u32 = 1 << 7;

/// What the number that stands in for a name is: itself, a map, or a map whose first value's address is meant.
pub const NUMBER: u8 = 0;
pub const MAP: u8 = 1;
pub const MAP_VALUE: u8 = 2;

/// Its keys are `u32`. `T` must have no padding.
pub struct Map<T> {
    pub descriptor: OwnedFd,
    values: PhantomData<T>,
}

#[repr(C)]
struct Element {
    map: u64,
    key: u64,
    value: u64,
}

#[repr(C)]
struct Load {
    program_type: u32,
    length: u32,
    instructions: u64,
    license: u64,
    unused: [u32; 5],
    flags: u32,
}

impl Map<()> {
    pub fn ring(bytes: usize) -> io::Result<Self> {
        Self::new(MAP_TYPE_RINGBUF, 0, bytes, 0)
    }
}

impl<T> Map<T> {
    fn new(kind: u32, key_size: u32, entries: usize, flags: u32) -> io::Result<Self> {
        // SAFETY: MAP_CREATE's attributes start with these five numbers.
        let descriptor =
            unsafe { create(MAP_CREATE, &[kind, key_size, size_of::<T>() as u32, entries as u32, flags]) }?;
        Ok(Self { descriptor, values: PhantomData })
    }

    /// When it is full, the entry that was used least lately makes room.
    pub fn table(entries: usize) -> io::Result<Self> {
        Self::new(MAP_TYPE_LRU_HASH, 4, entries, 0)
    }

    pub fn constant(value: T) -> io::Result<Self> {
        let map = Self::new(MAP_TYPE_ARRAY, 4, 1, READ_ONLY_TO_PROGRAMS)?;
        map.set(0, Some(&value))?;
        // SAFETY: MAP_FREEZE takes only a descriptor.
        checked(unsafe { libc::syscall(libc::SYS_bpf, MAP_FREEZE, &map.number(), size_of::<u32>()) })?;
        Ok(map)
    }

    pub fn number(&self) -> u32 {
        self.descriptor.as_raw_fd() as u32
    }

    pub fn set(&self, key: u32, value: Option<&T>) -> io::Result<()> {
        let (command, value) = value.map_or((MAP_DELETE, 0), |value| (MAP_UPDATE, std::ptr::from_ref(value) as u64));
        let element = Element { map: self.number().into(), key: &raw const key as u64, value };
        // SAFETY: `Element` is the start of both commands' attributes, and the map was made for these types.
        checked(unsafe { libc::syscall(libc::SYS_bpf, command, &element, size_of::<Element>()) }).map(drop)
    }
}

/// Loads one section of an object, with a kind and a number in place of each name that it leaves undefined.
pub fn load(
    object: &[u8],
    section: &str,
    program_type: u32,
    flags: u32,
    values: &[(&str, u8, u32)],
) -> io::Result<OwnedFd> {
    let damaged = || io::Error::new(ErrorKind::InvalidData, "the built-in BPF object is damaged");
    let code = link(object, section, values).ok_or_else(damaged)?;
    let (length, instructions, license) =
        (code.len() as u32 / 8, code.as_ptr() as u64, c"Dual MIT/GPL".as_ptr() as u64);
    // SAFETY: `Load` is the start of PROG_LOAD's attributes, and its pointers outlive the call.
    unsafe { create(PROG_LOAD, &Load { program_type, length, instructions, license, unused: [0; 5], flags }) }
}

fn link(object: &[u8], section: &str, values: &[(&str, u8, u32)]) -> Option<Vec<u8>> {
    let file = object::File::parse(object).ok()?;
    let section = file.section_by_name(section)?;
    let mut code = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { return None };
        let name = file.symbol_by_index(symbol).ok()?.name().ok()?;
        let instruction = code.get_mut(offset as usize..)?.first_chunk_mut::<8>()?;
        let (_, kind, value) = values.iter().find(|value| value.0 == name)?;
        instruction[1] |= kind << 4;
        instruction[4..].copy_from_slice(&value.to_le_bytes());
    }
    Some(code)
}

/// Runs a `bpf` command that returns a descriptor.
///
/// # Safety
/// `attributes` has the command's layout, and every pointer in it is valid for what the command does with it.
pub(super) unsafe fn create<T>(command: u32, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    opening(|| unsafe { descriptor(libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>())) })
}
