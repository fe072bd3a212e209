//! A finding's wait-for graph, small enough to draw: actors that wait alike share a box.

use analysis::why::{Cause, Finding};
use facts::Id;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::cast::{Cast, blames};
use crate::gpu;
use crate::terminal::count;
use crate::why::json::is_only_unread;

const MOST_IN_A_ROW: usize = 4;
const MOST_STEPS: usize = 8;
const LONGEST_CYCLE: usize = 6;
/// Of those whom a box's first member needs all of.
const MOST_TARGETS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Mark {
    Culprit,
    Cycle,
    /// It was not read, so it is only suspected.
    Suspect,
    /// The waits end here, and that is no fault.
    End,
    Waiter,
}

struct Group {
    members: Vec<Id>,
    /// From the bottom, where the culprits are.
    row: usize,
    mark: Mark,
    /// Its members do different things, and share it for want of room.
    is_mixed: bool,
}

/// Actors share a box if they agree in this: what they are in and where, whether they are ranks, and their wait.
type Likeness = (String, String, bool, Option<(usize, bool)>);

#[derive(Default)]
struct Groups {
    all: Vec<Group>,
    of_actors: FxHashMap<Id, usize>,
    /// A mixed one has no likeness.
    by_likeness: FxHashMap<(usize, Mark, Option<Likeness>), usize>,
    in_rows: FxHashMap<usize, usize>,
}

impl Groups {
    fn put(&mut self, id: Id, row: usize, mark: Mark, likeness: Option<Likeness>) {
        if self.of_actors.contains_key(&id) {
            return;
        }
        let (mut key, in_row) = ((row, mark, likeness), self.in_rows.entry(row).or_default());
        if *in_row + 1 >= MOST_IN_A_ROW && !self.by_likeness.contains_key(&key) {
            key.2 = None;
        }
        let group = *self.by_likeness.entry(key).or_insert_with_key(|(.., likeness)| {
            *in_row += 1;
            self.all.push(Group { members: Vec::new(), row, mark, is_mixed: likeness.is_none() });
            self.all.len() - 1
        });
        self.all[group].members.push(id);
        self.of_actors.insert(id, group);
    }
}

fn gather(cast: &Cast, finding: &Finding) -> Groups {
    let (narrator, mut groups) = (cast.narrator, Groups::default());
    let likeness = |id: Id, wait| (narrator.awaited(id), cast.place(id), narrator.node(id).is_rank, wait);
    let rows = finding.culprits.len().min(LONGEST_CYCLE);
    for (index, &id) in finding.culprits.iter().enumerate() {
        if finding.cause == Cause::Cycle {
            let is_alone = index + 1 < rows || finding.culprits.len() == rows;
            groups.put(id, rows - 1 - index.min(rows - 1), Mark::Cycle, is_alone.then(|| likeness(id, None)));
            continue;
        }
        let mark = match () {
            _ if !blames(finding) => Mark::End,
            _ if matches!(finding.cause, Cause::OwnerGone(_)) => Mark::Waiter,
            _ if is_only_unread(narrator.node(id)) => Mark::Suspect,
            _ => Mark::Culprit,
        };
        groups.put(id, 0, mark, Some(likeness(id, None)));
    }
    let top = groups.all.iter().map(|group| group.row).max().unwrap_or(0) + MOST_STEPS;
    for &id in &finding.waiters {
        let node = narrator.node(id);
        let target = node.next.and_then(|next| groups.of_actors.get(&next).copied());
        let row = target.map_or(1, |target| groups.all[target].row + 1).min(top);
        let wait = target.zip(node.need.as_ref().map(|need| need.is_inferred));
        groups.put(id, row, Mark::Waiter, (row < top).then(|| likeness(id, wait)));
    }
    groups
}

fn title(cast: &Cast, ids: &[Id]) -> String {
    let narrator = cast.narrator;
    let nodes = || ids.iter().map(|&id| narrator.node(id));
    match ids {
        [only] => narrator.name(*only),
        _ if nodes().all(|node| node.is_rank) => cast.ranks(ids),
        _ if nodes().all(|node| node.actor.is_task()) => count(ids.len(), narrator.noun(ids)),
        _ if ids.iter().all(|&id| narrator.is_process(id)) => count(ids.len(), "process"),
        _ => count(ids.len(), "thread"),
    }
}

/// Boxes, and arrows between them by their places in that list.
pub fn of_finding(cast: &mut Cast, finding: &Finding) -> Value {
    let (narrator, groups) = (cast.narrator, gather(cast, finding));
    let mut arrows = Vec::<(usize, usize, &str, bool)>::new();
    for (from, group) in groups.all.iter().enumerate() {
        for (index, node) in group.members.iter().map(|&id| narrator.node(id)).enumerate() {
            let Some(need) = &node.need else { continue };
            let others = need.targets.iter().take(if index == 0 && need.needs_all { MOST_TARGETS } else { 0 });
            let box_of = |target| groups.of_actors.get(target).copied();
            let others = others.filter_map(box_of).filter(|&to| groups.all[to].mark != Mark::Waiter);
            for to in node.next.iter().filter_map(box_of).chain(others) {
                match arrows.iter_mut().find(|arrow| (arrow.0, arrow.1) == (from, to)) {
                    // An arrow is read only if all the waits that it stands for are.
                    Some(arrow) => arrow.3 |= need.is_inferred,
                    None if from == to && group.members.len() > 1 => {}
                    None => arrows.push((from, to, need.via, need.is_inferred)),
                }
            }
        }
    }
    let culprit = finding.culprits.first().filter(|_| finding.cause == Cause::Gpu);
    let device = culprit.and_then(|&id| Some((id, narrator.node(id).actor.thread.gpu_wait.as_deref()?)));
    let boxes = groups.all.iter().map(|group| {
        let (first, is_alike) = (group.members[0], !group.is_mixed || group.members.len() == 1);
        json!({
            "title": title(cast, &group.members),
            "what": if is_alike { narrator.awaited(first) } else { "in various waits".into() },
            "place": if is_alike { cast.place(first) } else { String::new() },
            "row": group.row,
            "mark": group.mark,
            "isPrimeSuspect": narrator.node(first).is_prime_suspect,
            "members": cast.add_all(&group.members),
        })
    });
    let mut boxes: Vec<_> = boxes.collect();
    if let Some((id, wait)) = device {
        for (index, step) in wait.steps.iter().enumerate().take(MOST_STEPS) {
            let from = if index == 0 { groups.of_actors[&id] } else { boxes.len() - 1 };
            arrows.push((from, boxes.len(), "gpu-stream", wait.inferred));
            boxes.push(json!({
                "title": format!("stream {}", step.stream),
                "what": gpu::wait::work(step),
                "place": gpu::wait::launch_site(step).unwrap_or_default(),
                "row": -1 - index as i64,
                "mark": if blames(finding) { Mark::Culprit } else { Mark::End },
                "members": [cast.add(id)],
            }));
        }
    }
    if let (Cause::OwnerGone(owner), Some(&id)) = (&finding.cause, finding.culprits.first()) {
        let need = narrator.node(id).need.as_ref();
        arrows.push((0, boxes.len(), need.map_or("", |need| need.via), need.is_none_or(|need| need.is_inferred)));
        boxes.push(json!({
            "title": owner.map_or("its owner".into(), |id| format!("its owner, {id}")),
            "what": "is gone",
            "row": -1,
            "mark": Mark::Culprit,
            "members": [cast.add(id)],
        }));
    }
    json!({"boxes": boxes, "arrows": arrows})
}
