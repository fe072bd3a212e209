//! The process that the caller takes for the job.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::mail::{self, Mail, Note, Peer, Signal};
use super::process;
use crate::signals::{self, ENDING, Set};
use crate::streams;

/// The name of its second thread, by which a stand-in is known.
pub const NAME: &str = "stallscope-shim";

/// A request to end that comes this long after the job's own end is for a watcher that will not finish.
const IMPATIENCE: Duration = Duration::from_secs(1);

pub struct StandIn {
    watcher: Peer,
    keeper: Peer,
    job: Peer,
    job_ended: OnceLock<Instant>,
}

impl StandIn {
    pub(super) fn start(watcher: u32, keeper: u32, job: u32) -> std::io::Result<&'static Self> {
        let [watcher, keeper, job] = [watcher, keeper, job].map(Peer::new);
        let stand_in: &Self = Box::leak(Box::new(Self { watcher, keeper, job, job_ended: OnceLock::new() }));
        streams::release_inherited();
        process::start_thread(NAME, || stand_in.relay()).map(|()| stand_in)
    }

    /// Returns the job's status, once the watcher has ended too. `lost` is told of a signal that kills the watcher.
    pub fn wait(&self, mut lost: impl FnMut(i32)) -> Option<ExitStatus> {
        let (mut status, mut is_watched) = (None, true);
        while status.is_none() || is_watched {
            let Some((pid, ending)) = process::reap() else { break };
            if pid == self.watcher.pid && std::mem::take(&mut is_watched) {
                ending.signal().into_iter().for_each(&mut lost);
            } else if pid == self.job.pid && self.job_ended.set(Instant::now()).is_ok() {
                status = Some(ending);
                // Someone may have stopped the whole group, and woken only those of it that they know of.
                self.watcher.send(Signal::plain(libc::SIGCONT));
            }
        }
        status
    }

    fn relay(&self) {
        loop {
            match mail::receive(Set::all(), self.keeper.pid, None) {
                Some(Mail::Signal(signal)) if signal.sender != self.keeper.pid => self.hand_on(signal),
                Some(Mail::Note(Note::Settle)) => _ = self.keeper.tell(Note::Settle),
                Some(Mail::Note(Note::Stopped(signal))) => {
                    self.keeper.tell(Note::Stopped(signal));
                    if self.job.is_stopped() {
                        stop_by(signal);
                    }
                    self.keeper.tell(Note::Awake);
                }
                Some(Mail::Note(Note::ForParent(signal))) => {
                    // Zero stands for a parent outside our pid namespace.
                    if let parent @ 1.. = std::os::unix::process::parent_id() {
                        mail::send(parent, Signal::plain(signal));
                    }
                }
                _ => {}
            }
        }
    }

    fn hand_on(&self, signal: Signal) {
        if signal.number == libc::SIGCONT {
            // The whole group may have been stopped. Then the job goes first, or the keeper would stop us again.
            let is_urgent = self.keeper.is_stopped();
            let sleepers = [&self.job, &self.watcher, &self.keeper].into_iter().skip(usize::from(!is_urgent));
            sleepers.for_each(|peer| peer.send(signal));
            if is_urgent {
                return;
            }
        }
        if !self.keeper.tell(Note::Got(signal)) {
            self.job.send(signal);
        }
        if ENDING.contains(&signal.number) {
            let is_overdue = self.job_ended.get().is_some_and(|time| time.elapsed() > IMPATIENCE);
            self.watcher.send(Signal::plain(if is_overdue { libc::SIGKILL } else { signal.number }));
        }
    }
}

/// A shell learns of Ctrl-Z from its own child, so that has to stop, and by the same signal.
fn stop_by(signal: i32) {
    extern "C" fn nothing(_: i32) {}
    // Another such stop that comes as we wake is the job's, and must find us blocking it again. The kernel delivers a
    // thread's own signals first, in order of number: so the stop, and then one whose handler blocks everything.
    let follower = libc::SIGRTMIN();
    let others = Set::of((1..=libc::SIGRTMAX()).filter(|number| ![signal, follower].contains(number)));
    signals::set_ignored(signal, false);
    // SAFETY: zeroes are a valid `sigaction`, the handler does nothing, and the pointers are valid.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_mask) = (nothing as *const () as usize, Set::all().0);
        libc::sigaction(follower, &action, std::ptr::null_mut());
        [follower, signal].into_iter().for_each(raise);
        libc::sigsuspend(&others.0);
    }
}

/// Exits with the job's status, or dies of its signal.
pub fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: the call takes no pointer. A core of ours would replace the job's.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0usize, 0usize, 0usize, 0usize) };
        signals::set_ignored(signal, false);
        Set::of([signal]).unblock();
        raise(signal);
    }
    // The first process of a container cannot be killed from inside it.
    process::leave(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)
}

fn raise(signal: i32) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::raise(signal) };
}
