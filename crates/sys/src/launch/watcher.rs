//! The job as its watcher has it: first held just before its `exec`, so that nothing of it is missed, and then running.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use super::{inherited, process};
use crate::streams;

const CANCEL: u8 = 0;
const START: u8 = 1;
const START_WITHOUT_STDOUT: u8 = 2;

/// If this is dropped, the command is not run, and its status is 1. If the watcher crashes, it is run unwatched.
pub struct Held {
    job: Job,
    gate: UnixStream,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub pid: u32,
    /// The parent of the job, and of the processes that it has orphaned.
    pub keeper: u32,
}

impl Held {
    pub(super) fn new(job: Job, gate: UnixStream) -> Self {
        Self { job, gate }
    }

    pub fn pid(&self) -> u32 {
        self.job.pid
    }

    /// Runs the command. If our own output has taken stdout, the command's goes to stderr.
    ///
    /// Of the descriptors that we inherited, only stderr is ours afterwards.
    pub fn release(mut self, is_stdout_taken: bool) -> io::Result<Job> {
        streams::release_inherited();
        let _ = self.gate.write_all(&[if is_stdout_taken { START_WITHOUT_STDOUT } else { START }]);
        // A successful `exec` closes the gate.
        let mut error = [0; 4];
        match self.gate.read_exact(&mut error) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(error))),
            Err(_) => Ok(self.job),
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            cancel(&self.gate);
        }
    }
}

impl Job {
    /// What the command leaves running does not count.
    pub fn has_ended(&self) -> bool {
        process::has_ended(self.keeper, false)
    }

    pub fn wait(&self) {
        process::has_ended(self.keeper, true);
    }
}

pub(super) fn cancel(mut gate: &UnixStream) {
    let _ = gate.write_all(&[CANCEL]);
}

/// The job's own side of the gate.
pub(super) fn start_when_released(mut command: Command, mut gate: UnixStream) -> ! {
    inherited::restore();
    let mut order = [START];
    let _ = gate.read_exact(&mut order);
    match order {
        [CANCEL] => process::leave(1),
        [START_WITHOUT_STDOUT] => streams::send_stdout_to_stderr(),
        _ => {}
    }
    let error = inherited::exec(&mut command);
    let _ = gate.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
    process::leave(inherited::status_of_failure(&error))
}
