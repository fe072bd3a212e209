//! What is said of a slow job, as plain data.

use std::time::Duration;

use model::Name;
use model::profile::Location;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Straggler,
    Input,
    Gil,
    Gc,
    Lock,
    CpuQueue,
    Throttled,
    Disk,
    Network,
    Paging,
    Sleep,
    GpuWait,
    GpuStarved,
    Compute,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slowness {
    /// The largest first. [`Kind::Compute`] is among them only if there is no other.
    pub bottlenecks: Vec<Bottleneck>,
    /// The computing that is left beside other bottlenecks.
    pub rest: Option<Bottleneck>,
    pub steps: Option<Steps>,
    pub sampled: Duration,
    /// The share of the time in which the job waited for work or for clients.
    pub idle: f64,
    /// The share in waits that were not read or not understood.
    pub unexplained: f64,
    /// The part of the computing that queues for a processor, because the job has all of its machine.
    pub saturated: f64,
    /// Some thread was seen to run or to wake.
    pub has_run: bool,
    /// Threads kept getting past a lock, a barrier or the GIL.
    pub has_passage: bool,
    pub has_processes: bool,
    pub has_hosts: bool,
    /// What limited the sampling, in words for the user.
    pub notices: Vec<String>,
}

impl Slowness {
    pub fn set_steps(&mut self, steps: Steps) {
        // A step may hold any number of collectives.
        let step = steps.each().filter(|_| steps.counter.is_some());
        for bottleneck in &mut self.bottlenecks {
            if let Cause::SteadyRank { extra_per_step, .. } = &mut bottleneck.cause {
                *extra_per_step = step.map(|step| step.mul_f64(bottleneck.share.clamp(0.0, 1.0)));
            }
        }
        self.steps = Some(steps);
    }

    /// The largest bottleneck, unless the job only computes.
    pub fn worst(&self) -> Option<&Bottleneck> {
        self.bottlenecks.first().filter(|it| it.kind != Kind::Compute)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bottleneck {
    pub kind: Kind,
    /// The part of the job's time that it costs.
    pub share: f64,
    /// Who causes it, and where.
    pub blamed: Spot,
    /// Who waits for the blamed, and where. Absent if they suffer it themselves.
    pub waiter: Option<Spot>,
    /// Whom the blamed waits for in its turn, and whether that was deduced.
    pub beyond: Option<(Spot, bool)>,
    /// The lock, queue, file, peer or kernel.
    pub object: Option<Name>,
    /// Nothing records whom the wait is for, so the blamed was deduced.
    pub is_inferred: bool,
    pub cause: Cause,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Who {
    pub host: String,
    pub pid: u32,
    pub tid: u32,
    pub rank: Option<u32>,
    /// It is the rank's own process, and not one of its workers.
    pub is_rank: bool,
    pub label: Name,
}

/// Where some threads spend some time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spot {
    /// The one with most of that time.
    pub who: Who,
    pub threads: usize,
    /// Each of them is the first thread of a process.
    pub are_processes: bool,
    /// The heaviest stack there, innermost first.
    pub frames: Vec<Location>,
    /// The last few of the user's own calls that lead there, innermost first.
    pub path: Vec<Location>,
    /// The user's heaviest lines, each with its part of that time.
    pub lines: Vec<(Location, f64)>,
    /// What most of that time is, and on which file or peer.
    pub doing: Option<(Kind, Option<Name>)>,
    /// Most of it is spent waiting for work or for clients.
    pub is_idle: bool,
}

/// The evidence that only some kinds have.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cause {
    #[default]
    Plain,
    /// The same rank is late throughout.
    SteadyRank {
        ranks: usize,
        extra_per_step: Option<Duration>,
    },
    /// Each of these ranks was the last for a while, the likeliest first.
    ChangingRank {
        ranks: usize,
        late: Vec<u32>,
    },
    /// Every rank is inside a collective, and none of them works.
    Collectives,
    /// The waits are for batches of a data loader.
    Loader,
    /// The waits are for room in a pipe.
    FullPipe,
    /// The system call that waits.
    Call(Name),
    Crowded(Crowding),
    Quota {
        cores: f64,
        throttled_periods: u64,
        periods: u64,
    },
    MajorFaults {
        per_second: f64,
    },
    MinorFaults,
    /// The share of the time in which no stream had work.
    IdleDevice(f64),
}

/// Why threads queue for a processor. `runnable` is how many wanted one, on average.
#[derive(Clone, Debug, PartialEq)]
pub enum Crowding {
    Affinity {
        runnable: f64,
        allowed: Vec<u32>,
        online: usize,
    },
    Threads {
        runnable: f64,
        processors: usize,
    },
    /// Other programs used this many of the processors that the job may run on.
    Neighbours {
        used: f64,
        processors: usize,
    },
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Steps {
    /// The variable that counts them. Absent where they are collectives.
    pub counter: Option<Name>,
    pub count: u64,
    /// The time that the count covers.
    pub over: Duration,
}

impl Steps {
    /// With fewer, the part of a step that the watch happened to hold decides the shares.
    const FEWEST: u64 = 4;

    pub fn each(&self) -> Option<Duration> {
        (self.count > 0).then(|| self.over.div_f64(self.count as f64))
    }

    /// If they were too few to judge by, a watch that would hold enough.
    pub fn wanted(&self) -> Option<Duration> {
        let longest_step = self.each().unwrap_or(self.over.saturating_mul(2));
        let seconds = (longest_step.as_secs_f64() * 2.0 * Self::FEWEST as f64).ceil();
        (self.count < Self::FEWEST).then(|| Duration::from_secs(seconds as u64))
    }
}
