//! Who keeps an operation from ending, by what each rank's runtime recorded.

use std::rc::Rc;

use facts::{Leg, Log, Operation, Reached, Shape};

use super::jobs::Rank;
use super::positions::{is_same_group, share_a_group};
use super::roll::{Caller, Roll};
use crate::groups::group_by;
use crate::why::meeting::Standing;

fn reached<'l>(log: &'l Log, operation: &Operation) -> Option<&'l Reached> {
    let group = operation.group.as_ref()?;
    log.reached.iter().find(|reached| reached.backend == operation.backend && is_same_group(&reached.group, group))
}

/// Whether both are numbered in one series of collectives.
fn in_one_series(a: &Operation, b: &Operation) -> bool {
    a.is_collective() && b.is_collective() && a.backend == b.backend && share_a_group(a, b)
}

/// Whether the device has an earlier operation of this rank to end first.
fn is_queued_behind(log: &Log, operation: &Rc<Operation>) -> bool {
    operation.is_queued && log.pending.iter().find(|it| it.is_queued).is_some_and(|first| !Rc::ptr_eq(first, operation))
}

impl<'g> Caller<'g, '_> {
    /// `witness` is the log of a rank that waits in it.
    pub fn call_collective(&self, operation: &'g Rc<Operation>, witness: &Log) -> Roll {
        let (mut roll, number) = (Roll::new(operation), operation.sequence.unwrap_or(0));
        let (mut entered, mut queued, mut finished) = (Vec::new(), Vec::new(), Vec::new());
        for member in self.members(operation) {
            let Some(rank) = self.job.ranks.get(&member) else {
                roll.missing.push(member);
                continue;
            };
            let mut absent = |standing| roll.absences.push(self.absence(rank, rank.caller, standing));
            if let Some(standing) = self.hindrance(rank) {
                absent(standing);
                continue;
            }
            let Some(log) = self.log(rank) else {
                if self.operation(rank).is_none() {
                    absent(Standing::Absent);
                }
                roll.is_inferred = true;
                continue;
            };
            let series = || log.pending.iter().filter(|own| in_one_series(own, operation));
            let behind = rank.waiter.map(|waiter| self.absence(rank, waiter, Standing::Queued));
            let called = reached(log, operation).map_or(0, |reached| reached.called);
            match series().find(|own| own.sequence == Some(number)) {
                Some(own) => {
                    queued.extend(behind.filter(|_| is_queued_behind(log, own)));
                    entered.push((rank, own.clone()));
                }
                None if called < number => absent(self.not_called(rank, operation, called, witness)),
                // Of a long queue only the start is kept.
                None if series().any(|own| own.sequence < Some(number)) => queued.extend(behind),
                None => finished.push(rank),
            }
            roll.is_outdated |= log.has_advanced;
        }
        roll.entered = entered.len();
        if !roll.absences.is_empty() {
            roll.is_outdated = false;
        } else if !self.blame_other_calls(&mut roll, &entered, &finished) {
            if !queued.is_empty() {
                // Streams may overlap, so the order of the calls only suggests that of the device.
                (roll.absences, roll.is_inferred) = (queued, true);
            } else if roll.missing.is_empty() {
                self.blame_uneven_ends(&mut roll, &entered, &finished);
            }
        }
        roll
    }

    fn not_called(&self, rank: &Rank, operation: &Operation, called: u64, witness: &Log) -> Standing {
        let Some(own) = self.blocking(rank).filter(|own| own.shape != Shape::Device) else {
            let is_far = called > 0 && Some(called.saturating_add(1)) < operation.sequence;
            return if is_far { Standing::Behind } else { Standing::Absent };
        };
        let is_wanted = |it: &&Rc<Operation>| in_one_series(it, operation) && it.sequence == operation.sequence;
        let mut later = witness.pending.iter().skip_while(|it| !is_wanted(it));
        match own.sequence {
            Some(_) if in_one_series(own, operation) => Standing::Behind,
            Some(_) if later.any(|it| in_one_series(it, own) && it.sequence == own.sequence) => Standing::Skipped,
            _ => self.elsewhere(rank, operation),
        }
    }

    /// Members that called something else under this number, or the same with other sizes.
    fn blame_other_calls(&self, roll: &mut Roll, entered: &[(&Rank, Rc<Operation>)], finished: &[&Rank]) -> bool {
        let wanted = roll.operation.clone();
        let history =
            |rank: &Rank| self.log(rank).and_then(|log| reached(log, &wanted)).map_or(&[][..], |it| &it.history);
        // A rank that only had to send can finish a collective that the others do not share.
        let finished_another = finished.iter().filter_map(|&rank| {
            let (_, name) = history(rank).iter().find(|(number, _)| Some(*number) == wanted.sequence)?;
            let is_shared = entered.iter().any(|(_, own)| own.name == *name);
            (!is_shared).then(|| (rank, Rc::new(Operation { name: name.clone(), ..Operation::clone(&wanted) })))
        });
        let parties =
            group_by(entered.iter().cloned().chain(finished_another), |(_, own)| (own.name.clone(), own.signature));
        let is_usual = |rank: &Rank, own: &Operation| history(rank).iter().any(|(_, name)| *name == own.name);
        let standing = |own: &Operation, usual: &Operation| {
            if own.name == usual.name { Standing::OtherSizes } else { Standing::OtherOperation }
        };
        self.blame_minority(roll, parties, is_usual, standing)
    }

    /// All have called the same, and it has ended for some.
    fn blame_uneven_ends(&self, roll: &mut Roll, entered: &[(&Rank, Rc<Operation>)], finished: &[&Rank]) {
        let absence = |rank: &Rank, standing| self.absence(rank, rank.waiter.unwrap_or(rank.caller), standing);
        if finished.len() >= entered.len() {
            roll.absences = entered.iter().map(|(rank, _)| absence(rank, Standing::LeftBehind)).collect();
        } else if roll.operation.shape != Shape::Handout {
            // Whoever hands something out may be done before the others.
            roll.absences = finished.iter().map(|rank| absence(rank, Standing::Ahead)).collect();
        }
        (roll.are_at_fault, roll.is_inferred) = (true, roll.is_inferred || !roll.absences.is_empty());
    }

    /// The peers of one rank's sends and receives. Each side may be known by its record or by its stack.
    pub fn call_transfer(&self, own: &Rank, operation: &'g Rc<Operation>) -> Roll {
        let mut roll = Roll { entered: 1, ..Roll::new(operation) };
        let (mut queued, mut unequal) = (Vec::new(), Vec::new());
        for leg in operation.legs().iter().filter(|leg| leg.peer != own.number) {
            let Some(peer) = self.job.ranks.get(&leg.peer) else {
                roll.missing.push(leg.peer);
                continue;
            };
            let answers = |it: &&Leg| it.peer == own.number && it.is_send != leg.is_send;
            let is_in_group =
                |it: &&Rc<Operation>| it.group.is_none() || operation.group.is_none() || share_a_group(it, operation);
            let (log, blocking) = (self.log(peer), self.operation(peer));
            let posted = log.into_iter().flat_map(|log| &log.pending).chain(blocking).filter(is_in_group);
            let answer = posted.into_iter().find_map(|it| Some((it, it.legs().iter().find(answers)?)));
            let waiter = peer.waiter.unwrap_or(peer.caller);
            match (self.hindrance(peer), answer) {
                (Some(standing), _) => roll.absences.push(self.absence(peer, peer.caller, standing)),
                (None, Some((it, _))) if log.is_some_and(|log| is_queued_behind(log, it)) => {
                    queued.push(self.absence(peer, waiter, Standing::Queued));
                }
                (None, Some((_, answer))) => {
                    let differ = leg.sizes.as_ref().zip(answer.sizes.as_ref()).is_some_and(|(a, b)| a != b);
                    unequal.extend((differ && !leg.is_send).then(|| self.absence(peer, waiter, Standing::OtherSizes)));
                    roll.is_outdated |= log.is_some_and(|log| log.has_advanced) || (differ && leg.is_send);
                    roll.entered += 1;
                }
                (None, None) => {
                    // What a stack or a device does not show of the peer may be the answer.
                    let is_vague =
                        |it: &Rc<Operation>| it.sequence.is_none() && it.legs().is_empty() && it.group.is_none();
                    roll.is_inferred |= blocking.is_some_and(is_vague);
                    roll.absences.push(self.absence(peer, peer.caller, self.elsewhere(peer, operation)));
                }
            }
        }
        match () {
            _ if !roll.absences.is_empty() => roll.is_outdated = false,
            _ if !unequal.is_empty() => {
                (roll.absences, roll.are_at_fault, roll.is_tie, roll.is_outdated) = (unequal, true, true, false)
            }
            _ if !queued.is_empty() => (roll.absences, roll.is_inferred) = (queued, true),
            _ => {}
        }
        roll
    }
}
