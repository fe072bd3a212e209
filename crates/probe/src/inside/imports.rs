//! Puts wrappers in the words where the loader has put the addresses of GPU functions.
//!
//! The loader binds every name as it would without the probe. So a weak reference still finds nothing where there is no
//! driver, and a variable or function that only shares a name keeps it.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::arch::{ABSOLUTE, GLOBAL_DATA, JUMP_SLOT, Wrappers};
use super::bind::{self, Export};
use super::objects::{self, Object};
use crate::os;

/// The libraries that the program links to start before the probe does.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// `Elf64_Rela`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Relocation {
    address: u64,
    kind: u32,
    symbol: u32,
    addend: u64,
}

pub fn program_starts(wrappers: Wrappers) {
    objects::program().and_then(|program| wrap_imports(&program, wrappers));
    HAS_STARTED.store(true, Relaxed);
}

/// Only the caller is sure to be relocated, and not to be running in another thread.
pub extern "C" fn library_starts(caller: u64, wrappers: Wrappers) {
    let is_library = |object: &Object| objects::program().is_some_and(|program| program.bias != object.bias);
    objects::holding(caller).filter(is_library).and_then(|library| wrap_imports(&library, wrappers));
}

/// Those that may name a symbol.
fn relocations(object: &Object) -> impl Iterator<Item = Relocation> {
    const BYTES: u64 = size_of::<Relocation>() as u64;
    const RELATIVE_COUNT: u64 = 0x6fff_fff9;
    // The tags of each table's address and size.
    const DATA: [u64; 2] = [7, 8];
    const CALLS: [u64; 2] = [23, 2];
    let table = |[address, size]: [u64; 2], first: u64| {
        let (start, size) = object.table(address).zip(object.dynamic(size)).unwrap_or_default();
        // SAFETY: within a table that the loader has just read.
        (first..size / BYTES).map(move |index| unsafe { os::peek::<Relocation>(start.wrapping_add(index * BYTES)) })
    };
    table(DATA, object.dynamic(RELATIVE_COUNT).unwrap_or(0)).chain(table(CALLS, 0))
}

fn wrap_imports(object: &Object, wrappers: Wrappers) -> Option<()> {
    let symbols = object.symbols()?;
    relocations(object).for_each(|Relocation { address, kind, symbol, addend }| {
        if !matches!(kind, ABSOLUTE | GLOBAL_DATA | JUMP_SLOT) || addend != 0 {
            return;
        }
        // SAFETY: a relocation names one of its object's symbols.
        let symbol = unsafe { symbols.at(symbol.into()) };
        let Some(export) = (symbol.section == 0).then(|| Export::named(symbols.name(symbol))).flatten() else { return };
        let place = object.bias.wrapping_add(address);
        // SAFETY: the loader has written this word.
        let bound = unsafe { os::peek::<u64>(place) };
        if kind == JUMP_SLOT && object.segment_at(bound).is_some() {
            replace(object, place, bind::wrap_lazily(wrappers, export, bound, HAS_STARTED.load(Relaxed)));
        } else if bind::is_library_function(bound) {
            replace(object, place, bind::wrap(wrappers, export, bound));
        }
    });
    Some(())
}

/// Leaves the word as it is if its page cannot be written.
fn replace(object: &Object, place: u64, wrapper: u64) {
    const READ_ONLY_AFTER_RELOCATION: u32 = 0x6474_e552;
    const WRITABLE: u32 = 2;
    let page_of = |address: u64| address & (os::getpagesize() as u64).wrapping_neg();
    let is_protected = object.segments().iter().any(|segment| {
        let start = object.bias.wrapping_add(segment.address);
        let pages = page_of(start)..page_of(start.wrapping_add(segment.size));
        segment.kind == READ_ONLY_AFTER_RELOCATION && pages.contains(&place)
    });
    // SAFETY: one page of data, whose object runs in no thread yet.
    let protect = |protection| !is_protected || unsafe { os::mprotect(page_of(place) as usize, 1, protection) } == 0;
    if place.is_multiple_of(8) && object.segment_at(place).is_some_and(|at| at.flags & WRITABLE != 0) && protect(3) {
        // SAFETY: a writable word that holds a function of the same signature.
        unsafe { os::poke(place, wrapper) };
        protect(1);
    }
}
