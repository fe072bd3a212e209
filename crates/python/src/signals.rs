//! The handlers that a program has given to `signal.signal`.

use crate::object::word_at;
use crate::surveyor::Surveyor;

const SIGNALS: u64 = 65;
/// Each entry is a flag and a handler.
const TABLE_BYTES: u64 = 16 * SIGNALS;
const STEP: u64 = 64 << 10;
const MOST_STEPS: u64 = 16;
/// SIGKILL and SIGSTOP.
const UNCATCHABLE: [u64; 2] = [9, 19];

impl Surveyor<'_> {
    /// Each signal with its handler, apart from Python's own for SIGINT. Nothing if the table was not found.
    pub fn signal_handlers(&self) -> Option<&[(u8, u64)]> {
        let read = || {
            let (heap, module) = (&self.heap, self.module("_signal")?);
            let own = heap.attribute(module, "default_int_handler")?;
            let is_programs = |&(_, it): &(u8, u64)| it != own && !heap.is_none(it) && heap.integer(it).is_none();
            Some((1..).zip(self.find_table(heap.attribute(module, "SIG_DFL")?)?).filter(is_programs).collect())
        };
        self.handlers.get_or_init(read).as_deref()
    }

    /// The table is in the runtime's state from 3.12 on, and before that a nameless static near it.
    fn find_table(&self, default: u64) -> Option<Vec<u64>> {
        let runtime = self.interpreter.runtime & !7;
        let after = (0..MOST_STEPS).map(|step| runtime.wrapping_add(step * STEP));
        let before = (1..=MOST_STEPS).map(|step| runtime.wrapping_sub(step * STEP));
        let mut buffer = vec![0; (STEP + TABLE_BYTES) as usize];
        after.chain(before).find_map(|start| {
            let length = self.heap.memory.read(start, &mut buffer);
            let bytes = &buffer[..length];
            let handler = |at: u64, signal: u64| word_at(bytes, at + 16 * signal + 8);
            let is_entry = |at, signal| word_at(bytes, at + 16 * signal) <= 1 && handler(at, signal) != 0;
            let is_table = |&at: &u64| {
                UNCATCHABLE.iter().all(|&signal| handler(at, signal) == default)
                    && handler(at, 0) == 0
                    && (1..SIGNALS).all(|signal| is_entry(at, signal))
            };
            let at = (0..STEP.min(length as u64)).step_by(8).find(is_table)?;
            Some((1..SIGNALS).map(|signal| handler(at, signal)).collect())
        })
    }
}
