//! Calling the roll of an operation's members: the part that is the same whatever the evidence.

use std::rc::Rc;

use facts::{Id, Log, Operation, Shape};

use super::jobs::{Job, Rank};
use super::positions::share_a_group;
use crate::motion::Activity;
use crate::why::graph::Graph;
use crate::why::meeting::{Absence, Standing};

/// What is found of one operation. It has no node yet for the members that were not read.
pub struct Roll {
    pub operation: Rc<Operation>,
    pub entered: usize,
    pub absences: Vec<Absence>,
    pub missing: Vec<u32>,
    /// The absences are themselves at fault, whatever they wait for.
    pub are_at_fault: bool,
    pub is_tie: bool,
    pub is_inferred: bool,
    /// A member got on during the watch, so the operation may have ended since its waiters were read.
    pub is_outdated: bool,
}

impl Roll {
    pub fn new(operation: &Rc<Operation>) -> Self {
        let (entered, absences, missing, are_at_fault, is_tie, is_inferred, is_outdated) = Default::default();
        Self {
            operation: operation.clone(),
            entered,
            absences,
            missing,
            are_at_fault,
            is_tie,
            is_inferred,
            is_outdated,
        }
    }
}

pub struct Caller<'g, 'a> {
    pub graph: &'g Graph<'a>,
    pub job: &'g Job,
}

impl<'g> Caller<'g, '_> {
    pub fn log(&self, rank: &Rank) -> Option<&'g Log> {
        self.graph.families[rank.home].log.as_deref()
    }

    /// What the rank or its queue waits in.
    pub fn operation(&self, rank: &Rank) -> Option<&'g Rc<Operation>> {
        self.graph.nodes[rank.waiter?].part.as_ref().map(|part| &part.operation)
    }

    /// What keeps the rank from calling anything else.
    pub fn blocking(&self, rank: &Rank) -> Option<&'g Rc<Operation>> {
        self.operation(rank).filter(|_| rank.waiter == Some(rank.caller))
    }

    /// The group's members, or else all of the job's. Where a group's were not recorded, those that used it.
    pub fn members(&self, operation: &'g Operation) -> Box<dyn Iterator<Item = u32> + 'g> {
        let (graph, job) = (self.graph, self.job);
        match operation.group.as_ref().map(|group| (group, &group.members)) {
            Some((_, Some(members))) => Box::new(members.iter()),
            Some((group, None)) if !group.is_world => {
                let has_used = move |rank: &&Rank| {
                    let mut reached = graph.families[rank.home].log.iter().flat_map(|log| &log.reached);
                    reached.any(|reached| reached.group.name == group.name)
                };
                Box::new(job.ranks.values().filter(has_used).map(|rank| rank.number))
            }
            _ => Box::new((0..job.size).chain(job.ranks.range(job.size..).map(|(&number, _)| number))),
        }
    }

    /// Why a member cannot take part, whatever it has called.
    pub fn hindrance(&self, rank: &Rank) -> Option<Standing> {
        let principal = &self.graph.nodes[rank.principal];
        let is_stopped = principal.actor.is_stopped() && principal.activity != Activity::Unwatched;
        is_stopped.then_some(Standing::Stopped).or(rank.is_device_busy.then_some(Standing::DeviceBusy))
    }

    /// How a member stands that has not called the operation.
    pub fn elsewhere(&self, rank: &Rank, wanted: &Operation) -> Standing {
        match self.blocking(rank) {
            Some(own) if own.shape == Shape::Device => Standing::Absent,
            Some(own) if own.group.is_some() && wanted.group.is_some() && !share_a_group(own, wanted) => {
                Standing::OtherGroup
            }
            Some(_) => Standing::OtherOperation,
            None => Standing::Absent,
        }
    }

    pub fn absence(&self, rank: &Rank, node: Id, standing: Standing) -> Absence {
        Absence { rank: rank.number, node, standing }
    }

    /// Sorts those who have entered into parties. If there are several, all but the usual one are at fault.
    /// Of two that are as large, the one that `is_usual` accepts is taken to be right.
    pub fn blame_minority(
        &self,
        roll: &mut Roll,
        mut parties: Vec<Vec<(&Rank, Rc<Operation>)>>,
        is_usual: impl Fn(&Rank, &Operation) -> bool,
        standing: impl Fn(&Operation, &Operation) -> Standing,
    ) -> bool {
        let weight = |party: &Vec<(&Rank, Rc<Operation>)>| (party.len(), is_usual(party[0].0, &party[0].1));
        parties.sort_by_key(|party| std::cmp::Reverse(weight(party)));
        let [usual, odd @ ..] = &parties[..] else { return false };
        let Some(rival) = odd.first() else { return false };
        let absence = |(rank, own): &(&Rank, Rc<Operation>)| {
            self.absence(rank, rank.waiter.unwrap_or(rank.caller), standing(own, &usual[0].1))
        };
        roll.absences = odd.iter().flatten().map(absence).collect();
        (roll.operation, roll.entered) = (usual[0].1.clone(), usual.len());
        (roll.are_at_fault, roll.is_tie, roll.missing) = (true, weight(usual) == weight(rival), Vec::new());
        true
    }
}
