//! Signal handlers, native and Python: which threads are in one, and whether one could end a wait.

use facts::{Actor, ByStack, Facts, Handler, Nature, Party};
use model::{FoundBy, Frame, Process, RuntimeRecord};
use python::Surveyor;
use serde::{Deserialize, Serialize};

use crate::runtime::{Runtime, Target, function, records, starts_with_any};

const NAME: &str = "signals";
const NATIVE_CURE: &str =
    "a handler may call only async-signal-safe functions: set a flag or write to a pipe, and do the rest outside it";
const PYTHON_CURE: &str =
    "a handler runs in the middle of the main thread's code: only set a flag in it, or start a thread for the rest";
const SIGINT: u8 = 2;
/// Those of a crash (ILL, TRAP, ABRT, BUS, FPE, SEGV, SYS), of a resized terminal, and the C library's own.
const NEVER_FOR_WAKING: [u8; 11] = [4, 5, 6, 7, 8, 11, 31, 28, 32, 33, 34];
const C_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "ld-musl"];
/// Parts of the names of the C library's calls that hold none of its locks while they last.
const WITHOUT_LOCKS: [&str; 14] = [
    "sleep",
    "pause",
    "wait",
    "poll",
    "select",
    "sigsuspend",
    "join",
    "accept",
    "recv",
    "start_main",
    "start_call_main",
    "start_thread",
    "clone",
    "futex",
];
/// How deep a handler's frame is looked for.
const MOST_FRAMES: usize = 48;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Evidence {
    /// Of the main thread: the signal, and the place of its handler among the Python frames.
    handler: Option<(u8, usize)>,
    /// SIGINT has another handler than the one that Python or asyncio gives it, which ends the program.
    has_own_interrupt: Option<bool>,
}

pub struct Signals;

impl Runtime for Signals {
    fn read(&self, target: &Target, process: &mut Process) -> Option<RuntimeRecord> {
        let python = target.python?;
        let (main, frames) = python.stacks().find(|(thread, _)| thread.tid == process.pid)?;
        let may_matter = target.is_repeated && (main.futex.is_some() || python.module("asyncio").is_some());
        let evidence = Evidence {
            handler: frames
                .iter()
                .enumerate()
                .take(MOST_FRAMES)
                .rev()
                .find_map(|(at, it)| Some((signal_for(python, it)?, at))),
            has_own_interrupt: may_matter.then(|| has_own_interrupt(python)).flatten(),
        };
        RuntimeRecord::new(NAME, &evidence, Vec::new())
            .filter(|_| target.is_repeated || evidence != Evidence::default())
    }

    fn explain(&self, facts: &mut Facts) {
        let mut interrupted = ByStack::default();
        for (process, family) in facts.snapshot.processes.iter().zip(&mut facts.families) {
            let evidence = records::<Evidence>(process, NAME).map(|records| records.0).unwrap_or_default();
            let harmless = NEVER_FOR_WAKING.into_iter().fold(0, |set, signal| set | bit(signal));
            family.has_handlers = match process.caught_signals.map(|caught| caught & !harmless) {
                Some(caught) if caught == bit(SIGINT) && process.python.is_some() => evidence.has_own_interrupt,
                caught => caught.map(|caught| caught != 0),
            };

            for actor in &mut facts.actors[family.threads.clone()] {
                let find = || actor.frames.iter().position(|frame| frame.found_by == FoundBy::SignalContext);
                let is_caught = |&(signal, _): &(u8, _)| process.caught_signals.is_none_or(|it| it & bit(signal) != 0);
                match (*interrupted.get(actor.frames, find), evidence.handler.filter(is_caught)) {
                    (Some(at), _) => explain_native(actor, at),
                    (None, Some((signal, at))) if actor.is_main() => _ = explain_python(actor, signal, at),
                    _ => {}
                }
            }
        }
    }
}

fn bit(signal: u8) -> u64 {
    1u64.unbounded_shl(u32::from(signal).wrapping_sub(1))
}

/// A handler is called with the signal's number and the interrupted frame, whatever it calls them.
fn signal_for(python: &Surveyor, frame: &python::Frame) -> Option<u8> {
    (*frame.code.function != *"<module>").then_some(())?;
    let heap = &python.heap;
    let spread = |(_, value): (_, u64)| heap.items_up_to(value, 3).unwrap_or_else(|| vec![value]);
    let values: Vec<_> = heap.variables(frame).into_iter().take(8).flat_map(spread).collect();
    let pair = values.windows(2).find(|pair| heap.is_named(pair[1], "frame") && heap.is_named(pair[0], "int"))?;
    heap.number(pair[0]).filter(|signal| (1..=64).contains(signal))
}

fn has_own_interrupt(python: &Surveyor) -> Option<bool> {
    let heap = &python.heap;
    // `asyncio.run` installs a partial of its runner's method.
    let is_runners =
        |handler| heap.referents(handler).filter_map(|it| heap.receiver(it)).any(|it| heap.is_named(it, "Runner"));
    Some(python.signal_handlers()?.iter().any(|&(signal, handler)| signal == SIGINT && !is_runners(handler)))
}

fn explain_python(actor: &mut Actor, signal: u8, handler: usize) -> Option<()> {
    let mut python = actor.frames.iter().enumerate().filter(|(_, frame)| frame.is_python()).skip(handler);
    let (frame, interrupted) = (python.next()?.0, python.next()?.0);
    let trouble = actor.trouble_mut();
    (trouble.handler, trouble.cure) = (Some(Handler { signal: Some(signal), frame, interrupted }), Some(PYTHON_CURE));
    trouble.cycle_cure = None;
    None
}

fn explain_native(actor: &mut Actor, first_interrupted: usize) {
    // Between the two is the trampoline that the handler returns to.
    let Some(frame) = first_interrupted.checked_sub(2) else { return };
    let is_libcs = |frame: &Frame| starts_with_any(&frame.module, &C_LIBRARIES);
    let inside = actor.frames[first_interrupted..].iter().take_while(|frame| is_libcs(frame)).count();
    let interrupted = first_interrupted + inside.saturating_sub(1);
    let call = function(&actor.frames[interrupted]);
    let may_hold_lock = inside > 0 && !WITHOUT_LOCKS.iter().any(|part| call.contains(part));
    // The C library's own locks record no owner.
    let is_ownerless = |wait: &&mut facts::Wait| wait.nature == Nature::Lock && wait.parties.is_empty();
    if let Some(wait) = actor.wait.as_mut().filter(is_ownerless).filter(|_| may_hold_lock && is_libcs(&actor.frames[0]))
    {
        (wait.parties, wait.is_inferred) = (vec![Party::Thread(actor.thread.tid)], true);
    }
    let signal = actor.thread.signal;
    let trouble = actor.trouble_mut();
    (trouble.handler, trouble.cure) = (Some(Handler { signal, frame, interrupted }), Some(NATIVE_CURE));
}
