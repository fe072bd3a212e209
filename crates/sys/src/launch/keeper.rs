//! The job's parent. It reads nothing of the job, so the job's signals do not depend on the watcher.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::mail::{self, Mail, Note, Peer, Signal};
use super::pairing::{Due, Pairing};
use super::process::{self, Change};
use crate::signals::Set;

/// The name of its second thread, by which a keeper is known.
pub const NAME: &str = "stallscope-keep";

const WAKE_CHECK: Duration = Duration::from_millis(1);
const MOST_WAKE_CHECKS: usize = 10_000;

pub struct Keeper {
    job: u32,
    stand_in: Peer,
    watcher: Peer,
    /// Stops of the job that the stand-in may yet copy.
    stops_unanswered: AtomicUsize,
}

impl Keeper {
    pub fn new(job: u32, stand_in: u32, watcher: u32) -> &'static Self {
        let [stand_in, watcher] = [stand_in, watcher].map(Peer::new);
        Box::leak(Box::new(Self { job, stand_in, watcher, stops_unanswered: AtomicUsize::new(0) }))
    }

    /// Returns when the job has ended. That is left a zombie, for the stand-in to adopt and take the status from.
    pub fn serve(&'static self, started: impl FnOnce()) {
        // What came before the job existed did not reach it, so the stand-in's copy must not be paired.
        while mail::receive(Set::all(), 0, Some(Duration::ZERO)).is_some() {}
        if process::start_thread(NAME, || self.relay()).is_ok() {
            started();
            self.follow_job();
        }
    }

    fn follow_job(&self) {
        let mut is_stopped = false;
        while let Some((pid, change)) = process::peek_at_children() {
            if pid != self.job {
                process::take_change(pid, true);
            } else if change == Change::Ended {
                break;
            } else if let Some(change) = process::take_change(pid, false) {
                is_stopped = change != Change::Continued;
                match change {
                    Change::Stopped(signal) => self.stop(signal),
                    _ => self.resume(),
                }
            }
        }
        if is_stopped {
            self.resume();
        }
    }

    fn stop(&self, signal: i32) {
        // The terminal's stops suspend the watch as well. A SIGSTOP is something for the watcher to see.
        if signal != libc::SIGSTOP {
            self.watcher.send(Signal::plain(libc::SIGSTOP));
        }
        self.stops_unanswered.fetch_add(1, Ordering::Relaxed);
        if !self.stand_in.tell(Note::Stopped(signal)) {
            self.stops_unanswered.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// A SIGCONT that the stand-in does not need would discard a new stop that is on its way to the job.
    fn resume(&self) {
        self.watcher.send(Signal::plain(libc::SIGCONT));
        for _ in 0..MOST_WAKE_CHECKS {
            if self.stand_in.is_stopped() {
                self.stand_in.send(Signal::plain(libc::SIGCONT));
            } else if self.stops_unanswered.load(Ordering::Relaxed) == 0 || !self.stand_in.is_alive() {
                break;
            }
            std::thread::sleep(WAKE_CHECK);
        }
    }

    fn relay(&self) {
        let mut pairing = Pairing::default();
        loop {
            let patience = pairing.next_due().map(|due| due.saturating_duration_since(Instant::now()));
            let (mail, now) = (mail::receive(Set::all(), self.stand_in.pid, patience), Instant::now());
            match mail {
                Some(Mail::Signal(signal)) if signal.sender == self.stand_in.pid => {}
                Some(Mail::Signal(signal)) if pairing.keeper_got(signal, now) => self.reach_runaway(signal),
                Some(Mail::Note(Note::Got(signal))) if pairing.stand_in_got(signal, now) => self.reach_runaway(signal),
                Some(Mail::Note(Note::Settle)) => {
                    if let Some(signal) = pairing.settle().filter(|signal| signal.sender == self.job) {
                        self.stand_in.tell(Note::ForParent(signal.number));
                    }
                }
                Some(Mail::Note(Note::Stopped(_))) => pairing.forget_continues(),
                Some(Mail::Note(Note::Awake)) => _ = self.stops_unanswered.fetch_sub(1, Ordering::Relaxed),
                Some(_) => {}
                // Only now is nothing pending that could pair with what is due.
                None => match pairing.take_due(now) {
                    Some(Due::Forward(signal)) => mail::send(self.job, signal),
                    Some(Due::Ask) if !self.stand_in.tell(Note::Settle) => _ = pairing.settle(),
                    _ => {}
                },
            }
        }
    }

    /// `timeout` and its like start a group of their own. Alone, such a job would have led this one, and stayed in it.
    fn reach_runaway(&self, signal: Signal) {
        // SAFETY: these calls take no pointer.
        unsafe {
            if libc::getpgrp() == self.stand_in.pid as i32 && libc::getpgid(self.job as i32) == self.job as i32 {
                libc::killpg(self.job as i32, signal.number);
            }
        }
    }
}
