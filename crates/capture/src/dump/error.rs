//! Why a process could not be read, and what to do about it.

use std::io::{self, ErrorKind};
use std::time::Duration;

use sys::descriptors::Shortage;
use sys::host;
use sys::proc::{Dir, is_gone, is_hidden};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no such process; check the id with `ps`, which differs inside and outside a container")]
    Missing,
    #[error("it is a kernel thread, which has no user stack; its kernel stack is in /proc/{0}/stack")]
    KernelThread(u32),
    #[error("it is a 32-bit process, and stallscope reads only 64-bit ones; use gdb or eu-stack on it")]
    Narrow,
    #[error("permission denied: {0}")]
    Denied(String),
    #[error("it has exited, and is a zombie until its parent (pid {0}) waits for it")]
    Zombie(u32),
    #[error("it exited while it was being read")]
    Exited,
    #[error("it exited during the watch; it is shown as it was last read")]
    ExitedInWatch,
    #[error("the watch was interrupted, so the answer is partial")]
    Interrupted,
    #[error("the watch was interrupted before it was read")]
    Abandoned,
    #[error("it kept replacing its program (exec) while it was being read; try again")]
    Replaced,
    #[error("it has no thread {0}; `stallscope inspect` lists its threads")]
    NoThread(u32),
    #[error("it could not be read in {0:?}; it may hold a kernel lock or wait for storage. Try a longer --timeout")]
    TimedOut(Duration),
    #[error("time ran out before all its threads were read; try a longer --timeout")]
    Unfinished,
    #[error("time ran out before the other ends of its pipes, sockets and locks were found; try a longer --timeout")]
    Unsearched,
    #[error("parts of it may be missing, because {0}")]
    Short(Shortage),
    #[error("{} no stack: {reason}", if *others == 0 { format!("thread {tid} has") } else { format!("thread {tid} and {others} more have") })]
    NoStack { tid: u32, others: usize, reason: String },
    #[error("stallscope failed on it, which is a bug; please report the message above")]
    Bug,
    #[error(transparent)]
    Other(io::Error),
}

impl Error {
    pub fn is_exit(&self) -> bool {
        matches!(self, Self::Missing | Self::Exited | Self::Zombie(_))
    }

    /// From a failure to open the process's files or memory.
    pub fn opening(pid: u32, error: io::Error) -> Self {
        match error.kind() {
            _ if is_gone(&error) && is_hidden(pid) => {
                Self::Denied("it belongs to another user, and /proc hides it (hidepid); run with sudo".into())
            }
            _ if is_gone(&error) => Self::Missing,
            ErrorKind::PermissionDenied => Self::Denied(denial(pid)),
            _ => Self::Other(error),
        }
    }
}

fn denial(pid: u32) -> String {
    let owner = Dir::of(pid).and_then(|dir| dir.status()).ok().and_then(|status| status.user_id());
    let yama = host::setting("kernel/yama/ptrace_scope");
    explain(owner, host::user_id(), host::has_capability(host::CAP_SYS_PTRACE), yama.as_deref())
}

fn explain(owner: Option<u32>, user: u32, is_capable: bool, yama: Option<&str>) -> String {
    const CURE: &str = "run with sudo, or with CAP_SYS_PTRACE (in a container, --cap-add SYS_PTRACE)";
    match (owner, yama) {
        (_, Some("3")) => "Yama forbids it to everyone until a reboot (kernel.yama.ptrace_scope is 3)".into(),
        _ if is_capable => "in spite of CAP_SYS_PTRACE; a security module or a user namespace is in the way".into(),
        (Some(owner), _) if owner != user => format!("it belongs to user {owner}; {CURE}"),
        (_, Some("1")) => format!(
            "Yama forbids it (kernel.yama.ptrace_scope is 1); start the job with `stallscope run --readable --`, or {CURE}"
        ),
        (_, Some("2")) => format!("Yama forbids it (kernel.yama.ptrace_scope is 2); {CURE}"),
        _ => format!("it is not dumpable, or has a group or a capability that we lack; {CURE}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_names_the_rule_that_applies() {
        assert!(
            explain(Some(5), 5, false, Some("1"))
                .contains("ptrace_scope is 1); start the job with `stallscope run --readable")
        );
        assert!(!explain(Some(5), 5, false, Some("2")).contains("--readable"));
        assert!(explain(Some(0), 5, false, Some("1")).contains("belongs to user 0"));
        assert!(explain(Some(5), 0, true, Some("3")).contains("reboot"));
        assert!(explain(Some(5), 5, false, None).contains("CAP_SYS_PTRACE"));
    }
}
