//! The kinds of work that a stream takes.

use serde::{Deserialize, Serialize};

/// What a piece of queued work is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkKind {
    Kernel,
    /// The replay of a CUDA graph. The kernels inside it cannot be seen.
    Graph,
    Copy,
    Memset,
    HostFunction,
    Wait,
    Free,
    #[default]
    #[serde(other)]
    Other,
}

impl WorkKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Graph => "graph",
            Self::Copy => "copy",
            Self::Memset => "memset",
            Self::HostFunction => "host function",
            Self::Wait => "wait",
            Self::Free => "free",
            Self::Other => "operation",
        }
    }

    /// Whether it keeps the device busy.
    pub fn is_device_time(self) -> bool {
        matches!(self, Self::Kernel | Self::Graph | Self::Copy | Self::Memset)
    }
}
