//! PyTorch: ranks and their groups, the Flight Recorder and its dumps, DataLoaders, and the threads that it starts.

mod calls;
pub mod dumps;
mod evidence;
mod flight_recorder;
pub mod layout;
mod loader;
mod logs;
mod objects;
mod ring;
mod threads;
mod time;

use facts::{Facts, Role, Sampled};
use logs::Parsed;
use model::profile::Location;
use model::{Frame, Process, RuntimeRecord};

use crate::runtime::{Runtime, Target};

pub struct Torch;

impl Runtime for Torch {
    fn look(&self, target: &Target, process: &mut Process) {
        let Some(python) = target.python.filter(|python| python.module("torch").is_some()) else { return };
        if let Some((rank, size)) = process.rank.is_none().then(|| objects::rank(python)).flatten() {
            (process.rank, process.world_size) = (Some(rank), Some(size));
        }
        for (seen, frames) in python.stacks() {
            let (call, batch) = (calls::python_call(frames), loader::batch_wait(python, frames));
            let thread = process.threads.iter_mut().take_while(|_| call.is_some() || batch.is_some());
            if let Some(state) = thread.into_iter().find(|it| it.tid == seen.tid).and_then(|it| it.python.as_mut()) {
                state.collective = call.map(|frame| frame.code.function.clone());
                state.wait = batch.or(state.wait.take());
            }
        }
    }

    fn read(&self, target: &Target, process: &mut Process) -> Option<RuntimeRecord> {
        let python = target.python.filter(|_| process.rank.is_some())?;
        let (mut evidence, mut stacks) = (objects::read(python), Vec::new());
        if evidence.has_joined {
            match flight_recorder::read(target, python, &mut stacks) {
                Ok(rings) => evidence.rings = rings,
                Err(problem) => evidence.problem = Some(format!("{problem}, so its ranks are judged by their stacks")),
            }
        }
        RuntimeRecord::new(evidence::RUNTIME, &evidence, stacks)
    }

    fn explain(&self, facts: &mut Facts) {
        threads::explain(facts);
        let mut translator = logs::Translator::default();
        let mut calls = calls::Calls::default();
        let processes = &facts.snapshot.processes;
        model::made_ahead(processes, Parsed::of, |index, parsed| {
            let family = &mut facts.families[index];
            let known = translator.translate(&processes[index], parsed.as_mut(), family);
            calls.explain(&mut facts.actors[family.threads.clone()], &known);
        });
        translator.doubt_unconfirmed_ends(&mut facts.families);
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        calls::is_plumbing(frame).then_some(Role::Plumbing)
    }

    fn sampled(&self, location: &Location) -> Option<Sampled> {
        calls::is_sampled_collective(location).then_some(Sampled::Collective)
    }

    fn meaning(&self, location: &Location) -> Option<facts::Meaning> {
        time::meaning(location)
    }
}
