//! Stacks stored once each, as a tree of callers.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::awaiting::Awaiting;
use crate::frame::{Frame, Name};

const TRUNCATED: &str = "[truncated]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Native,
    Python,
    Kernel,
    /// Work on a device, such as a GPU kernel.
    Gpu,
    /// What a blocked thread waited on.
    Wait,
    /// Not code, but a remark on the stack, such as `[truncated]`.
    #[serde(other)]
    Marker,
}

/// A frame as a profile tells it from others: a native function, or a line of Python.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub kind: Kind,
    pub name: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// Only of a wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaiting: Option<Arc<Awaiting>>,
}

impl Location {
    pub fn new(kind: Kind, name: impl Into<Name>) -> Self {
        Self { kind, name: name.into(), module: None, file: None, line: None, awaiting: None }
    }

    /// The root of every stack whose outer frames are unknown.
    pub fn truncated() -> Self {
        Self::new(Kind::Marker, TRUNCATED)
    }

    pub fn is_truncated(&self) -> bool {
        self.kind == Kind::Marker && &*self.name == TRUNCATED
    }

    /// The two parts of a wait such as `[waiting: fsync /data/log]`.
    pub fn call_and_object(&self) -> (&str, Option<&str>) {
        let words = self.name.strip_prefix("[waiting: ").and_then(|rest| rest.strip_suffix(']')).unwrap_or_default();
        words.split_once(' ').map_or((words, None), |(call, object)| (call, Some(object)))
    }

    /// The name, with `(file.py:line)` after it for Python.
    pub fn label(&self) -> Cow<'_, str> {
        let file = self.file.as_deref().and_then(|path| path.rsplit('/').next());
        match (self.kind, file, self.line) {
            (Kind::Python, Some(file), Some(line)) => format!("{} ({file}:{line})", self.name).into(),
            (Kind::Python, Some(file), None) => format!("{} ({file})", self.name).into(),
            _ => Cow::Borrowed(&self.name),
        }
    }
}

impl From<&Frame> for Location {
    fn from(frame: &Frame) -> Self {
        let name = frame.function.clone().unwrap_or_else(|| frame.label().into());
        match frame.is_python() {
            true => Self { file: frame.file.clone(), line: frame.line, ..Self::new(Kind::Python, name) },
            false => Self { module: Some(frame.module.clone()), ..Self::new(Kind::Native, name) },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocationId(pub u32);

/// A stack's id is always greater than its caller's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    pub const EMPTY: Self = Self(0);
}

#[derive(Clone, Debug, Default)]
pub struct Stacks {
    locations: Vec<Location>,
    location_ids: FxHashMap<Location, LocationId>,
    /// Stack `n` is `calls[n - 1]`: its caller's stack and its own innermost frame.
    calls: Vec<(StackId, LocationId)>,
    stack_ids: FxHashMap<(StackId, LocationId), StackId>,
}

impl Stacks {
    pub fn location_id(&mut self, location: &Location) -> LocationId {
        if let Some(&id) = self.location_ids.get(location) {
            return id;
        }
        let id = LocationId(self.locations.len() as u32);
        self.locations.push(location.clone());
        self.location_ids.insert(location.clone(), id);
        id
    }

    /// The stack `caller` with one more frame inside it.
    pub fn call(&mut self, caller: StackId, callee: LocationId) -> StackId {
        *self.stack_ids.entry((caller, callee)).or_insert_with(|| {
            self.calls.push((caller, callee));
            StackId(self.calls.len() as u32)
        })
    }

    pub fn push(&mut self, caller: StackId, callee: &Location) -> StackId {
        let callee = self.location_id(callee);
        self.call(caller, callee)
    }

    /// The stack of these frames, which are innermost first. An incomplete one goes under `[truncated]`.
    pub fn of_frames(&mut self, frames: &[Frame], complete: bool) -> StackId {
        let root = if complete { StackId::EMPTY } else { self.push(StackId::EMPTY, &Location::truncated()) };
        frames.iter().rev().fold(root, |stack, frame| self.push(stack, &frame.into()))
    }

    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.0 as usize]
    }

    pub fn locations(&self) -> &[Location] {
        &self.locations
    }

    /// The caller and the innermost frame of every stack but the empty one, in order of id.
    pub fn calls(&self) -> &[(StackId, LocationId)] {
        &self.calls
    }

    /// A stack's caller and its innermost frame.
    pub fn split(&self, stack: StackId) -> Option<(StackId, LocationId)> {
        Some(self.calls[stack.0.checked_sub(1)? as usize])
    }

    /// A stack's frames, innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = LocationId> + '_ {
        std::iter::successors(self.split(stack), |&(caller, _)| self.split(caller)).map(|(_, location)| location)
    }

    /// One value for each stack, by id, each made from its caller's value and its innermost frame.
    pub fn derive<T: Copy>(&self, empty: T, mut step: impl FnMut(T, LocationId) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.calls.len() + 1);
        values.push(empty);
        for &(caller, location) in &self.calls {
            values.push(step(values[caller.0 as usize], location));
        }
        values
    }

    /// Whether each stack, by id, holds a frame that passes the test.
    pub fn holding(&self, test: impl Fn(&Location) -> bool) -> Vec<bool> {
        let passes: Vec<bool> = self.locations.iter().map(test).collect();
        self.derive(false, |outer, location| outer || passes[location.0 as usize])
    }
}
