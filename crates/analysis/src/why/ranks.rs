//! Collectives: which ranks wait in one, and which keep them waiting.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use model::{Frame, Process};
use rustc_hash::FxBuildHasher;

use super::graph::Graph;
use super::{Activity, Cause, Finding, Id, Kind, Need, Node, Verdict};
use crate::groups::{group_by, mpi_call, place};

/// More than this many ranks are not listed as unread.
const LARGEST_WORLD: u32 = 1 << 20;

/// A call that returns only when other ranks have made theirs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collective<'a> {
    pub operation: &'a str,
    pub backend: Option<&'static str>,
    /// How many of the thread's frames are inside the call, itself included.
    pub depth: usize,
}

/// One rank's threads: that in a collective, and the first of its first process.
#[derive(Clone, Copy)]
struct Rank {
    waiter: Option<Id>,
    principal: Id,
}

fn collective<'a>(node: &Node<'a>) -> Option<Collective<'a>> {
    if let Some(collective) = super::gpu::collective(node) {
        return collective;
    }
    let (thread, frames) = (node.thread, &node.thread.frames);
    let outermost = |is_it: &dyn Fn(&Frame) -> bool| frames.iter().rposition(is_it);
    let named = |frame: &'a Frame| frame.function.as_deref().unwrap_or_default();
    let in_torch = || {
        let operation = thread.python.as_ref()?.collective.as_deref()?;
        Some((operation, backend(node.process), outermost(&|frame| frame.function.as_deref() == Some(operation))?))
    };
    let in_mpi = || {
        let at = outermost(&|frame| mpi_call(frame).is_some())?;
        let operation = mpi_call(&frames[at]).filter(|name| !name.starts_with("MPI_File") && *name != "MPI_Wtime")?;
        Some((operation, Some("MPI"), at))
    };
    // The libraries' own threads are always in these functions.
    let in_library = || {
        (thread.tid == node.process.pid || frames.iter().any(Frame::is_python)).then_some(())?;
        let waits =
            |name: &str| name.contains("c10d::") && (name.contains("::wait(") || name.contains("::synchronize"));
        let at = frames
            .iter()
            .rposition(|frame| !frame.is_python() && (waits(named(frame)) || is_nccl_call(named(frame))))?;
        let operation = match named(&frames[at]) {
            name if is_nccl_call(name) => name,
            _ if frames.iter().any(|frame| named(frame).contains("c10d::Reducer::")) => "DDP all_reduce",
            _ => "Work.wait",
        };
        Some((operation, backend(node.process), at))
    };
    let (operation, backend, at) = in_torch().or_else(in_mpi).or_else(in_library)?;
    // MPI spins while it waits, so only the callers can tell whether it is still the same call.
    let is_steady = thread.motion.is_none_or(|motion| motion.steady_frames + at + 1 >= frames.len())
        && (node.activity != Activity::Ticking && (node.activity != Activity::Working || thread.state == 'R'));
    is_steady.then_some(Collective { operation, backend, depth: at + 1 })
}

fn is_nccl_call(name: &str) -> bool {
    const CALLS: [&str; 8] = ["All", "Broadcast", "Reduce", "Send", "Recv", "GroupEnd", "CommInitRank", "CommSplit"];
    let rest = name.strip_prefix('p').unwrap_or(name).strip_prefix("nccl");
    rest.is_some_and(|rest| CALLS.iter().any(|call| rest.starts_with(call)))
}

/// Known only if the process runs the threads of just one.
fn backend(process: &Process) -> Option<&'static str> {
    let runs = |part: &str| process.threads.iter().any(|thread| thread.name.to_lowercase().contains(part));
    match (runs("gloo"), runs("nccl")) {
        (true, false) => Some("gloo"),
        (false, true) => Some("NCCL"),
        _ => None,
    }
}

/// Gives each thread in a collective its need. Returns the findings that have no root to be found from.
pub(super) fn add<'a>(graph: &mut Graph<'a>) -> Vec<Finding<'a>> {
    let mut ranks = BTreeMap::<u32, Rank>::new();
    for id in 0..graph.nodes.len() {
        let Some(rank) = graph.nodes[id].process.rank else { continue };
        let rank = ranks.entry(rank).or_insert_with(|| Rank { waiter: None, principal: graph.principal(id) });
        graph.nodes[rank.principal].is_first_of_rank = true;
        if rank.waiter.is_none() {
            graph.nodes[id].collective = collective(&graph.nodes[id]);
            rank.waiter = graph.nodes[id].collective.as_ref().map(|_| id);
        }
    }
    let waiters: Vec<_> = ranks.values().filter_map(|rank| rank.waiter).collect();
    if waiters.is_empty() {
        return Vec::new();
    }
    let mut absent: Vec<_> = ranks.values().filter(|rank| rank.waiter.is_none()).map(|rank| rank.principal).collect();
    absent.sort_by_key(|&id| std::cmp::Reverse(graph.suspicion(id)));
    if !absent.is_empty() {
        point(graph, &waiters, absent);
        return Vec::new();
    }

    let mut groups = parties(graph, &waiters);
    groups.sort_by_key(Vec::len);
    match &groups[..] {
        [_] => return vec![no_rank_departs(graph, &ranks, waiters)],
        [.., second, largest] if second.len() == largest.len() => {
            // No majority says who is right.
            for (index, group) in groups.iter().enumerate() {
                point(graph, group, groups[(index + 1) % groups.len()].clone());
            }
        }
        [odd @ .., largest] => {
            odd.iter().for_each(|group| point(graph, group, Vec::new()));
            point(graph, largest, odd.concat());
        }
        [] => {}
    }
    Vec::new()
}

/// Nothing says which rank a collective is waiting for, so the edge is always inferred.
fn point(graph: &mut Graph, waiters: &[Id], targets: Vec<Id>) {
    let need = Need { targets: Arc::from(targets), is_inferred: true, ..Need::new(Kind::Collective, None) };
    waiters.iter().for_each(|&id| graph.nodes[id].need = Some(need.clone()));
}

/// Ranks by their operation; if that is the same, by its callers; if those are too, by their loop counters.
fn parties(graph: &Graph, waiters: &[Id]) -> Vec<Vec<Id>> {
    let operation =
        |node: &Node| FxBuildHasher.hash_one(node.collective.as_ref().map(|collective| collective.operation));
    let callers = |node: &Node| {
        let outer = node.thread.frames.iter().skip(node.collective.as_ref().map_or(0, |collective| collective.depth));
        let has_python = outer.clone().any(Frame::is_python);
        FxBuildHasher.hash_one(outer.filter(|frame| frame.is_python() == has_python).map(place).collect::<Vec<_>>())
    };
    let counters = |node: &Node| FxBuildHasher.hash_one(node.thread.python.as_ref().map(|python| &python.counters));
    let keys: [&dyn Fn(&Node) -> u64; 3] = [&operation, &callers, &counters];
    let mut splits = keys.iter().map(|key| group_by(waiters.iter().copied(), |&id| key(&graph.nodes[id])));
    splits.find(|groups| groups.len() > 1).unwrap_or_else(|| vec![waiters.to_vec()])
}

/// The ranks that the job says it has, and that were not read.
pub(super) fn unread(graph: &Graph) -> Vec<u32> {
    let processes = &graph.snapshot.processes;
    let world = processes.iter().filter_map(|process| process.world_size).max().unwrap_or(0).min(LARGEST_WORLD);
    let seen: rustc_hash::FxHashSet<_> = processes.iter().filter_map(|process| process.rank).collect();
    (0..world).filter(|rank| !seen.contains(rank)).collect()
}

fn no_rank_departs<'a>(graph: &mut Graph<'a>, ranks: &BTreeMap<u32, Rank>, waiters: Vec<Id>) -> Finding<'a> {
    waiters.iter().for_each(|&id| graph.nodes[id].need = None);
    let unread = unread(graph);
    let is_asleep = waiters.iter().all(|&id| matches!(graph.nodes[id].activity, Activity::Still | Activity::Polling));
    let is_sure = match unread.is_empty() {
        true => is_asleep && ranks.len() > 1,
        // Ranks that nobody asked for may simply be busy.
        false => !graph.snapshot.failures.is_empty() && graph.nodes[waiters[0]].activity != Activity::Unwatched,
    };
    let is_moving = graph.is_anything_busy();
    Finding {
        verdict: if is_moving {
            Verdict::Progressing
        } else if is_sure {
            Verdict::Stuck
        } else {
            Verdict::Unknown
        },
        cause: if unread.is_empty() { Cause::AllRanksAgree } else { Cause::RanksNotRead(unread) },
        culprits: Vec::new(),
        chain: vec![waiters.clone()],
        waiters,
    }
}
