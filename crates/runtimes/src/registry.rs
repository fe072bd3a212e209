//! Asking every runtime in turn.

use std::sync::Arc;

use facts::{Facts, Role, Sampled};
use model::profile::Location;
use model::{Frame, Process};

use crate::runtime::{GeneratedCode, Runtime, Space, Target};

pub struct Registry(pub(crate) &'static [&'static dyn Runtime]);

impl Registry {
    pub fn look(&self, target: &Target, process: &mut Process) {
        self.0.iter().for_each(|runtime| runtime.look(target, process));
    }

    pub fn read(&self, target: &Target, process: &mut Process) {
        for runtime in self.0 {
            let record = runtime.read(target, process);
            process.records.extend(record);
        }
    }

    pub fn generated_code(&self, space: &dyn Space) -> Option<Arc<dyn GeneratedCode>> {
        self.0.iter().find_map(|runtime| runtime.generated_code(space))
    }

    pub(crate) fn explain<'a>(&self, mut facts: Facts<'a>) -> Facts<'a> {
        self.0.iter().for_each(|runtime| runtime.explain(&mut facts));
        facts
    }

    pub(crate) fn role(&self, process: &Process, frame: &Frame) -> Role {
        self.0.iter().rev().find_map(|runtime| runtime.role(process, frame)).unwrap_or(Role::Own)
    }

    pub(crate) fn meaning(&self, location: &Location) -> Option<facts::Meaning> {
        self.0.iter().rev().find_map(|runtime| runtime.meaning(location))
    }

    pub(crate) fn sampled(&self, location: &Location) -> Sampled {
        self.0.iter().rev().find_map(|runtime| runtime.sampled(location)).unwrap_or(Sampled::Other)
    }
}
