//! Why a probe cannot be read.

use std::io;

use probe::shared::requests::MAX_REQUESTS;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no process {0}")]
    Gone(u32),
    #[error("process {0} belongs to another user, or is not dumpable; run as the job's user or as root")]
    Denied(u32),
    #[error(
        "process {0} does not have the GPU probe, which must be loaded at its start: run it as \
         `stallscope run -- COMMAND`, or put `export LD_PRELOAD=$(stallscope run --print-library)` in the job script"
    )]
    NotLoaded(u32),
    #[error("process {0} has the probe, but has made no GPU call that it follows")]
    Unused(u32),
    #[error("the probe's data has version {0}, which this stallscope cannot read; use the one that started the job")]
    Version(u64),
    #[error(
        "process {0} already has {MAX_REQUESTS} requests, which is the most; `stallscope gpu status {0}` lists them"
    )]
    Busy(u32),
    #[error("it is not the snapshot of a failed allocation, or is cut short")]
    NotASnapshot,
    #[error("cannot read process {0}: {1}")]
    Io(u32, io::Error),
}

impl Error {
    pub(super) fn of(pid: u32, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::Denied(pid),
            _ if sys::proc::is_gone(&error) => Self::Gone(pid),
            _ => Self::Io(pid, error),
        }
    }
}
