//! Starting a command in two steps, so that it can be watched from its first instruction.

use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};

/// A process that waits just before its `exec`. If this is dropped, it exits instead.
pub struct Held {
    pub pid: u32,
    gate: UnixStream,
    spawned: Receiver<io::Result<Child>>,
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
        let (sender, spawned) = mpsc::channel();
        // `spawn` returns only after the `exec`.
        std::thread::Builder::new().spawn(move || {
            let _ = sender.send(command.spawn());
            drop(command);
            // A child that asks for a signal at its parent's death gets it when this thread ends.
            loop {
                std::thread::park();
            }
        })?;
        let mut pid = [0; 4];
        match gate.read_exact(&mut pid) {
            Ok(()) => Ok(Self { pid: u32::from_ne_bytes(pid), gate, spawned }),
            Err(error) => Err(spawned.recv().ok().and_then(Result::err).unwrap_or(error)),
        }
    }

    pub fn release(mut self) -> io::Result<Child> {
        self.gate.write_all(&[1])?;
        self.spawned.recv().unwrap_or_else(|_| Err(ErrorKind::Other.into()))
    }
}

/// Unlike `Child::try_wait`, this does not take a pause by one of our own threads for the end.
pub fn has_ended(child: &Child) -> bool {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: all zeros is a valid siginfo, and `waitid` writes only to it.
    let (result, code) = unsafe {
        let result =
            libc::waitid(libc::P_PID, child.id(), info.as_mut_ptr(), libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
        (result, info.assume_init().si_code)
    };
    result != 0 || matches!(code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED)
}
