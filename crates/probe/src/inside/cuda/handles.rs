//! What the program's handles stand for: the name of each function, and the stream of each event.

use core::sync::atomic::AtomicU64;

use super::driver::NameGetters;
use crate::inside::cache::Cache;
use crate::inside::store::Store;
use crate::os;
use crate::shared::ring::Word;

pub struct Handles {
    /// From a function's or a kernel's handle to its name, under the count of unloads when that was learnt.
    pub names: Cache<{ 1 << 14 }>,
    pub unloads: AtomicU64,
    /// From the program's events to the id of the stream where each was last recorded.
    recorded_on: Cache<{ 1 << 12 }>,
}

impl Handles {
    pub fn stream_of_event(&self, event: u64) -> u32 {
        self.recorded_on.get(event).unwrap_or(0) as u32
    }

    pub fn note_recorded(&self, event: u64, stream: u32) {
        self.recorded_on.insert(event, u64::from(stream) | 1 << 32);
    }

    /// Never zero, so that a remembered "no name" is a value too.
    #[inline]
    fn era(&self) -> u64 {
        self.unloads.get().wrapping_add(1) << 32
    }

    pub fn set_name(&self, handle: u64, name: u32) {
        self.names.insert(handle, if name == 0 { 1 << 63 } else { self.era() | u64::from(name) });
    }

    /// The name of what a call of `real` launched. An unload may have given its handle to another function.
    #[inline]
    pub fn name_of(&self, store: &Store, real: u64, function: u64, was_launched: bool) -> u32 {
        let known = self.names.get(function).unwrap_or(0);
        match known >> 32 == self.era() >> 32 || !was_launched {
            true => known as u32,
            false => self.learn_name(store, real, function, known as u32),
        }
    }

    #[cold]
    fn learn_name(&self, store: &Store, real: u64, function: u64, known: u32) -> u32 {
        // A launch takes either kind of handle.
        let mut name = core::ptr::null();
        let getters = NameGetters::get(real);
        let is_named = getters.is_some_and(|get| {
            (get.of_function)(&mut name, function) == 0 || (get.of_kernel)(&mut name, function) == 0
        });
        // SAFETY: the driver's string lives as long as the module, which has just been launched from.
        let name = if is_named { store.text(unsafe { os::c_bytes(name) }) } else { known };
        self.names.insert(function, self.era() | u64::from(name));
        name
    }
}
