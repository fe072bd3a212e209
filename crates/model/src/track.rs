//! Every look that a watch took at one thread. It is evidence: what counts as motion is decided later.

use serde::{Deserialize, Serialize};

use crate::frame::Stack;
use crate::python::{Counter, PythonWait};
use crate::wait::Blocker;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Track {
    pub looks: Vec<Look>,
    /// The distinct ways in which the thread was found.
    pub scenes: Vec<Scene>,
    /// Many samples found it in one loop, with registers that do not change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub spins: bool,
    /// Whether the native call that its innermost Python frame made has returned. Absent if that was not watched for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_returned: Option<bool>,
}

/// Times and counts run from the thread's first look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Row", into = "Row")]
pub struct Look {
    pub at_ms: u32,
    /// How many looks in a row found the thread so. It did not run between them.
    pub times: u16,
    pub state: char,
    pub cpu_us: u64,
    /// How often it was put on a processor.
    pub runs: u32,
    /// A place in [`Track::scenes`].
    pub scene: u16,
    /// Looks with the same number found the program's variables the same. The values are not kept.
    pub variables: u16,
    /// How many of the outermost frames had the variables that they had in the first look.
    pub unchanged_frames: u32,
}

/// A job has millions of looks, so each is stored without the names of its fields.
#[derive(Serialize, Deserialize)]
struct Row(u32, u16, char, u64, u32, u16, u16, u32);

impl From<Row> for Look {
    fn from(Row(at_ms, times, state, cpu_us, runs, scene, variables, unchanged_frames): Row) -> Self {
        Self { at_ms, times, state, cpu_us, runs, scene, variables, unchanged_frames }
    }
}

impl From<Look> for Row {
    fn from(it: Look) -> Self {
        Self(it.at_ms, it.times, it.state, it.cpu_us, it.runs, it.scene, it.variables, it.unchanged_frames)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scene {
    #[serde(skip)]
    pub frames: Stack,
    /// Some frames are missing, so their places cannot be compared with another scene's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
    /// Absent while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asleep: Option<Asleep>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Counter>,
}

/// What a thread sleeps on, in the most telling terms that there are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Asleep {
    /// With the tid of its holder.
    Gil(Option<u32>),
    Python(Box<PythonWait>),
    /// The system call's number and first argument, if it is in one, and the lock that it is about.
    Kernel(Option<(u64, u64)>, Option<Box<Blocker>>),
}

impl Track {
    pub fn scene(&self, look: &Look) -> Option<&Scene> {
        self.scenes.get(usize::from(look.scene))
    }

    pub fn has_run(&self) -> bool {
        self.runs() > 0
    }

    /// The [`Look::runs`] of the last look.
    pub fn runs(&self) -> u64 {
        self.looks.last().map_or(0, |look| look.runs.into())
    }
}
