//! What a profile is made of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::stacks::StackId;
use crate::frame::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Samples,
    Nanoseconds,
    Bytes,
    /// Whatever the subject names, such as cycles.
    Events,
}

/// The subject of a recording that has every thread's waits.
pub const WALL_TIME: &str = "wall time";

/// What the weights of a profile count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measure {
    /// In words for the user, such as `CPU time` or `device memory`.
    pub subject: String,
    pub unit: Unit,
    /// The time that one sample stands for, where that is known.
    pub period_ns: Option<u64>,
    /// Where counts have fractions, a weight is the count times ten to this power.
    #[serde(skip)]
    pub decimals: u8,
}

impl Measure {
    pub fn samples(subject: &str, period_ns: Option<u64>) -> Self {
        Self { subject: subject.into(), unit: Unit::Samples, period_ns, decimals: 0 }
    }

    pub fn new(subject: &str, unit: Unit) -> Self {
        Self { subject: subject.into(), unit, period_ns: None, decimals: 0 }
    }

    /// The time that a weight of one stands for.
    pub fn nanoseconds(&self) -> Option<u64> {
        match self.unit {
            Unit::Samples => self.period_ns.filter(|&period| period > 0),
            Unit::Nanoseconds => Some(1),
            Unit::Bytes | Unit::Events => None,
        }
    }

    pub fn weight_of(&self, count: f64) -> u64 {
        (count * 10f64.powi(self.decimals.into())).round() as u64
    }

    /// The count that a weight stands for, exactly.
    pub fn number(&self, weight: u64) -> String {
        let (one, width) = (10u64.pow(self.decimals.into()), self.decimals.into());
        match weight % one {
            0 => (weight / one).to_string(),
            fraction => format!("{}.{fraction:0width$}", weight / one).trim_end_matches('0').into(),
        }
    }
}

/// The fewest decimals that hold these counts, as far as their sum leaves room.
pub fn decimals_for(counts: impl Iterator<Item = f64> + Clone) -> u8 {
    // Nine digits are more than any share needs, and leave room to add up a billion such files.
    let room = (1e10 / counts.clone().sum::<f64>()).log10().clamp(0.0, 18.0) as u8;
    let is_whole = |scaled: f64| (scaled - scaled.round()).abs() <= scaled * 1e-12;
    let holds = |&decimals: &u8| counts.clone().all(|count| is_whole(count * 10f64.powi(decimals.into())));
    (0..room).find(holds).unwrap_or(room)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ThreadId(pub u32);

/// One program in one process: an exec starts another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub host: String,
    pub rank: Option<u32>,
    pub name: String,
    pub command: Vec<String>,
    /// A pid; zero if unknown.
    pub parent: u32,
    /// The length of the input that this process came from; `Profile::merge` fills it in.
    #[serde(skip)]
    pub observed_us: Option<u64>,
    /// The same for when that input began, in milliseconds since the Unix epoch.
    #[serde(skip)]
    pub began_at_ms: Option<u64>,
}

/// Where a thread's name came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Naming {
    Own,
    /// It was seen to start, and has not been named since.
    Inherited,
    /// It was there before we looked.
    #[serde(other)]
    Unknown,
}

/// A thread, or anything else that does one thing at a time, such as a GPU stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub process: ProcessId,
    /// Zero for what is no thread of the kernel's.
    pub tid: u32,
    pub name: Name,
    pub naming: Naming,
    /// The function that the thread was started to run.
    pub entry: Option<Name>,
}

impl Thread {
    pub fn named(process: ProcessId, tid: u32, name: &str) -> Self {
        Self { process, tid, name: name.into(), naming: Naming::Own, entry: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// From the start of the input; zero where the input has no times.
    pub time_us: u64,
    pub weight: u64,
    pub thread: ThreadId,
    pub stack: StackId,
}

/// How far a profile can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quality {
    /// Samples that were taken and never read.
    pub lost: u64,
    /// What stacks lacked, in words for the user, and in how many samples.
    pub gaps: BTreeMap<String, u64>,
    pub notices: Vec<String>,
    /// Another tool wrote it, and did not say what was lost or cut short.
    #[serde(skip)]
    pub is_imported: bool,
    /// It is from a recording of version 1, which has no gauges and does not say what its waits were for.
    #[serde(skip)]
    pub has_bare_waits: bool,
}

impl Quality {
    pub fn add(&mut self, other: Self) {
        self.lost = self.lost.saturating_add(other.lost);
        self.is_imported |= other.is_imported;
        self.has_bare_waits |= other.has_bare_waits;
        for (gap, samples) in other.gaps {
            let sum = self.gaps.entry(gap).or_default();
            *sum = sum.saturating_add(samples);
        }
        other.notices.into_iter().for_each(|notice| self.notice(notice));
    }

    pub fn notice(&mut self, notice: String) {
        const MOST_NOTICES: usize = 100;
        if self.notices.len() < MOST_NOTICES && !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }
}
