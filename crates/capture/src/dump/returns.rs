//! Whether the native call that keeps a Python thread busy ever returns. Its frames look the same either way.

use rustc_hash::FxHashMap;
use sys::perf::Tripwire;

use super::python_stack::PythonStack;
use super::reading::Reading;
use crate::space::AddressSpace;

const MOST_WATCHED: usize = 8;

#[derive(Default)]
pub struct Returns {
    earlier: FxHashMap<u32, PythonStack>,
    wires: FxHashMap<u32, Option<Tripwire>>,
}

impl Returns {
    /// Sets a wire where the call would return to, for each thread that two looks in a row found in one place.
    pub fn look(&mut self, space: &AddressSpace, readings: &[Reading]) {
        let earlier = std::mem::take(&mut self.earlier);
        for reading in readings.iter().filter(|reading| !reading.is_blocked && reading.python.is_known()) {
            let has_stayed = earlier.get(&reading.tid).is_some_and(|then| then.has_same_frames(&reading.python));
            if has_stayed
                && self.wires.len() < MOST_WATCHED
                && !self.wires.contains_key(&reading.tid)
                && let Some(callees) = reading.python.native_callees(space, &reading.walk)
                && let Some(caller) = reading.walk.frames.get(callees).filter(|frame| frame.is_return_address)
            {
                self.wires.insert(reading.tid, Tripwire::set(reading.tid, caller.pc).ok());
            }
            self.earlier.insert(reading.tid, reading.python.clone());
        }
    }

    pub fn has_returned(&self, tid: u32) -> Option<bool> {
        self.wires.get(&tid)?.as_ref()?.was_passed().ok()
    }
}
