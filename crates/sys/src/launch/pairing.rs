//! Which of the stand-in's signals the job has yet to get.
//!
//! Nothing in a signal tells whether it was sent to one pid, to the process group, or to each process of a job in turn,
//! as schedulers do. But one that came to the keeper too has come to the job as well.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::mail::Signal;

/// How long a sender that goes from process to process is given to reach the keeper.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Pairing {
    /// Those that only the stand-in has got so far, each with the end of its grace.
    stand_ins: VecDeque<(Signal, Instant)>,
    /// Those that only the keeper has, oldest first. A paired one leaves a gap, to keep in step with the echoes.
    keepers: VecDeque<(Option<Signal>, Instant)>,
    /// How many of those the stand-in has been asked about.
    asked: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Due {
    /// It was for the stand-in alone.
    Forward(Signal),
    /// Ask whether the stand-in has more to tell: it may be stopped, or slow.
    Ask,
}

impl Pairing {
    /// Returns whether the keeper got it too.
    pub fn stand_in_got(&mut self, signal: Signal, now: Instant) -> bool {
        let twin = self
            .keepers
            .iter_mut()
            .find(|entry| entry.0.is_some_and(|it| are_twins(it, signal)))
            .and_then(|entry| entry.0.take());
        match twin {
            Some(_) => self.drop_undone_by(signal),
            None => self.stand_ins.push_back((signal, now + GRACE)),
        }
        twin.is_some()
    }

    /// Returns whether the stand-in got it too.
    pub fn keeper_got(&mut self, signal: Signal, now: Instant) -> bool {
        let twin = self
            .stand_ins
            .iter()
            .rposition(|entry| are_twins(entry.0, signal))
            .and_then(|at| self.stand_ins.remove(at));
        match twin {
            Some(_) => self.drop_undone_by(signal),
            None => self.keepers.push_back((Some(signal), now + GRACE)),
        }
        twin.is_some()
    }

    /// SIGCONT discards a pending stop, and the reverse. So an earlier one may have lost its twin, and is overtaken.
    fn drop_undone_by(&mut self, signal: Signal) {
        let stops = |number| matches!(number, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU);
        let undoes = |one, other| one == libc::SIGCONT && stops(other);
        self.stand_ins.retain(|(it, _)| !undoes(signal.number, it.number) && !undoes(it.number, signal.number));
    }

    /// The job has stopped, so an earlier SIGCONT that has lost its twin must not pair with the one that is to wake it.
    pub fn forget_continues(&mut self) {
        self.keepers.iter_mut().for_each(|entry| _ = entry.0.take_if(|signal| signal.number == libc::SIGCONT));
    }

    /// Takes the answer to the oldest [`Due::Ask`], and returns the signal if it was for the keeper alone.
    pub fn settle(&mut self) -> Option<Signal> {
        self.asked = self.asked.checked_sub(1)?;
        self.keepers.pop_front()?.0
    }

    pub fn next_due(&self) -> Option<Instant> {
        let times = [self.stand_ins.front().map(|entry| entry.1), self.keepers.get(self.asked).map(|entry| entry.1)];
        times.into_iter().flatten().min()
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Due> {
        if self.stand_ins.front().is_some_and(|entry| entry.1 <= now) {
            return self.stand_ins.pop_front().map(|entry| Due::Forward(entry.0));
        }
        self.keepers.get(self.asked).filter(|entry| entry.1 <= now)?;
        self.asked += 1;
        Some(Due::Ask)
    }
}

/// The sender may differ, as with `xargs -n 1 kill`.
fn are_twins(one: Signal, other: Signal) -> bool {
    (one.number, one.value) == (other.number, other.value)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Signal = Signal { number: 15, sender: 7, value: None };

    #[test]
    fn only_what_the_keeper_did_not_get_is_forwarded() {
        let (mut pairing, now) = (Pairing::default(), Instant::now());
        assert!(!pairing.stand_in_got(TERM, now) && pairing.keeper_got(Signal { sender: 8, ..TERM }, now));
        assert_eq!(pairing.next_due(), None);

        assert!(!pairing.keeper_got(TERM, now) && pairing.stand_in_got(TERM, now));
        assert!(!pairing.stand_in_got(TERM, now), "one twin pairs once");
        assert!(!pairing.keeper_got(Signal { number: 2, ..TERM }, now));
        assert_eq!(pairing.take_due(now), None);
        assert_eq!(pairing.take_due(now + GRACE), Some(Due::Forward(TERM)));
    }

    #[test]
    fn a_stop_is_not_forwarded_after_the_continue_that_ended_it() {
        let (mut pairing, now) = (Pairing::default(), Instant::now());
        let [stop, resume] = [libc::SIGTSTP, libc::SIGCONT].map(Signal::plain);
        assert!(!pairing.stand_in_got(stop, now) && !pairing.stand_in_got(resume, now));
        assert!(pairing.keeper_got(resume, now));
        assert_eq!(pairing.next_due(), None);
    }

    #[test]
    fn a_late_stand_in_is_waited_for() {
        let (mut pairing, now) = (Pairing::default(), Instant::now());
        let (later, to_keeper) = (now + 1000 * GRACE, Signal { number: 10, ..TERM });
        assert!(!pairing.keeper_got(TERM, now) && !pairing.keeper_got(to_keeper, now));
        assert_eq!([(); 3].map(|()| pairing.take_due(later)), [Some(Due::Ask), Some(Due::Ask), None]);
        assert!(pairing.stand_in_got(TERM, later));
        assert_eq!([(); 3].map(|()| pairing.settle()), [None, Some(to_keeper), None]);
        assert_eq!(pairing.next_due(), None);
    }
}
