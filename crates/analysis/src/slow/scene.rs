//! Wall profiles made to order, for tests.

use std::sync::Arc;

use facts::{Meaning, Purport, Rest};
use model::profile::{
    Awaiting, Gauge, Kind, Location, Measure, On, Process, ProcessId, Profile, Sample, Thread, WALL_TIME, Wakes,
};

use super::bottleneck::Slowness;
use super::ranking::analyse;

const TICK_US: u64 = 10_000;
pub const TICKS: u64 = 1000;

pub struct Scene(pub Profile);

fn meaning(location: &Location) -> Option<Meaning> {
    Some(match &*location.name {
        "meet" => Meaning::Call(Purport::Collective),
        "barrier" => Meaning::Call(Purport::Barrier),
        "sync" => Meaning::Call(Purport::DeviceWait),
        "take" => Meaning::Call(Purport::Take),
        "results" => Meaning::Call(Purport::Results),
        "fault" => Meaning::Call(Purport::PageFault),
        "pool" => Meaning::Worker,
        "load" => Meaning::Loading,
        "queued" => Meaning::Rest(Rest::Queued),
        "sleep" => Meaning::Rest(Rest::Sleep),
        "child" => Meaning::Rest(Rest::Child),
        "listen" => Meaning::Rest(Rest::Listening),
        "parked" | "lock" | "gil" | "join" => Meaning::Rest(Rest::Parked),
        "strange" | "pipe" | "server" => Meaning::Rest(Rest::Unknown),
        _ => return None,
    })
}

/// A frame may name who is awaited, as in `lock=2`.
fn location(text: &str) -> Location {
    let (name, other) = text.split_once('=').map_or((text, None), |(name, id)| (name, id.parse().ok()));
    let awaiting = match name {
        "lock" => Some(Awaiting { thread: other, ..Awaiting::new(On::Lock) }),
        "gil" => Some(Awaiting { thread: other, ..Awaiting::new(On::Gil) }),
        "join" => Some(Awaiting { thread: other, ..Awaiting::new(On::Thread) }),
        "pipe" => Some(Awaiting { processes: Vec::from_iter(other), ..Awaiting::new(On::Data) }),
        "server" => Some(Awaiting { name: other.map(|id| id.to_string().into()), ..Awaiting::new(On::Server) }),
        _ => None,
    };
    Location { awaiting: awaiting.map(Arc::new), ..Location::new(Kind::Python, name) }
}

impl Scene {
    pub fn new() -> Self {
        let mut profile = Profile::new(Measure::samples(WALL_TIME, Some(TICK_US * 1000)));
        (profile.started_at_ms, profile.duration_us) = (1, TICKS * TICK_US);
        Self(profile)
    }

    /// With its first thread.
    pub fn process(mut self, pid: u32, parent: u32, rank: Option<u32>, cycle: &str) -> Self {
        self.0.add_process(Process { pid, parent, rank, ..Process::default() });
        self.thread(pid, cycle)
    }

    pub fn job(cycle: &str) -> Self {
        Self::new().process(1, 0, None, cycle)
    }

    pub fn ranks(cycles: &[&str]) -> Self {
        cycles.iter().zip(0..).fold(Self::new(), |scene, (cycle, rank)| scene.process(10 + rank, 0, Some(rank), cycle))
    }

    /// Of the last process. It repeats a cycle such as `work 3, nap;sleep 7`: stacks, each with its ticks.
    pub fn thread(mut self, tid: u32, cycle: &str) -> Self {
        let process = ProcessId(self.0.processes.len() as u32 - 1);
        let thread = self.0.add_thread(Thread::named(process, tid, "thread"));
        let mut stacks = Vec::new();
        for (frames, ticks) in cycle.split(", ").map(|part| part.split_once(' ').unwrap()) {
            let push = |stack, frame| self.0.stacks.push(stack, &location(frame));
            stacks
                .extend(std::iter::repeat_n(frames.split(';').fold(Default::default(), push), ticks.parse().unwrap()));
        }
        for (tick, &stack) in (1..=TICKS).zip(stacks.iter().cycle()) {
            self.0.add(Sample { time_us: tick * TICK_US, weight: 1, thread, stack });
        }
        self
    }

    /// Every thread but the first was started for this function.
    pub fn entered_at(mut self, function: &str) -> Self {
        self.0.threads.iter_mut().skip(1).for_each(|thread| thread.entry = Some(function.into()));
        self
    }

    /// Of the last process, over all the time.
    pub fn gauge(mut self, edit: impl FnOnce(&mut Gauge)) -> Self {
        let (process, over_us) = (self.0.processes.len() as u32 - 1, TICKS * TICK_US);
        let mut gauge = Gauge { process, time_us: over_us, over_us, ..Gauge::default() };
        edit(&mut gauge);
        self.0.gauges.push(gauge);
        self
    }

    /// The thread woke a hundred times, and these others had run just before so many of them.
    pub fn woken(self, tid: u32, after: &[(u32, u32)]) -> Self {
        self.gauge(|gauge| gauge.wakes.push(Wakes { tid, count: 100, anonymous: 100, after: after.into() }))
    }

    pub fn slowness(&self) -> Slowness {
        analyse(&self.0, meaning).unwrap()
    }

    /// Each bottleneck as its kind, its percentage, and the tid and the function of the blamed.
    pub fn verdict(&self) -> String {
        let row = |it: super::bottleneck::Bottleneck| {
            let function = it.blamed.path.first().map_or("".into(), |frame| frame.name.clone());
            format!("{:?} {:.0} {} {function}", it.kind, 100.0 * it.share, it.blamed.who.tid)
        };
        self.slowness().bottlenecks.into_iter().map(row).collect::<Vec<_>>().join(", ")
    }
}
