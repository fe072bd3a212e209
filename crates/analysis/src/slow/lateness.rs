//! What shows when the members of a team are compared moment by moment.

use model::profile::{StackId, ThreadId};

use super::cast::{Cast, Part};
use super::moments::Moments;
use super::states::State;

/// Samples are placed to within a period, so a difference of fewer ticks may only be theirs.
const SHORTEST_RUN: f64 = 3.0;
/// The same work takes this much longer or shorter from one step to the next.
const JITTER: f64 = 0.25;
const MOST_LOOKUPS: usize = 4_000_000;

/// The weights are shares of the time.
#[derive(Default)]
pub struct Seen {
    /// What members did, beyond what the others had done, while those waited for them.
    pub late: Vec<Part>,
    /// All were in the meeting.
    pub together: f64,
}

#[derive(Clone, Default)]
struct Runner {
    was_meeting: bool,
    /// It was seen to come to this meeting. Otherwise it may have passed unseen, and `worked` is of an earlier step.
    has_come: bool,
    /// The ticks since it left the last meeting, but for those in the queue for a processor.
    worked: f64,
    /// Since others began to wait for it: its ticks, how many of them it worked, and how much more than those others.
    run: Vec<Part>,
    worked_in_run: f64,
    excess: f64,
}

impl Runner {
    /// A member that is last with no more work than the rest was only kept from a processor.
    fn end_run(&mut self, late: &mut Vec<Part>) {
        let part = (self.excess / self.worked_in_run.max(1.0)).min(1.0);
        let is_late = self.excess >= SHORTEST_RUN.max(JITTER * self.worked);
        late.extend(self.run.drain(..).filter(|_| is_late).map(|it| Part { weight: it.weight * part, ..it }));
        (self.worked_in_run, self.excess) = (0.0, 0.0);
    }
}

impl Seen {
    pub fn of(cast: &Cast, moments: &Moments, team: &[ThreadId]) -> Self {
        let mut seen = Self::default();
        let lives = team.iter().map(|&id| moments.of(id)).map(|spans| Some(spans.first()?.start..spans.last()?.end));
        let Some(lives) = lives.collect::<Option<Vec<_>>>() else { return seen };
        let start = lives.iter().map(|life| life.start).fold(f64::MIN, f64::max);
        let end = lives.iter().map(|life| life.end).fold(f64::MAX, f64::min);
        let ticks = (((end - start) / cast.period) as usize).min(MOST_LOOKUPS / team.len().max(1));
        let (members, tick) = (team.len() as f64, 1.0 / ticks.max(1) as f64);
        let (mut runners, mut all_in, mut is_gathering) = (vec![Runner::default(); team.len()], 0.0, false);
        let meets = |stack: &Option<StackId>| stack.is_some_and(|stack| cast.state(stack).is_meeting());
        // One step past the end closes the runs.
        for index in 0..=ticks {
            let time = start + (index as f64 + 0.5) * cast.period;
            let stacks: Vec<_> = team.iter().map(|&id| moments.at(id, time).filter(|_| index < ticks)).collect();
            let pairs = || stacks.iter().zip(&runners);
            // The last to come may pass through unseen, so the first to leave tells that the meeting is over.
            let is_over = is_gathering && pairs().any(|(stack, runner)| runner.was_meeting && !meets(stack));
            let comes = |(stack, runner): &(&Option<StackId>, &Runner)| !runner.was_meeting && meets(stack);
            let waiting = stacks.iter().filter(|stack| meets(stack)).count() as f64;
            // Those with little work may leave and come back between two samples.
            is_gathering = is_gathering && !is_over || pairs().any(|it| comes(&it)) || waiting == members - 1.0;
            let work_of = |(_, runner): (_, &Runner)| runner.worked;
            let come = || pairs().filter(|it| meets(it.0) && (it.1.has_come || comes(it))).map(work_of);
            let usual = match come().count() {
                0 => pairs().filter(|it| meets(it.0)).map(work_of).reduce(f64::min).unwrap_or(0.0),
                count => come().sum::<f64>() / count as f64,
            };
            if waiting == members {
                all_in += 1.0;
            } else {
                seen.together += if all_in >= SHORTEST_RUN { tick * all_in } else { 0.0 };
                all_in = 0.0;
            }
            for ((&thread, stack), runner) in team.iter().zip(&stacks).zip(&mut runners) {
                let is_meeting = meets(stack);
                if is_over || is_meeting || waiting == 0.0 {
                    runner.end_run(&mut seen.late);
                }
                let has_passed_unseen = is_over && runner.was_meeting && !runner.has_come;
                if (is_over || runner.was_meeting) && !is_meeting || has_passed_unseen {
                    runner.worked = 0.0;
                }
                runner.has_come = is_meeting && (!runner.was_meeting || runner.has_come && !is_over);
                runner.was_meeting = is_meeting;
                let Some(stack) = stack.filter(|_| !is_meeting) else { continue };
                let work = if cast.state(stack) == State::Queued { 0.0 } else { 1.0 };
                runner.worked += work;
                if waiting > 0.0 && is_gathering {
                    runner.run.push(Part {
                        thread,
                        stack,
                        weight: tick * waiting / (members - 1.0) / (members - waiting),
                    });
                    (runner.worked_in_run, runner.excess) = (runner.worked_in_run + work, runner.worked - usual);
                }
            }
        }
        seen
    }
}
