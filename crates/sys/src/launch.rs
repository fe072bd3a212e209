//! Starting a command in two steps, so that it can be watched from its first instruction.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread::JoinHandle;

/// A process that waits just before its `exec`. If this is dropped, it exits instead.
pub struct Held {
    pub pid: u32,
    gate: UnixStream,
    spawner: JoinHandle<io::Result<Child>>,
}

impl Held {
    pub fn new(mut command: Command) -> io::Result<Self> {
        let (mut gate, mut theirs) = UnixStream::pair()?;
        let ours = gate.as_raw_fd();
        let wait = move || {
            // SAFETY: this closes the child's copy, which nothing in the child uses.
            unsafe { libc::close(ours) };
            theirs.write_all(&std::process::id().to_ne_bytes())?;
            theirs.read_exact(&mut [0]).map_err(|_| io::Error::from_raw_os_error(libc::ECANCELED))
        };
        // SAFETY: `wait` only makes system calls; it takes no lock and allocates nothing.
        unsafe { command.pre_exec(wait) };
        // `spawn` returns only after the `exec`.
        let spawner = std::thread::spawn(move || command.spawn());
        let mut pid = [0; 4];
        match gate.read_exact(&mut pid) {
            Ok(()) => Ok(Self { pid: u32::from_ne_bytes(pid), gate, spawner }),
            Err(error) => Err(outcome(spawner).err().unwrap_or(error)),
        }
    }

    pub fn release(mut self) -> io::Result<Child> {
        self.gate.write_all(&[1])?;
        outcome(self.spawner)
    }
}

fn outcome(spawner: JoinHandle<io::Result<Child>>) -> io::Result<Child> {
    spawner.join().unwrap_or_else(|_| Err(ErrorKind::Other.into()))
}
