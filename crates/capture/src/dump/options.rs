//! What a dump is asked for.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pause {
    Never,
    #[default]
    IfNeeded,
    All,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub pause: Pause,
    pub locals: bool,
    /// Read the targets' descendants too.
    pub tree: bool,
    pub timeout: Duration,
    /// Ask the servers in `DEBUGINFOD_URLS` for debug files.
    pub download: bool,
    /// Look several times over this long, for each thread's motion and the other ends of pipes and sockets.
    pub watch: Option<Duration>,
    /// Keep what was read of a job that exits during the watch.
    pub outlives: bool,
    /// The caller is to sample a job that moves, for its bottlenecks.
    pub samples: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            pause: Pause::default(),
            locals: false,
            tree: false,
            timeout: Duration::from_secs(30),
            download: true,
            watch: None,
            outlives: true,
            samples: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// A pid, or the id of one thread.
    pub id: u32,
    pub threads: Selection,
}

impl Target {
    pub fn process(id: u32) -> Self {
        Self { id, threads: Selection::default() }
    }
}

/// The threads that have one of the ids or one of the states; with neither, all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub tids: Vec<u32>,
    pub states: String,
}

impl Selection {
    pub(super) fn is_all(&self) -> bool {
        self.tids.is_empty() && self.states.is_empty()
    }

    pub(super) fn includes(&self, tid: u32, state: char) -> bool {
        self.is_all() || self.tids.contains(&tid) || self.states.contains(state)
    }

    pub(super) fn add(&mut self, other: Self) {
        if self.is_all() || other.is_all() {
            return *self = Self::default();
        }
        self.tids.extend(other.tids);
        self.states.push_str(&other.states);
    }
}
