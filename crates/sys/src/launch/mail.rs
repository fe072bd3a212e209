//! Signals as the stand-in and the keeper take and send them, and the notes that the two exchange.
//!
//! Notes travel as a real-time signal, the last in the kernel's order. So each is read after every signal that was
//! pending when it was sent, and the two hold no pipe that a diagnosis could take for one of the job's.

use std::mem::MaybeUninit;
use std::time::Duration;

use crate::proc::Dir;
use crate::signals::Set;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    pub number: i32,
    /// Zero for the kernel, and for a process outside our pid namespace.
    pub sender: u32,
    /// What `sigqueue` sent with it.
    pub value: Option<i32>,
}

impl Signal {
    pub fn plain(number: i32) -> Self {
        Self { number, sender: 0, value: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// From the stand-in: it got this signal.
    Got(Signal),
    /// From the keeper, and echoed once the stand-in has told of all that it got before.
    Settle,
    /// From the keeper: the job sent this signal to its parent.
    ForParent(i32),
    /// From the keeper: this signal stopped the job. The stand-in echoes it, and then stops too.
    Stopped(i32),
    /// From the stand-in: that stop of its own is over.
    Awake,
}

/// A note is one word: the kind, the signal, whether it has a value, 22 bits of sender and 32 of value.
impl Note {
    fn pack(self) -> u64 {
        let (kind, signal) = match self {
            Self::Got(signal) => (0, signal),
            Self::Settle => (1, Signal::plain(0)),
            Self::Awake => (1, Signal::plain(1)),
            Self::ForParent(number) => (2, Signal::plain(number)),
            Self::Stopped(number) => (3, Signal::plain(number)),
        };
        let value = signal.value.map_or(0, |value| 1 << 54 | u64::from(value as u32));
        kind << 62 | (signal.number as u64) << 55 | u64::from(signal.sender & PID_BITS) << 32 | value
    }

    fn unpack(word: u64) -> Self {
        let number = (word >> 55 & 0x7f) as i32;
        let value = (word >> 54 & 1 == 1).then_some(word as i32);
        match word >> 62 {
            0 => Self::Got(Signal { number, sender: (word >> 32) as u32 & PID_BITS, value }),
            1 if number == 0 => Self::Settle,
            1 => Self::Awake,
            2 => Self::ForParent(number),
            _ => Self::Stopped(number),
        }
    }
}

/// The kernel's PID_MAX_LIMIT is 2²².
const PID_BITS: u32 = (1 << 22) - 1;

pub enum Mail {
    Signal(Signal),
    Note(Note),
    /// The kernel's word that one of our own children has changed state.
    Child,
}

/// Waits for one of the signals, which must be blocked. Only `correspondent` can send a note.
pub fn receive(signals: Set, correspondent: u32, patience: Option<Duration>) -> Option<Mail> {
    let patience =
        patience.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the pointers are valid or null, and any bytes are valid in the fields that are read.
    let (number, code, sender, word) = unsafe {
        let patience = patience.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        let number = libc::sigtimedwait(&signals.0, info.as_mut_ptr(), patience);
        let info = info.assume_init();
        (number, info.si_code, info.si_pid() as u32, info.si_value().sival_ptr as u64)
    };
    let is_queued = code == libc::SI_QUEUE;
    let sender = if is_queued || code == libc::SI_USER { sender & PID_BITS } else { 0 };
    match number {
        -1 => None,
        libc::SIGCHLD if code > 0 => Some(Mail::Child),
        _ if number == libc::SIGRTMAX() && is_queued && sender == correspondent => Some(Mail::Note(Note::unpack(word))),
        _ => Some(Mail::Signal(Signal { number, sender, value: is_queued.then_some(word as i32) })),
    }
}

/// Another process of the chain. Once that has ended nothing is sent, since its pid may be a stranger's.
pub struct Peer {
    pub pid: u32,
    dir: Option<Dir>,
}

impl Peer {
    pub fn new(pid: u32) -> Self {
        Self { pid, dir: Dir::of(pid).ok() }
    }

    fn state(&self) -> Option<char> {
        Some(self.dir.as_ref()?.stat().ok()?.state)
    }

    pub fn is_alive(&self) -> bool {
        self.state().is_some_and(|state| !matches!(state, 'Z' | 'X'))
    }

    /// `t` is a stopped thread that the watcher or a debugger is reading.
    pub fn is_stopped(&self) -> bool {
        matches!(self.state(), Some('T' | 't'))
    }

    /// Returns whether it was sent.
    pub fn tell(&self, note: Note) -> bool {
        self.is_alive() && queue(self.pid, libc::SIGRTMAX(), note.pack())
    }

    pub fn send(&self, signal: Signal) {
        if self.state().is_some() {
            send(self.pid, signal);
        }
    }
}

pub fn send(pid: u32, signal: Signal) {
    if !signal.value.is_some_and(|value| queue(pid, signal.number, u64::from(value as u32))) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::kill(pid as i32, signal.number) };
    }
}

fn queue(pid: u32, number: i32, word: u64) -> bool {
    // SAFETY: the kernel passes the pointer on as a number.
    unsafe { libc::sigqueue(pid as i32, number, libc::sigval { sival_ptr: word as *mut _ }) == 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_survives_its_packing() {
        let widest = Signal { number: 64, sender: PID_BITS, value: Some(-1) };
        let zero = Signal { value: Some(0), ..Signal::plain(2) };
        let got = [widest, zero, Signal::plain(1)].map(Note::Got);
        for note in got.into_iter().chain([Note::Settle, Note::Awake, Note::ForParent(10), Note::Stopped(20)]) {
            assert_eq!(Note::unpack(note.pack()), note);
        }
    }
}
