//! From readings to named threads. It needs memory alone, so it serves a core file as well as a live process.

use model::{Blocker, End, FoundBy, Process, Stack, Thread, Wait};
use python::Surveyor;
use rustc_hash::FxHashMap;
use sys::proc::Syscall;

use super::ids::Ids;
use super::python::PythonReader;
use super::python_stack::StackKey;
use super::reading::Reading;
use super::{calls, futex, gpu_threads, rank};
use crate::space::AddressSpace;

/// An address, how it was found, and its site.
type FrameKey = (u64, FoundBy, u32);

/// Names each distinct stack once.
#[derive(Default)]
pub struct Stacks {
    named: FxHashMap<(Vec<FrameKey>, StackKey), Stack>,
}

impl Stacks {
    pub fn of(&mut self, space: &AddressSpace, reading: &Reading) -> Stack {
        let name = || reading.python.weave(space, &reading.walk).0.into();
        let Some(python) = reading.python.key() else { return name() };
        let native = reading.walk.frames.iter().map(|frame| (frame.pc, frame.found_by, frame.site)).collect();
        self.named.entry((native, python)).or_insert_with(name).clone()
    }
}

/// All that was read of a process at one look.
#[derive(Clone, Copy)]
pub struct Look<'a> {
    pub space: &'a AddressSpace,
    pub ids: &'a Ids,
    pub readings: &'a [Reading],
    pub python: Option<&'a PythonReader>,
    /// The runtimes' own records are to be read too.
    pub is_thorough: bool,
    /// It is a later look of a watch.
    pub is_repeated: bool,
    pub is_live: bool,
}

/// Fills in the process's threads, one for each reading, with its Python state, its rank and its notices.
///
/// `environment` holds the rank's variables as they were when the process started.
pub fn describe(
    process: &mut Process,
    look: Look,
    stacks: &mut Stacks,
    environment: impl FnOnce() -> rank::Environment,
) {
    let Look { space, ids, readings, .. } = look;
    let has_runtime = gpu_threads::is_runtime_loaded(space);
    let mut blockers = FxHashMap::<_, Option<Blocker>>::default();
    let mut thread = |reading: &Reading| {
        let frames = stacks.of(space, reading);
        let mut blocker = |call: &Syscall| {
            // A pool's threads all sleep on one futex.
            let key = (futex::address(call)?, call.arguments[1], call.arguments[2]);
            blockers.entry(key).or_insert_with(|| futex::blocker(space, ids, call, &frames)).clone()
        };
        let wait = Wait {
            syscall: reading.syscall.as_ref().map(calls::name),
            on: reading.syscall.as_ref().and_then(&mut blocker),
            ..Wait::default()
        };
        Thread {
            tid: reading.tid,
            name: reading.name.clone(),
            state: reading.state,
            paused_us: reading.paused_us,
            cpu_us: (reading.schedule.runs > 0).then_some(reading.schedule.cpu_ns / 1000),
            end: reading.unread.clone().map_or_else(|| reading.walk.stop.into(), End::Stopped),
            wait: reading.is_blocked.then_some(wait),
            gpu_runtime: has_runtime.then(|| gpu_threads::runtime_of(space, process.pid, reading)).flatten(),
            frames,
            ..Thread::default()
        }
    };
    process.threads = readings.iter().map(&mut thread).collect();

    let symbol = |module: &str, name: &str| space.modules_named(|it| it == module).next()?.symbol(name);
    let futexes = || readings.iter().filter_map(|it| Some((it.tid, futex::address(&it.syscall?)?))).collect();
    let walks: Vec<_> = readings.iter().map(|it| (&it.walk, &it.registers)).collect();
    let shared_files = || {
        let files = space.mappings().filter(|mapping| mapping.shared && mapping.inode != 0);
        files.map(|it| runtimes::SharedFile { start: it.start, inode: it.inode, path: it.path.clone() }).collect()
    };
    let add_runtimes = |process: &mut Process, python: Option<&Surveyor>, variables: rank::Environment| {
        let target = runtimes::Target {
            memory: space,
            space,
            symbol: &symbol,
            shared_files: &shared_files,
            futexes: &futexes,
            walks: &walks,
            outer_tid: &|tid| ids.outer(tid),
            python,
            now_ns: look.is_live.then(|| sys::host::clock(libc::CLOCK_MONOTONIC).as_nanos() as u64),
            is_repeated: look.is_repeated,
        };
        runtimes::ALL.look(&target, process);
        if process.rank.is_none() {
            let current = rank::of(&variables).or_else(|| rank::of(&rank::current_environment(space)));
            let rank = current.or_else(|| rank::of(&environment()));
            (process.rank, process.world_size) = (rank.map(|rank| rank.0), rank.and_then(|rank| rank.1));
        }
        if look.is_thorough {
            runtimes::ALL.read(&target, process);
        }
    };
    match look.python {
        None => add_runtimes(process, None, Vec::new()),
        Some(python) => python.survey(space, readings, |surveyor, survey| {
            let mut states: FxHashMap<_, _> = surveyor.threads.iter().map(|it| it.tid).zip(survey.threads).collect();
            process.threads.iter_mut().for_each(|thread| thread.python = states.remove(&thread.tid));
            process.python = Some(survey.process);
            add_runtimes(process, Some(surveyor), survey.environment);
        }),
    }
    process.notices.extend(space.problems());
    let torn = readings.iter().filter(|reading| reading.python.is_torn);
    process.notices.extend(torn.map(|reading| {
        format!("the Python frames of thread {} kept changing and are left out; --pause all reads them", reading.tid)
    }));
}
