//! Pausing threads, in a way that our own death cannot turn into harm.
//!
//! `PTRACE_SEIZE` and `PTRACE_INTERRUPT` send no signal, and the kernel undoes both when the tracer goes away.

use std::io;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use crate::result::checked;

/// The size of `user_regs_struct`, in words.
const REGISTER_WORDS: usize = size_of::<libc::user_regs_struct>() / 8;

/// The threads that are paused, or on their way to it.
pub struct Pause {
    threads: Vec<Seized>,
}

struct Seized {
    tid: u32,
    since: Instant,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Stopping,
    /// With the signal that the thread was about to take, or 0.
    Stopped(i32),
    Gone,
}

/// Runs `copy`, resumes whatever it paused, and returns with its result how long each thread was held.
///
/// It runs on a thread of its own, because only the tracer's exit releases a thread that never came to a stop.
pub fn pausing<T: Send>(copy: impl FnOnce(&mut Pause) -> T + Send) -> (T, Vec<(u32, Duration)>) {
    let tracer = || {
        let mut pause = Pause { threads: Vec::new() };
        (copy(&mut pause), pause.resume())
    };
    std::thread::scope(|scope| scope.spawn(tracer).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Pause {
    /// Asks a thread to stop, without waiting for it.
    pub fn request(&mut self, tid: u32) -> io::Result<()> {
        control(libc::PTRACE_SEIZE, tid, 0)?;
        self.threads.push(Seized { tid, since: Instant::now(), state: State::Stopping });
        control(libc::PTRACE_INTERRUPT, tid, 0)
    }

    /// Waits until every thread has stopped or the deadline has passed, and returns those that have stopped.
    pub fn wait(&mut self, deadline: Instant) -> Vec<u32> {
        loop {
            self.threads.iter_mut().for_each(Seized::poll);
            if self.threads.iter().all(|thread| thread.state != State::Stopping) || Instant::now() >= deadline {
                let stopped = self.threads.iter().filter(|thread| matches!(thread.state, State::Stopped(_)));
                return stopped.map(|thread| thread.tid).collect();
            }
            std::thread::sleep(Duration::from_micros(10));
        }
    }

    /// A stopped thread's `pt_regs`.
    pub fn registers(&self, tid: u32) -> io::Result<[u64; REGISTER_WORDS]> {
        let mut words = [0; REGISTER_WORDS];
        let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
        // SAFETY: the kernel writes at most `iov_len` bytes to `words`.
        checked(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, libc::NT_PRSTATUS as usize, &mut buffer) })?;
        Ok(words)
    }

    fn resume(&mut self) -> Vec<(u32, Duration)> {
        let resume = |mut thread: Seized| {
            thread.poll();
            if let State::Stopped(signal) = thread.state {
                // It fails only if the thread was killed meanwhile.
                let _ = control(libc::PTRACE_DETACH, thread.tid, signal);
            }
            (thread.tid, thread.since.elapsed())
        };
        self.threads.drain(..).map(resume).collect()
    }
}

impl Seized {
    fn poll(&mut self) {
        if self.state != State::Stopping {
            return;
        }
        // WNOWAIT leaves an intercepted signal with the thread. Collecting the stop would clear it, and the signal
        // would be lost if we were killed before handing it back.
        let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: all zeros is a valid siginfo, and `waitid` fills in the fields that are read here.
        let (result, pid, code, status) = unsafe {
            let result = libc::waitid(libc::P_PID, self.tid, info.as_mut_ptr(), flags);
            let info = info.assume_init();
            (result, info.si_pid(), info.si_code, info.si_status())
        };
        self.state = match code {
            _ if result == 0 && pid == 0 => State::Stopping,
            libc::CLD_TRAPPED | libc::CLD_STOPPED if status >> 8 == 0 => State::Stopped(status),
            libc::CLD_TRAPPED | libc::CLD_STOPPED => State::Stopped(0),
            _ => State::Gone,
        };
    }
}

fn control(request: libc::c_uint, tid: u32, data: i32) -> io::Result<()> {
    // SAFETY: seize, interrupt and detach take no pointers.
    checked(unsafe { libc::ptrace(request, tid, 0usize, data as usize) }).map(drop)
}
