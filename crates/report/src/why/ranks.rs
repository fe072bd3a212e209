//! The words for waits between ranks.

use analysis::why::{Cause, Finding, Meeting, Standing, Timing, Verdict};
use facts::{Id, Operation};
use rustc_hash::FxHashSet;

use super::narrator::{Narrator, group_of, peers};
use crate::terminal::count;
use crate::words;

/// The wait between ranks that is nearest to a finding's culprit.
pub struct Blame<'d> {
    pub meeting: &'d Meeting,
    pub waiter: Id,
    /// The node of the rank that it waits for.
    pub followed: Id,
    pub standing: Standing,
}

/// `all_reduce #4 of group tensor`.
fn in_full(operation: &Operation) -> String {
    let number = operation.sequence.map(|number| format!(" #{number}")).unwrap_or_default();
    let is_plain = operation.sequence.is_none() && operation.group.as_ref().is_none_or(|group| group.is_world);
    let group = group_of(operation).filter(|_| !is_plain).map(|group| format!(" of group {group}")).unwrap_or_default();
    format!("{}{number}{}{group}", operation.name, peers(operation))
}

impl<'d> Narrator<'d, '_> {
    pub fn blame(&self, finding: &Finding) -> Option<Blame<'d>> {
        let blame = |&waiter: &Id| {
            let node = self.node(waiter);
            let (meeting, followed) = (node.part.as_ref()?.meeting.as_deref()?, node.next?);
            Some(Blame { standing: meeting.standing_of(followed)?, meeting, waiter, followed })
        };
        // In a cycle, the last waits for the first.
        let members = finding.culprits.iter().rev().filter(|_| finding.cause == Cause::Cycle);
        let nearest = members.chain(&finding.waiters).find_map(blame)?;
        let is_telling = |id: &&Id| self.node(**id).next == Some(nearest.followed);
        // Looking up a standing takes as long as the group is large, so each operation is asked once.
        let mut seen = FxHashSet::default();
        let is_new = |id: &&Id| {
            seen.insert(self.node(**id).part.as_ref().and_then(|it| it.meeting.as_deref()).map(std::ptr::from_ref))
        };
        let others = finding.waiters.iter().filter(is_telling).filter(is_new).filter_map(blame);
        let better = (nearest.standing == Standing::Queued)
            .then(|| others.into_iter().find(|it| it.standing != Standing::Queued));
        Some(better.flatten().unwrap_or(nearest))
    }

    fn own_operation(&self, id: Id) -> Option<&'d Operation> {
        self.node(id).part.as_ref().map(|part| &*part.operation)
    }

    /// The ranks that keep the operation from ending in the same way as the one that was followed.
    fn blamed(&self, blame: &Blame) -> Vec<u32> {
        if blame.meeting.missing.contains(&self.node(blame.followed).rank().unwrap_or(u32::MAX)) {
            return blame.meeting.missing.clone();
        }
        let is_root = |id: Id| self.node(id).part.is_none() || self.node(id).fault.is_some();
        let alike = blame.meeting.absences.iter().filter(|it| it.standing == blame.standing);
        alike.filter(|it| it.node == blame.followed || is_root(it.node)).map(|it| it.rank).collect()
    }

    /// What is the matter with one rank or with several, as it follows `which`.
    pub fn standing(&self, blame: &Blame, are_several: bool) -> String {
        let [is, has, was, it] = if are_several { ["are", "have", "were", "they"] } else { ["is", "has", "was", "it"] };
        let (wanted, own) = (&*blame.meeting.operation, self.own_operation(blame.followed));
        let (operation, other) = (in_full(wanted), own.map(in_full));
        let is_transfer = !wanted.legs().is_empty();
        let wanted_of_it = if is_transfer { format!("the other side of {operation}") } else { operation.clone() };
        match (blame.standing, other) {
            (Standing::Behind, Some(other)) => format!("{is} behind: {it} {is} still in {other}, before {operation}"),
            (Standing::Behind, None) => format!("{is} behind: {it} {has} yet to call several before {operation}"),
            (Standing::Ahead, _) => format!("{is} ahead: {it} alone {has} finished {operation}"),
            (Standing::Skipped, Some(other)) => format!("{is} ahead: {it} skipped {operation}, and {is} in {other}"),
            (Standing::Queued, Some(other)) => format!("{has} {wanted_of_it} queued behind {other}"),
            (Standing::DeviceBusy, _) => format!("{has} other GPU work to finish before {wanted_of_it}"),
            (Standing::OtherGroup, Some(other)) => format!("{is} in another group: in {other}, not {wanted_of_it}"),
            (Standing::OtherOperation, Some(other)) if other != operation => {
                format!("{is} in another operation: {other}, not {wanted_of_it}")
            }
            (Standing::OtherOperation, None) if self.node(blame.followed).fault.is_some() => {
                format!("made another operation in place of {operation}")
            }
            (Standing::OtherSizes, _) => {
                let sizes = own.and_then(|own| own.sizes.as_ref()).zip(wanted.sizes.as_ref());
                let sizes = sizes.map(|(own, usual)| format!(": {own}, not {usual}")).unwrap_or_default();
                format!("{has} other sizes in {operation}{sizes}")
            }
            (Standing::OtherCall, _) => format!("{is} in another call of {operation} than the others"),
            (Standing::LeftBehind, _) => {
                format!("{is} behind: {it} {is} still in {operation}, which the others have finished")
            }
            (Standing::Stopped, _) => {
                format!("{is} stopped, and so {} up {operation}", if are_several { "hold" } else { "holds" })
            }
            (Standing::Exited, _) => format!("{has} exited, and {is} missing from {wanted_of_it}"),
            (Standing::NeverStarted, _) => format!("{was} never started, or died before {operation}"),
            (Standing::NotRead, _) if !self.node(blame.waiter).actor.process.was_read() => {
                format!("left no readable dump, and alone {is} not seen in {wanted_of_it}")
            }
            (Standing::NotRead, _) if self.diagnosis.graph.snapshot.failures.is_empty() => {
                format!("{was} not read (exited, or under another launcher or host), in {operation}")
            }
            (Standing::NotRead, _) => format!("{is} not seen in {wanted_of_it}; {}", self.failures()),
            _ if wanted.shape == facts::Shape::Device => format!("alone {is} not waiting for the GPU, in {operation}"),
            _ => format!("{is} absent from {wanted_of_it}"),
        }
    }

    /// Nothing if no wait between ranks leads to the culprit.
    pub fn rank_headline(&self, finding: &Finding) -> Option<String> {
        let first = *finding.culprits.first()?;
        if finding.cause == Cause::AllEntered {
            return self.all_entered(first);
        }
        let Some(blame) = self.blame(finding) else {
            let (part, fault) = (self.node(first).part.as_ref()?, self.node(first).fault?);
            let blame = Blame { meeting: part.meeting.as_deref()?, waiter: first, followed: first, standing: fault };
            let blamed = self.blamed(&blame);
            return Some(format!(
                "{} {}",
                words::numbered("rank", blamed.clone()),
                self.standing(&blame, blamed.len() > 1)
            ));
        };
        let (blamed, part) = (self.blamed(&blame), self.node(blame.waiter).part.as_ref()?);
        let held = finding.waiters.iter().chain(finding.culprits.iter().filter(|_| finding.cause == Cause::Cycle));
        let held = held.map(|&id| self.node(id)).filter(|node| node.part.is_some()).filter_map(|node| node.rank());
        let mut held: FxHashSet<_> = held.collect();
        blamed.iter().for_each(|rank| _ = held.remove(rank));

        let (size, verb) = (self.diagnosis.graph.jobs[part.job].size, if held.len() == 1 { "waits" } else { "wait" });
        let host = if blamed.len() == 1 { self.on_host(blame.followed) } else { String::new() };
        let (ranks, standing) =
            (words::numbered("rank", blamed.iter().copied()), self.standing(&blame, blamed.len() > 1));
        let is_alone = blame.meeting.entered == 1 && blamed.len() > 1 && blame.meeting.operation.is_collective();
        let remark = match (&finding.cause, part.timing) {
            _ if blame.meeting.is_tie => "; no majority says who is right".into(),
            (Cause::Serving, _) => ", and may only be waiting for requests".into(),
            (Cause::RankMissing, _) => String::new(),
            (_, Timing::Usual(ms)) if finding.verdict < Verdict::Stuck => {
                format!("; the job has paused for {} before, and gone on", crate::gpu::milliseconds(ms))
            }
            _ if finding.verdict < Verdict::Stuck => ", and may only be slow".into(),
            _ if is_alone && blame.standing == Standing::Absent && blame.meeting.operation.sequence.is_some() => {
                format!("; {} is ahead of them", words::numbered("rank", self.node(blame.waiter).rank()))
            }
            _ => String::new(),
        };
        Some(format!("{} of {size} ranks {verb} for {ranks}{host}, which {standing}{remark}", held.len()))
    }

    fn all_entered(&self, id: Id) -> Option<String> {
        let meeting = self.node(id).part.as_ref()?.meeting.as_deref()?;
        let (operation, rank) = (in_full(&meeting.operation), words::numbered("rank", self.node(id).rank()));
        let suspects = match (meeting.operation.is_queued, meeting.operation.sequence) {
            (true, _) => "the network or the devices",
            (false, Some(_)) => "the network",
            (false, None) => "the network, the devices and the sizes",
        };
        Some(match meeting.entered {
            ..=1 => format!("{rank} waits in {operation}, and no other rank is known"),
            _ if !meeting.operation.legs().is_empty() => {
                format!("{rank} waits in {operation}, and the other side has entered it too, so look at {suspects}")
            }
            all => format!(
                "all {} have entered {operation} and none is missing, so look at {suspects}",
                count(all, "rank")
            ),
        })
    }
}
