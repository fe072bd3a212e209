//! Why a file is of no use as a dump.

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the dump is cut off, and its newest collectives with it; the job may have been killed while it wrote")]
    Cut,
    #[error("the dump is corrupt ({0}); copy it again")]
    Corrupt(String),
    #[error("the pickle would run code or build objects, which a Flight Recorder dump never does; nothing was run")]
    Code,
    #[error("the dump is too large ({0}); record with a smaller TORCH_FR_BUFFER_SIZE")]
    TooLarge(&'static str),
    #[error("it is neither a snapshot nor a dump of PyTorch's Flight Recorder; write a snapshot with `--save FILE`")]
    Foreign,
    #[error("the dump was written without its collectives; write it with includeCollectives")]
    NoEntries,
    #[error("a dump of version {0}, and this stallscope reads versions 1 and 2; use a newer stallscope")]
    Newer(String),
    #[error("a dump does not say whose it is, and this file's name has no rank; name it as PyTorch does: trace_3")]
    NoRank,
}

impl Error {
    pub const TOO_LONG: Self = Self::TooLarge("over 256 MiB");
}

pub const TOO_MANY_VALUES: Error = Error::TooLarge("over 16 million values");
