//! From what a thread waits on to the threads that it needs.

use model::python::{Awaited, Gil, Owner, PythonWait};
use model::{Blocker, Holder, Via};

use super::activity::wakes_only_by_timeout;
use super::graph::Graph;
use super::{Activity, Id, Kind, Need};

pub(super) fn add(graph: &mut Graph) {
    let holds_gil =
        |&id: &Id| graph.nodes[id].thread.python.as_ref().is_some_and(|python| python.gil == Some(Gil::Holds));
    let gil_holders: Vec<Vec<Id>> =
        graph.members.iter().map(|members| members.clone().filter(holds_gil).collect()).collect();
    let needs: Vec<_> = (0..graph.nodes.len()).map(|id| need(graph, id, &gil_holders)).collect();
    graph.nodes.iter_mut().zip(needs).for_each(|(node, need)| node.need = need);
}

impl Need {
    pub(super) fn new(kind: Kind, targets: impl IntoIterator<Item = Id>) -> Self {
        Self { kind, targets: targets.into_iter().collect(), is_inferred: false, is_by_process: false, is_open: false }
    }
}

fn need(graph: &Graph, id: Id, gil_holders: &[Vec<Id>]) -> Option<Need> {
    let node = &graph.nodes[id];
    let thread = node.thread;
    let python = thread.python.as_ref();
    let python_wait = python.and_then(|python| python.wait.as_ref());
    // A DataLoader wakes now and then to check on its workers.
    let is_for_batch = python_wait.is_some_and(|wait| wait.on == Awaited::Batch);
    // So does a thread that tries for a lock with a timeout, and each new deadline changes its stack.
    let is_for_lock = matches!(node.native_via(), Some(Via::Mutex | Via::RwLock))
        || python_wait.is_some_and(|wait| matches!(wait.on, Awaited::Lock | Awaited::RLock) && wait.owner.is_some());
    let is_retrying = is_for_lock && wakes_only_by_timeout(node.process, thread);
    let stands_still =
        node.activity.stands_still() || node.activity == Activity::Ticking && (is_for_batch || is_retrying);
    let is_steady = stands_still && thread.motion.is_none_or(|motion| motion.same_wait);
    if !is_steady || matches!(thread.state, 'T' | 't') && node.activity != Activity::Unwatched {
        return None;
    }
    if python.is_some_and(|python| python.gil == Some(Gil::Waits)) {
        // Subinterpreters can have a GIL each.
        let holders = &gil_holders[node.process_index];
        return Some(Need {
            is_inferred: holders.len() > 1,
            is_open: holders.is_empty(),
            ..Need::new(Kind::Gil, holders.clone())
        });
    }
    let native = thread.wait.as_ref()?.on.as_ref();
    match (python_wait, native) {
        // A queue between processes is a pipe or a shared semaphore, which says more.
        (Some(wait), Some(on)) if wait.owner.is_none() && on.via != Via::Condition => Some(of_native(graph, id, on)),
        (Some(wait), _) => Some(of_python(graph, id, wait)),
        (None, on) => Some(of_native(graph, id, on?)),
    }
}

fn of_python(graph: &Graph, id: Id, wait: &PythonWait) -> Need {
    let kind = Kind::Python(wait.on);
    let need = match wait.owner {
        Some(Owner::Thread(tid)) => Need::new(kind, graph.thread(id, tid)),
        Some(Owner::Process(pid)) => {
            let target = graph.thread(id, pid).map(|leader| graph.principal(leader));
            Need { is_open: target.is_none(), is_by_process: true, ..Need::new(kind, target) }
        }
        None if wait.on == Awaited::QueuedFuture => {
            let pools = graph.nodes[id].process.python.iter().flat_map(|python| &python.pools);
            let workers = pools.filter(|pool| pool.queued != Some(0)).flat_map(|pool| &pool.workers);
            let busy = workers.filter(|worker| worker.busy).filter_map(|worker| graph.thread(id, worker.tid));
            return Need { is_inferred: true, ..Need::new(kind, busy) };
        }
        Some(Owner::Exited) | None => Need::new(kind, None),
    };
    Need { is_inferred: wait.inferred, ..need }
}

fn of_native(graph: &Graph, id: Id, on: &Blocker) -> Need {
    let target = |holder: &Holder| match *holder {
        Holder::Thread(tid) => graph.thread(id, tid),
        Holder::Process(pid) => graph.thread(id, pid).map(|leader| graph.principal(leader)),
        Holder::Exited(_) | Holder::Outside => None,
    };
    let targets: Vec<_> = on.holders.iter().filter_map(target).collect();
    let is_by_process = on.holders.iter().any(|holder| matches!(holder, Holder::Process(_)));
    let is_gone = matches!(on.holders[..], [Holder::Exited(_)]);
    let is_within_process =
        matches!(on.via, Via::Mutex | Via::RwLock | Via::Join | Via::Condition | Via::SharedCondition);
    Need {
        // The kernel says which process holds a file, but not which of its threads is to act on it.
        is_inferred: targets.len() > 1
            || (is_by_process && on.via != Via::Child && targets.iter().any(|&t| graph.siblings(t).len() > 1)),
        is_open: !is_gone && (targets.len() < on.holders.len() || (on.holders.is_empty() && !is_within_process)),
        is_by_process,
        ..Need::new(Kind::Native(on.via), targets)
    }
}
