//! The calls on a stack that wait for other ranks.

use std::rc::Rc;

use facts::{Actor, ByStack, Call, Group, Leg, Operation, Shape};
use model::profile::Location;
use model::{Frame, Name, Process};

use super::logs::{Known, shape_of};
use super::threads::AUTOGRAD;
use crate::runtime::{function, native_part, starts_with_any};

pub const C10D: &str = "/torch/distributed/distributed_c10d.py";

/// How the names begin of the functions in `torch.distributed` that wait for other ranks.
const COLLECTIVES: [&str; 12] = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "_all_gather",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "gather",
    "monitored_barrier",
    "reduce",
    "_reduce_scatter",
    "scatter",
];
const RECEIVES: [&str; 2] = ["recv", "irecv"];
const SENDS: [&str; 2] = ["send", "isend"];
const FIRST_MEETING: &str = "init_process_group";
const LATER_MEETINGS: [&str; 3] = ["new_group", "split_group", "destroy_process_group"];
/// Parts of the names, in lower case, of native functions in which ranks wait for each other.
const SAMPLED: [&str; 12] = [
    "allreduce",
    "all_reduce",
    "allgather",
    "all_gather",
    "alltoall",
    "all_to_all",
    "reducescatter",
    "reduce_scatter",
    "barrier_wait",
    "c10d::work::wait",
    "reducer::finalize_backward",
    "gloo::",
];

/// The function of `torch.distributed` that the program called; it may be made of others.
pub fn python_call<'a>(frames: &[&'a python::Frame]) -> Option<&'a python::Frame> {
    let lists = [&COLLECTIVES[..], &RECEIVES, &SENDS, &LATER_MEETINGS, &[FIRST_MEETING]];
    let waits = |frame: &&python::Frame| lists.iter().any(|starts| starts_with_any(&frame.code.function, starts));
    frames.iter().rev().copied().filter(|frame| frame.code.file.ends_with(C10D)).find(waits)
}

pub fn waits_for_ranks(file: &str, function: &str) -> bool {
    file.ends_with(C10D) && [&COLLECTIVES[..], &RECEIVES, &SENDS].iter().any(|starts| starts_with_any(function, starts))
}

pub fn is_plumbing(frame: &Frame) -> bool {
    !frame.is_python() && starts_with_any(function(frame), &["c10d::", "gloo::"])
}

pub fn is_sampled_collective(location: &Location) -> bool {
    let name = location.name.to_lowercase();
    let in_c10d = location.file.as_ref().is_some_and(|file| file.ends_with("distributed_c10d.py"));
    in_c10d || name == "barrier" || SAMPLED.iter().any(|part| name.contains(part))
}

/// A wait in PyTorch's native code: its name, its shape, and the place of its outermost frame.
type Native = Option<(&'static str, Shape, usize)>;

#[derive(Default)]
pub struct Calls(ByStack<Native>);

impl Calls {
    pub fn explain(&mut self, actors: &mut [Actor], known: &Known) {
        for actor in actors.iter_mut().filter(|actor| actor.process.rank.is_some() && !actor.is_runtimes()) {
            let (thread, frames) = (actor.thread, actor.frames);
            let in_python = || {
                let name = thread.python.as_ref()?.collective.as_deref()?;
                Some((in_python(name, thread.tid, known), frames.iter().rposition(|frame| function(frame) == name)?))
            };
            // The libraries' own threads are always in these functions.
            let is_programs = actor.is_main() || thread.python.is_some() || thread.name.starts_with(AUTOGRAD);
            let in_library = || {
                let (name, shape, at) = is_programs.then(|| self.0.get(frames, || native(frames)).clone())??;
                Some((Operation::new(name, shape), at))
            };
            if let Some((operation, at)) = in_python().or_else(in_library) {
                let backend = backend(actor.process).filter(|_| operation.shape != Shape::Key);
                actor.call = Some(Call { operation: Rc::new(Operation { backend, ..operation }), depth: at + 1 });
            }
        }
    }
}

fn in_python(name: &str, tid: u32, known: &Known) -> Operation {
    let arguments = known.calls.iter().find(|call| call.tid == tid);
    let transfer = |is_send: bool| {
        let leg = arguments.and_then(|call| call.peer).map(|peer| Leg { peer, is_send, sizes: None });
        Shape::Transfer { legs: leg.into_iter().collect(), is_receive: !is_send }
    };
    let shape = match name {
        FIRST_MEETING => Shape::Setup { is_first: true },
        _ if LATER_MEETINGS.contains(&name) => Shape::Setup { is_first: false },
        _ if starts_with_any(name, &RECEIVES) => transfer(false),
        _ if starts_with_any(name, &SENDS) => transfer(true),
        "batch_isend_irecv" => Shape::Transfer { legs: Vec::new(), is_receive: false },
        _ => shape_of(name),
    };
    let being_made = arguments.and_then(|call| call.members.clone()).map(|members| {
        Rc::new(Group { name: "being made".into(), label: None, members: Some(members), is_world: false })
    });
    let group = being_made.or_else(|| known.groups.get(arguments?.group.as_deref()?).cloned());
    Operation { group, ..Operation::new(name, shape) }
}

fn native(frames: &[Frame]) -> Native {
    let transfer = |is_receive| Shape::Transfer { legs: Vec::new(), is_receive };
    let wait = |frame: &Frame| {
        let (class, method) = function(frame).strip_prefix("c10d::")?.split('(').next()?.rsplit_once("::")?;
        Some(match method {
            "TCPStore" => ("TCPStore", Shape::Setup { is_first: true }),
            "get" | "wait" | "multiGet" | "queuePop" if class.ends_with("Store") => ("Store.wait", Shape::Key),
            "wait" if class.ends_with("RecvWork") => ("recv", transfer(true)),
            "wait" if class.ends_with("SendWork") => ("send", transfer(false)),
            "finalize_backward" => ("all_reduce", Shape::Collective),
            "wait" | "synchronize" if class.contains("Work") => ("Work.wait", Shape::Collective),
            // A communicator is made when its group is first used.
            "initNCCLComm" | "getNCCLComm" => ("NCCL setup", Shape::Setup { is_first: false }),
            "sync_bucket_indices" | "rebuild_buckets" => ("broadcast", Shape::Collective),
            _ => return None,
        })
    };
    let mut outermost_first = native_part(frames).iter().enumerate().rev();
    outermost_first.find_map(|(at, frame)| wait(frame).map(|(name, shape)| (name, shape, at)))
}

/// Known only if the process runs the threads of just one.
fn backend(process: &Process) -> Option<Name> {
    let parts = || process.threads.iter().flat_map(|thread| thread.name.as_bytes().windows(4));
    let runs = |backend: &[u8; 4]| parts().any(|part| part.eq_ignore_ascii_case(backend));
    match (runs(b"gloo"), runs(b"nccl")) {
        (true, false) => Some("gloo".into()),
        (false, true) => Some("NCCL".into()),
        _ => None,
    }
}
