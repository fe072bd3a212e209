//! MPI, whose ranks spin inside a call while they wait.

mod time;

use std::rc::Rc;

use facts::{ByStack, Call, Facts, Operation, Role, Sampled, Shape};
use model::profile::Location;
use model::{Frame, Process};

use crate::runtime::{Runtime, function, starts_with_any};

const LIBRARIES: [&str; 4] = ["libmpi", "libopen-", "libpmix", "mca_"];

pub struct Mpi;

impl Runtime for Mpi {
    fn explain(&self, facts: &mut Facts) {
        let mut calls = ByStack::default();
        for actor in facts.actors.iter_mut().filter(|actor| actor.process.rank.is_some()) {
            actor.call = calls.get(actor.frames, || call(actor.frames)).clone().or(actor.call.take());
        }
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        let is_inside = starts_with_any(&frame.module, &LIBRARIES).then_some(Role::Plumbing);
        standard_name(function(frame)).map(|_| Role::Waiting).or(is_inside)
    }

    fn sampled(&self, location: &Location) -> Option<Sampled> {
        standard_name(&location.name.to_uppercase()).map(|_| Sampled::Collective)
    }

    fn meaning(&self, location: &Location) -> Option<facts::Meaning> {
        time::meaning(location)
    }
}

/// The name of an MPI function as the standard spells it.
fn standard_name(name: &str) -> Option<&str> {
    Some(name.strip_prefix('P').unwrap_or(name)).filter(|name| name.starts_with("MPI_"))
}

fn call(frames: &[Frame]) -> Option<Call> {
    let (at, name) = frames.iter().enumerate().rev().find_map(|(at, it)| Some((at, standard_name(function(it))?)))?;
    let shape = match name {
        _ if name.starts_with("MPI_File") || name == "MPI_Wtime" => return None,
        "MPI_Bcast" | "MPI_Scatter" | "MPI_Scatterv" => Shape::Handout,
        "MPI_Recv" | "MPI_Probe" | "MPI_Mprobe" | "MPI_Sendrecv" => Shape::Transfer { legs: vec![], is_receive: true },
        _ => Shape::Collective,
    };
    let operation = Operation { backend: Some("MPI".into()), ..Operation::new(name, shape) };
    Some(Call { operation: Rc::new(operation), depth: at + 1 })
}
