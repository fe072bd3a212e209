//! What a runtime read from a process, in a form that only that runtime knows.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::frame::{Name, Stack};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuntimeRecord {
    pub runtime: Name,
    data: Box<RawValue>,
    /// The data names these by their place. They stand apart so that a file keeps each once.
    #[serde(skip)]
    pub stacks: Vec<Stack>,
}

impl RuntimeRecord {
    pub fn new(runtime: &str, data: &impl Serialize, stacks: Vec<Stack>) -> Option<Self> {
        Some(Self { runtime: runtime.into(), data: serde_json::value::to_raw_value(data).ok()?, stacks })
    }

    pub fn data<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.data.get())
    }
}

impl PartialEq for RuntimeRecord {
    fn eq(&self, other: &Self) -> bool {
        (&self.runtime, self.data.get(), &self.stacks) == (&other.runtime, other.data.get(), &other.stacks)
    }
}
