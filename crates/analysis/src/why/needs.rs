//! From what an actor waits on to the actors that it needs.

use facts::{Id, Kind, Nature, Party, Reach, Resource, Retries, Urgency, Wait};
use rustc_hash::FxHashMap;

use super::graph::{Graph, Need, Node};
use crate::motion::{Activity, wakes_only_by_timeout};

struct Directory<'a> {
    by_tid: FxHashMap<(&'a str, u32), Id>,
    holders: FxHashMap<Resource<'a>, Vec<Id>>,
}

pub fn add<'a>(graph: &mut Graph<'a>, holds: &[(Resource<'a>, Id)]) {
    let threads = graph.nodes.iter().enumerate().filter(|(_, node)| node.actor.kind == Kind::Thread);
    let by_tid = threads.map(|(id, node)| ((&*node.actor.process.host, node.actor.thread.tid), id)).collect();
    let mut directory = Directory { by_tid, holders: FxHashMap::default() };
    holds.iter().for_each(|&(resource, id)| directory.holders.entry(resource).or_default().push(id));
    for id in 0..graph.nodes.len() {
        let node = &graph.nodes[id];
        let wait = node.actor.wait.as_ref().filter(|wait| has_lasted(node, wait));
        graph.nodes[id].need = wait.map(|wait| need(graph, &directory, node, wait));
    }
}

fn has_lasted(node: &Node, wait: &Wait) -> bool {
    let only_retries = match wait.retries {
        Retries::Freely => true,
        Retries::OnTimeout => wakes_only_by_timeout(&node.actor, node.summary.as_ref()),
        Retries::Never | Retries::Forever => false,
    };
    let stands_still = node.activity.stands_still() || (node.activity == Activity::Ticking && only_retries);
    let is_stopped = node.actor.is_stopped() && node.activity != Activity::Unwatched;
    stands_still && !is_stopped && node.summary.is_none_or(|summary| summary.motion.same_wait)
}

/// Of a server's threads: one that is held up, else one that works, else the first.
fn likeliest_handler(graph: &Graph, member: Id) -> Id {
    let is_held_up = |node: &Node| {
        node.actor.wait.as_ref().is_some_and(|wait| wait.nature.urgency() == Urgency::Prompt && has_lasted(node, wait))
    };
    let find = |test: &dyn Fn(&Node) -> bool| {
        graph.members(graph.nodes[member].actor.family).find(|&id| test(&graph.nodes[id]))
    };
    let is_stranded = |node: &Node| {
        node.actor.wait.as_ref().is_some_and(|it| it.reach == Reach::Nobody && it.nature == Nature::Completion)
    };
    find(&is_held_up)
        .or_else(|| find(&|node| node.is_busy()))
        .or_else(|| find(&is_stranded))
        .unwrap_or_else(|| graph.principal(member))
}

fn need(graph: &Graph, directory: &Directory, node: &Node, wait: &Wait) -> Need {
    let thread = |tid| directory.by_tid.get(&(&*node.actor.process.host, tid)).copied();
    let (mut targets, mut is_open) = (Vec::new(), false);
    for party in &wait.parties {
        let found = match *party {
            Party::Thread(tid) => thread(tid),
            Party::Actor(id) => Some(id),
            Party::Process(pid) if wait.nature == Nature::Reply => {
                thread(pid).map(|leader| likeliest_handler(graph, leader))
            }
            Party::Process(pid) => thread(pid).map(|leader| graph.principal(leader)),
            Party::HolderOf(resource) => {
                targets.extend(directory.holders.get(&resource).into_iter().flatten());
                continue;
            }
            Party::Gone(_) => continue,
            Party::Outside => None,
        };
        targets.extend(found);
        is_open |= found.is_none();
    }
    let is_by_process = wait.parties.iter().any(|party| matches!(party, Party::Process(_)));
    // The kernel says which process holds a file, but not which of its threads is to act on it.
    let is_any_threads = is_by_process && !matches!(wait.nature, Nature::Completion | Nature::Delivery);
    let is_one_of_many =
        targets.len() > 1 || (is_any_threads && targets.iter().any(|&it| graph.siblings(it).len() > 1));
    Need {
        nature: wait.nature,
        via: wait.via,
        needs_all: wait.needs_all,
        is_inferred: wait.is_inferred || (is_one_of_many && !wait.needs_all),
        is_open: if targets.is_empty() {
            is_open || wait.reach == Reach::Anyone || wait.needs_all
        } else {
            is_open && !wait.needs_all
        },
        targets: targets.into(),
        is_by_process,
    }
}
