//! What a wall profile of the job adds to its verdict.

use super::diagnosis::Diagnosis;
use super::verdict::{Cause, Verdict};
use crate::motion::Advance;
use crate::slow::{Kind, Slowness, Steps};

impl Diagnosis<'_> {
    /// Whether the verdict may only mean that every look fell in one of many waits.
    pub fn may_move_unseen(&self) -> bool {
        let mut doubts = self.findings.iter().filter(|finding| finding.verdict == Verdict::Unknown).peekable();
        match self.verdict {
            Verdict::Idle => self.graph.advance() == Advance::Faint,
            Verdict::Unknown if self.graph.snapshot.failures.is_empty() && doubts.peek().is_some() => {
                doubts.all(|finding| matches!(finding.cause, Cause::Busy | Cause::Creeping))
            }
            _ => false,
        }
    }

    /// `slowness` is asked for only if it could add something.
    pub fn add_samples(&mut self, slowness: impl FnOnce() -> Option<Slowness>) {
        let is_recording = self.graph.snapshot.processes.iter().all(|process| process.threads.is_empty());
        let is_in_doubt = self.verdict != Verdict::Progressing && !is_recording;
        let Some(mut slow) = (!is_in_doubt || self.may_move_unseen()).then(slowness).flatten() else { return };
        if is_in_doubt {
            let is_contended =
                slow.bottlenecks.iter().any(|it| matches!(it.kind, Kind::Lock | Kind::Gil | Kind::Straggler));
            if !slow.has_passage || !is_contended {
                return;
            }
            (self.verdict, self.rule) = (Verdict::Progressing, "waits-end");
            self.findings.clear();
        } else if is_recording {
            // Samples do not tell a spin or a retry from work, but without any the job has certainly not been seen to move.
            (self.verdict, self.rule) = match slow.has_run {
                true => (Verdict::Progressing, "recorded-running"),
                false => (Verdict::Unknown, "recorded-at-rest"),
            };
        }
        if let Some(steps) = self.collectives().filter(|_| slow.steps.as_ref().is_none_or(|steps| steps.count == 0)) {
            slow.set_steps(steps);
        }
        self.slow = Some(slow);
    }

    /// Those that every rank which moved has called during the watch.
    fn collectives(&self) -> Option<Steps> {
        let logs = self.graph.families.iter().filter_map(|family| family.log.as_ref());
        let count = logs.map(|log| log.called_in_watch).filter(|&count| count > 0).min()?;
        Some(Steps { counter: None, count, over: self.watched? })
    }
}

#[cfg(test)]
mod tests {
    use facts::{Nature, Party};

    use super::*;
    use crate::motion::Activity::{Still, Ticking};
    use crate::slow::Bottleneck;
    use crate::why::scene::{job, thread};

    #[test]
    fn only_a_doubtful_wait_that_is_seen_to_be_got_past_is_progress() {
        let verdict = |holder, kind, has_passage| {
            let (blamed, waiter, beyond, object, is_inferred, cause) = Default::default();
            let bottlenecks = vec![Bottleneck { kind, share: 0.9, blamed, waiter, beyond, object, is_inferred, cause }];
            job([thread(1, 1).waits(Nature::Lock, &[Party::Thread(2)]), thread(1, 2).does(holder)]).diagnose(|it| {
                it.add_samples(|| Some(Slowness { bottlenecks, has_passage, ..Slowness::default() }));
                (it.rule, it.slow.is_some())
            })
        };
        assert_eq!(verdict(Ticking, Kind::Lock, true), ("waits-end", true));
        assert_eq!(verdict(Ticking, Kind::Lock, false), ("holder-creeps", false));
        assert_eq!(verdict(Ticking, Kind::Sleep, true), ("holder-creeps", false));
        assert_eq!(verdict(Still, Kind::Lock, true), ("holder-stands-still", false));
    }
}
