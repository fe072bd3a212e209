//! All the facts of one snapshot.

use std::ops::Range;

use model::{Death, Snapshot};

use crate::actor::{Actor, Id};
use crate::operation::Log;
use crate::role::{Lexicon, Roles};
use crate::wait::Resource;

pub struct Facts<'a> {
    pub snapshot: &'a Snapshot,
    pub roles: Roles,
    /// Every thread in the snapshot's order, and then the others.
    pub actors: Vec<Actor<'a>>,
    /// One for each process.
    pub families: Vec<Family>,
    pub holds: Vec<(Resource<'a>, Id)>,
    pub pools: Vec<Pool<'a>>,
    /// Threads behind which others may wait unseen, with what those are, in the plural.
    pub unread: Vec<(Id, &'static str)>,
}

/// A process.
#[derive(Clone, Debug, Default)]
pub struct Family {
    pub threads: Range<Id>,
    pub routines: Range<Id>,
    /// Ranks with different keys are of different jobs, if their numbers say that there are several.
    pub job: Option<u64>,
    /// All ranks of its job were started on its host.
    pub is_job_local: bool,
    /// It has joined its job. A process that only inherited its rank has not.
    pub has_joined: bool,
    /// The library by which its device meets those of the other ranks.
    pub device_backend: Option<&'static str>,
    pub log: Option<Box<Log>>,
    /// During the watch, tasks of it began, ended or went on to other lines, or its workers to other work.
    pub have_tasks_moved: bool,
    /// Whether it has a signal handler that could end a wait, if that is known.
    pub has_handlers: Option<bool>,
    /// Its children that are known to have failed.
    pub deaths: Vec<Death>,
    /// The threads that [`Reach::Few`](crate::Reach::Few) stands for.
    pub few: Vec<Id>,
    /// What limits the facts, in words for the user.
    pub notices: Vec<String>,
}

/// Threads that take their work from one queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool<'a> {
    pub name: &'a str,
    pub queued: u64,
    pub workers: Vec<Id>,
    pub is_any_busy: bool,
}

impl<'a> Facts<'a> {
    /// The threads, with nothing explained yet.
    pub fn bare(snapshot: &'a Snapshot, lexicon: Lexicon) -> Self {
        let mut actors = Vec::with_capacity(snapshot.processes.iter().map(|process| process.threads.len()).sum());
        let mut families = Vec::with_capacity(snapshot.processes.len());
        for (family, process) in snapshot.processes.iter().enumerate() {
            let first = actors.len();
            actors.extend(process.threads.iter().map(|thread| Actor::thread(process, family, thread)));
            families.push(Family { threads: first..actors.len(), ..Family::default() });
        }
        let (holds, pools, unread) = Default::default();
        Self { snapshot, roles: Roles::new(lexicon), actors, families, holds, pools, unread }
    }
}
