//! What a language's runtime knows of its threads, and of those that it schedules itself.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::frame::{End, Frame, Name, Stack};

/// A thread that the kernel does not know, such as a goroutine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    /// What its runtime calls one.
    pub kind: Name,
    pub id: u64,
    /// In its runtime's words.
    pub state: Name,
    /// It has waited at least this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_ms: Option<u64>,
    /// The object, and its holder where one was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<Name>,
    /// The thread that it is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_by: Option<Arc<Frame>>,
    /// Its runtime started it for its own ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_runtimes: bool,
    pub end: End,
    pub frames: Stack,
}

/// A thread as a virtual machine has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ManagedThread {
    pub name: String,
    /// The object, and its holder where one was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
}
