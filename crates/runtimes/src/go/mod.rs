//! Go: goroutines, what each waits on, and who could end that.

mod ahead;
mod arch;
mod code;
mod evidence;
mod explain;
mod goroutines;
mod heap;
mod holds;
mod layout;
mod names;
mod places;
mod program;
mod reach;
mod read;
mod roots;

use evidence::RUNTIME;
use facts::{Facts, Meaning, Purport, Role};
use model::profile::Location;
use model::{Frame, Process, RuntimeRecord};

use crate::runtime::{Runtime, Target, explain_each, function};

pub struct Go;

impl Runtime for Go {
    fn read(&self, target: &Target, process: &mut Process) -> Option<RuntimeRecord> {
        RuntimeRecord::new(RUNTIME, &read::read(target, process)?, Vec::new())
    }

    fn explain(&self, facts: &mut Facts) {
        explain_each(facts, RUNTIME, (&["runtime.mstart", "runtime.mcall"], "goroutines"), explain::add);
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        let file = frame.file.as_deref().filter(|file| names::is_go(file, function(frame)))?;
        Some(names::role(file, function(frame)))
    }

    fn meaning(&self, location: &Location) -> Option<Meaning> {
        let file = location.file.as_deref().filter(|file| names::is_go(file, &location.name))?;
        match names::role(file, &location.name) {
            _ if &*location.name == "runtime.sysmon" => Some(Meaning::Housekeeping),
            _ if names::is_scheduling(&location.name) => Some(Meaning::Call(Purport::Schedule)),
            Role::Own => None,
            Role::Package => Some(Meaning::Package),
            _ => Some(Meaning::Plumbing),
        }
    }
}
