//! Who keeps an operation from ending, where only stacks tell of it. They do not number it, so this is inferred.

use std::hash::BuildHasher;
use std::rc::Rc;

use facts::{ByStack, Operation, Shape};
use model::Frame;
use rustc_hash::FxBuildHasher;

use super::jobs::Rank;
use super::positions::share_a_group;
use super::roll::{Caller, Roll};
use crate::groups::group_by;
use crate::place::place;
use crate::why::graph::Node;
use crate::why::meeting::Standing;

impl<'g> Caller<'g, '_> {
    pub fn call_by_stacks(&self, operation: &'g Rc<Operation>) -> Roll {
        let mut roll = Roll { is_inferred: true, ..Roll::new(operation) };
        let mut entered = Vec::new();
        for member in self.members(operation) {
            let Some(rank) = self.job.ranks.get(&member) else {
                roll.missing.push(member);
                continue;
            };
            let is_elsewhere = |own: &Operation| {
                let has_other_group = own.group.is_some() && !share_a_group(own, operation);
                operation.group.is_some() && (has_other_group || !own.legs().is_empty())
            };
            match (self.hindrance(rank), self.operation(rank)) {
                (None, Some(own)) if !is_elsewhere(own) => entered.push((rank, own.clone())),
                (standing, _) => {
                    let standing = standing.unwrap_or_else(|| self.elsewhere(rank, operation));
                    roll.absences.push(self.absence(rank, rank.caller, standing));
                }
            }
            roll.is_outdated |= self.log(rank).is_some_and(|log| log.has_advanced);
        }
        roll.entered = entered.len();
        if roll.absences.is_empty() {
            // Innocent ranks may wait for their devices on different lines, and for different things.
            entered.retain(|(_, own)| own.shape != Shape::Device);
            roll.is_outdated |= operation.shape == Shape::Device && (roll.missing.is_empty() || !self.job.is_whole);
            if operation.shape != Shape::Device {
                self.blame_other_ways(&mut roll, entered);
            }
        } else {
            roll.is_outdated = false;
        }
        roll
    }

    /// Sorts ranks by their operation; if that is the same, by its callers; if those are too, by their loop counters.
    fn blame_other_ways(&self, roll: &mut Roll, entered: Vec<(&Rank, Rc<Operation>)>) {
        let node = |rank: &Rank| &self.graph.nodes[rank.waiter.unwrap_or(rank.caller)];
        let mut known = ByStack::default();
        let mut callers = |node: &Node| {
            let outer = node.actor.frames.iter().skip(node.part.as_ref().map_or(0, |part| part.depth));
            let has_python = || outer.clone().any(Frame::is_python);
            let places = |has_python| {
                outer.clone().filter(|frame| frame.is_python() == has_python).map(place).collect::<Vec<_>>()
            };
            *known.get(node.actor.frames, || FxBuildHasher.hash_one(places(has_python())))
        };
        // Ranks may come to their first meeting by any way.
        let ways = if matches!(roll.operation.shape, Shape::Setup { .. }) { 1 } else { 3 };
        // Native frames of two builds, as for two architectures, differ even in the same place. Their roots do too.
        let build = |rank: &Rank| {
            let frames = node(rank).actor.frames;
            frames.last().filter(|_| !frames.iter().any(Frame::is_python)).map(|root| root.offset)
        };
        let comparable = |way| group_by(entered.iter().cloned(), |(rank, _)| (way == 1).then(|| build(rank)));
        for (way, ranks) in (0..ways).flat_map(|way| comparable(way).into_iter().map(move |ranks| (way, ranks))) {
            let parties = group_by(ranks, |(rank, own)| match way {
                0 => FxBuildHasher.hash_one(&own.name),
                1 => callers(node(rank)),
                _ => FxBuildHasher.hash_one(node(rank).actor.thread.python.as_ref().map(|python| &python.counters)),
            });
            let standing = if way == 0 { Standing::OtherOperation } else { Standing::OtherCall };
            if self.blame_minority(roll, parties, |_, _| false, |_, _| standing) {
                return;
            }
        }
    }
}
