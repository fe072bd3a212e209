//! HotSpot: Java's frames, threads and locks.

mod arch;
mod blob;
mod evidence;
mod explain;
mod flags;
mod heap;
mod method;
mod names;
mod read;
mod sites;
mod tables;
mod threads;
mod waits;
mod walk;

use std::sync::Arc;

use evidence::RUNTIME;
use facts::{Facts, Meaning, Role};
use model::profile::Location;
use model::{Frame, Process, RuntimeRecord};

use crate::runtime::{GeneratedCode, Runtime, Space, Target, explain_each, function};

pub struct Jvm;

impl Runtime for Jvm {
    fn read(&self, target: &Target, process: &mut Process) -> Option<RuntimeRecord> {
        RuntimeRecord::new(RUNTIME, &read::read(target, process)?, Vec::new())
    }

    fn generated_code(&self, space: &dyn Space) -> Option<Arc<dyn GeneratedCode>> {
        Some(Arc::new(walk::JavaCode::new(tables::Tables::read(space).filter(|tables| tables.release != 0)?)))
    }

    fn explain(&self, facts: &mut Facts) {
        explain_each(facts, RUNTIME, (&["Unsafe_Park"], "the locks of java.util.concurrent"), explain::add);
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        names::role(&frame.module, function(frame))
    }

    fn meaning(&self, location: &Location) -> Option<Meaning> {
        match names::role(location.module.as_deref()?, &location.name)? {
            _ if names::is_housekeeping(&location.name) => Some(Meaning::Housekeeping),
            Role::Own => None,
            _ => Some(names::purport(&location.name).map_or(Meaning::Plumbing, Meaning::Call)),
        }
    }
}
