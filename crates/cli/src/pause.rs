//! `--pause`.

use capture::dump::Pause;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    /// Leave a stack incomplete instead
    Never,
    /// One thread at a time, and only if nothing else completes its stack
    #[default]
    IfNeeded,
    /// All at once, for one consistent instant
    All,
}

impl From<When> for Pause {
    fn from(when: When) -> Self {
        match when {
            When::Never => Self::Never,
            When::IfNeeded => Self::IfNeeded,
            When::All => Self::All,
        }
    }
}

impl From<Pause> for When {
    fn from(pause: Pause) -> Self {
        match pause {
            Pause::Never => Self::Never,
            Pause::IfNeeded => Self::IfNeeded,
            Pause::All => Self::All,
        }
    }
}
