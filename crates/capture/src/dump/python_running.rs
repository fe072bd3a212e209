//! The Python frames of a running thread. They are on the heap, so a perf sample does not hold them.
//!
//! Often the thread is in one long call, and its frames can be read at leisure. If not, they are read from the
//! thread's own processor, where it cannot run while we do. That takes a turn from it as any program would.

use std::time::Duration;

use model::Memory;
use sys::perf::{self, OneShot, Sample};
use sys::proc::Dir;
use unwind::{Registers, Walk, arch};

use super::python::Chains;
use super::python_stack::PythonStack;
use super::reader::{Reader, Witness};
use super::reading::{Copies, Reading};
use crate::space::AddressSpace;

/// How often the thread's processor is visited in the hope of getting it just as the sample is taken.
const MOST_VISITS: usize = 8;
const WAIT_FOR_SAMPLE: Duration = Duration::from_millis(100);
const LARGEST_COPY: u64 = 1 << 20;
/// A call from Python whose first frames are still there is the same call. Fewer are shared by all calls.
const TELLING_FRAMES: usize = 6;

/// What was read while the thread was off its processor.
struct Visit {
    chains: Chains,
    /// A sample from just before, with the same stack as it is now.
    native: Option<(Sample, Copies)>,
}

/// How many of a walk's innermost frames have returned, by the return addresses that are no longer there.
fn returned(space: &AddressSpace, walk: &Walk, then: &dyn Memory, now: &dyn Memory) -> usize {
    let is_changed = |pair: &[unwind::RawFrame]| {
        let slot = arch::return_slot(space, pair[0].sp..pair[1].sp, pair[1].pc, then);
        slot.is_some_and(|slot| then.u64(slot).is_some_and(|word| now.u64(slot) != Some(word)))
    };
    walk.frames.windows(2).rposition(is_changed).map_or(0, |callee| callee + 1)
}

impl Reader<'_> {
    /// Names chains that were copied after a sample, if the thread was still in the same call. `then` is the
    /// sample's stack, and `now` the same range, copied after the chains.
    pub fn python_after_sample(
        &mut self,
        chains: Chains,
        walk: &Walk,
        then: &dyn Memory,
        now: &Copies,
    ) -> Option<PythonStack> {
        let stack = self.python.as_mut()?.name(&self.space, chains, false)?;
        if !stack.is_known() {
            return Some(stack);
        }
        let (callees, gone) = (stack.native_callees(&self.space, walk)?, returned(&self.space, walk, then, now));
        (gone == 0 || gone + TELLING_FRAMES <= callees).then_some(stack)
    }

    /// Reads a thread from its own processor. Without `has_perf` the reading gains only Python frames.
    pub fn visit(&mut self, thread: &Dir, earlier: &Reading, has_perf: bool) -> Option<Reading> {
        let (python, space) = (self.python.as_ref().filter(|python| python.knows(thread.id))?, &self.space);
        let visits = || {
            perf::sampling::ask_to_wake_promptly();
            let mut last = None;
            for _ in 0..MOST_VISITS {
                last = visit(thread, space, has_perf, || python.copy(space, thread.id, true)).ok()?.or(last);
                if last.as_ref().is_some_and(Visit::is_exact) {
                    break;
                }
            }
            last
        };
        // On a thread of its own, whose affinity ends with it.
        let visit =
            std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, visits).ok()?.join().ok()?)?;
        let is_exact = visit.is_exact();
        let mut reading =
            Reading { python: self.python.as_mut()?.name(&self.space, visit.chains, false)?, ..earlier.clone() };
        let Some((sample, now)) = visit.native else { return Some(reading) };

        reading.registers = Registers::from_perf(arch::PERF_REGISTER_MASK, sample.registers);
        let then = Copies([(reading.registers.sp()?, sample.stack)].into_iter().chain(now.0.clone()).collect());
        self.walk(&mut reading, &then);
        if !is_exact {
            let callees = reading.python.native_callees(&self.space, &reading.walk).unwrap_or(0);
            let gone = returned(&self.space, &reading.walk, &then, &now).max(callees).min(reading.walk.frames.len());
            reading.walk.frames.drain(..gone);
            reading.contents.drain(..gone.min(reading.contents.len()));
            self.notice(format!("thread {} changes calls too fast to read its innermost native frames too", thread.id));
        }
        Some(reading)
    }
}

impl Visit {
    fn is_exact(&self) -> bool {
        self.native
            .as_ref()
            .is_none_or(|(sample, now)| now.0.first().is_some_and(|now| now.1.starts_with(&sample.stack)))
    }
}

/// Nothing if the thread ran meanwhile, and an error if another try would be no better.
fn visit(
    thread: &Dir,
    space: &AddressSpace,
    has_perf: bool,
    copy: impl Fn() -> Option<Chains>,
) -> std::io::Result<Option<Visit>> {
    let processor = thread.stat()?.processor;
    sys::cpu::join(thread.id, processor)?;
    let mut event = has_perf.then(|| OneShot::arm(thread.id, arch::PERF_REGISTER_MASK)).transpose()?;
    event.iter().for_each(|event| perf::wait(event.bell(), WAIT_FOR_SAMPLE));

    let witness = Witness::call(thread)?;
    let is_here = thread.stat()?.processor == processor;
    let Some(chains) = copy().filter(|_| is_here) else { return Ok(None) };
    let sample = event.as_mut().map(|event| event.take(arch::PERF_REGISTER_MASK.count_ones() as usize));
    let native = sample.map(|sample| sample.ok_or(std::io::ErrorKind::TimedOut)).transpose()?.map(|sample| {
        let sp = Registers::from_perf(arch::PERF_REGISTER_MASK, sample.registers.iter().copied()).sp().unwrap_or(0);
        let mut now = Copies::default();
        now.add(space, sp, space.mapping_at(sp).map_or(sp, |stack| stack.end).min(sp.saturating_add(LARGEST_COPY)));
        let stack = sample.stack[..sample.stack.len().min(now.0[0].1.len())].to_vec();
        (Sample { stack, ..sample }, now)
    });
    Ok((!witness.saw_it_run()?).then_some(Visit { chains, native }))
}
