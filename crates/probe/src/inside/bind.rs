//! Ties each wrapper to the function that it stands for.
//!
//! A wrapper keeps the very function that the loader or a lookup found. So another interposer, which looks the driver's
//! function up in its turn, is not sent back to itself.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;

use super::arch::Wrappers;
use super::library::Library;
use super::objects;
use crate::os::Text;
use crate::shared::calls::{ENTRIES, Entry};
use crate::shared::ring::Word;

/// An address, under an [`Export`] and these flags.
static BINDINGS: [AtomicU64; Wrappers::COUNT] = [const { AtomicU64::new(0) }; Wrappers::COUNT];
const ADDRESS: u64 = (1 << 48) - 1;
/// The address is that of the stub by which the loader binds the function at its first call.
const LAZY: u64 = 1 << 63;
const BY_DLOPEN: u64 = 1 << 62;

/// Twice the index of an entry, plus one for its per-thread flavour.
#[derive(Clone, Copy)]
pub struct Export(u16);

impl Export {
    pub fn new(index: usize, per_thread: bool) -> Self {
        Self(2 * index as u16 + u16::from(per_thread))
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        (is_gpu_name(name) || name.starts_with(b"_ZN3c1027report")).then_some(())?;
        ENTRIES.iter().enumerate().find_map(|(index, entry)| match name.strip_prefix(entry.symbol().as_bytes())? {
            [] => Some(Self::new(index, false)),
            suffix => (suffix == entry.suffix.as_bytes()).then_some(Self::new(index, true)),
        })
    }

    #[inline]
    pub fn entry(self) -> Option<&'static Entry> {
        ENTRIES.get(usize::from(self.0 / 2))
    }
}

pub fn is_gpu_name(name: &[u8]) -> bool {
    matches!(name, [b'c', b'u' | b'l', b'A'..=b'Z', ..] | [b'c', b'u', b'd', b'a', ..])
}

/// Not a variable of the same name, and not the program's own function or its stub for an import.
pub fn is_library_function(address: u64) -> bool {
    const EXECUTABLE: u32 = 1;
    let is_code = objects::find(|object| object.segment_at(address).map(|segment| segment.flags & EXECUTABLE != 0));
    is_code == Some(true) && !is_in_program(address)
}

fn is_in_program(address: u64) -> bool {
    objects::program().is_some_and(|program| program.segment_at(address).is_some())
}

#[derive(Clone, Copy)]
pub struct Target {
    pub index: u16,
    pub entry: &'static Entry,
    /// A null stream means the thread's own default stream.
    pub per_thread: bool,
    pub real: u64,
    /// Only the loader can tell which function this is, and `real` is its stub.
    pub is_unbound: bool,
}

#[inline]
pub fn target(binding: usize) -> Option<Target> {
    let place = BINDINGS.get(binding)?;
    let word = Some(place.get()).filter(|word| word & LAZY == 0).unwrap_or_else(|| bind_now(place));
    let export = export_of(word);
    let (index, per_thread, is_unbound) = (export.0 / 2, export.0 % 2 == 1, word & LAZY != 0);
    Some(Target { index, entry: export.entry()?, per_thread, real: word & ADDRESS, is_unbound })
}

#[inline]
fn export_of(word: u64) -> Export {
    Export(((word & !(LAZY | BY_DLOPEN)) >> 48) as u16)
}

#[cold]
fn bind_now(place: &AtomicU64) -> u64 {
    let word = place.get();
    let found = (word & LAZY != 0).then(|| as_the_loader_would(word)).flatten();
    found.map_or(word, |real| {
        let bound = word & !(LAZY | BY_DLOPEN | ADDRESS) | real;
        place.set(bound);
        bound
    })
}

fn as_the_loader_would(word: u64) -> Option<u64> {
    let (export, stub) = (export_of(word), word & ADDRESS);
    let entry = export.entry()?;
    let suffix = if export.0 % 2 == 1 { entry.suffix } else { "" };
    let mut name = Text::<96>::of(&[entry.symbol().as_bytes(), suffix.as_bytes()]);
    // SAFETY: a `Text` ends in NUL.
    let name = unsafe { CStr::from_ptr(name.as_ptr()) };
    let own = (word & BY_DLOPEN != 0).then(|| Library::symbol_for(stub, name)).flatten();
    let found = match (Library::DEFAULT.symbol(name), own) {
        // A program that is not position-independent offers its stub as the function's address.
        (Some(global), _) if is_in_program(stub) && is_in_program(global) => Library::first_definition(name),
        // `RTLD_DEEPBIND` decides between the two, and cannot be seen from here.
        (Some(global), Some(own)) if global != own => None,
        (global, own) => global.or(own),
    };
    found.filter(|&real| real <= ADDRESS && is_library_function(real))
}

fn wrapper_for(wrappers: Wrappers, export: Export, address: u64, flags: u64) -> u64 {
    let word = address | u64::from(export.0) << 48 | flags;
    let is_its =
        |place: &AtomicU64| place.get() == word || place.get() == 0 && place.replace(0, word) || place.get() == word;
    let is_wrappable = address <= ADDRESS && !wrappers.contain(address);
    is_wrappable.then(|| BINDINGS.iter().position(is_its)).flatten().map_or(address, |index| wrappers.at(index))
}

/// A wrapper around `real`, or `real` itself once there are no more.
pub fn wrap(wrappers: Wrappers, export: Export, real: u64) -> u64 {
    wrapper_for(wrappers, export, real, 0)
}

/// Likewise, for an import that the loader has left until its first call.
pub fn wrap_lazily(wrappers: Wrappers, export: Export, stub: u64, by_dlopen: bool) -> u64 {
    wrapper_for(wrappers, export, stub, LAZY | if by_dlopen { BY_DLOPEN } else { 0 })
}
