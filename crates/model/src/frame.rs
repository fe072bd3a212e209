//! Frames and stacks.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Text from a target. It may hold any character, so escape it for wherever it is shown.
pub type Name = Arc<str>;

/// Frames, innermost first. Threads in the same place share one.
pub type Stack = Arc<[Frame]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FrameKind {
    Native,
    Python,
    Java,
}

/// How a frame was found, from the surest way to the least sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FoundBy {
    /// The thread's own program counter.
    Registers,
    /// An interpreter's chain of frames.
    Interpreter,
    /// DWARF call frame information.
    Cfi,
    /// The registers that the kernel saved to deliver a signal.
    SignalContext,
    /// Go's table of frame sizes.
    Pclntab,
    /// The tables that a virtual machine keeps of the code that it has compiled.
    CodeCache,
    FramePointer,
    /// A word on the stack that follows a matching call instruction: a checked guess.
    Scan,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub kind: FrameKind,
    pub function: Option<Name>,
    /// The file name of the binary, or a name in brackets such as `[vdso]`, `[jit]`, `[python]` or `[java]`.
    pub module: Name,
    pub file: Option<Name>,
    pub line: Option<u32>,
    /// The compiler merged this function into the next frame's.
    pub inlined: bool,
    pub found_by: FoundBy,
    /// The program counter as the module's ELF file numbers it, or the plain address outside any file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locals: Vec<Local>,
}

/// A Python variable, with its value written as Python would.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Local {
    pub name: Name,
    pub value: String,
}

impl Frame {
    /// A native frame that has no name yet.
    pub fn native(module: Name, offset: u64, found_by: FoundBy) -> Self {
        Self {
            kind: FrameKind::Native,
            function: None,
            module,
            file: None,
            line: None,
            inlined: false,
            found_by,
            offset: Some(offset),
            locals: Vec::new(),
        }
    }

    pub fn python(function: Name, file: Name, line: Option<u32>) -> Self {
        Self {
            kind: FrameKind::Python,
            function: Some(function),
            module: "[python]".into(),
            file: Some(file),
            line,
            inlined: false,
            found_by: FoundBy::Interpreter,
            offset: None,
            locals: Vec::new(),
        }
    }

    pub fn is_python(&self) -> bool {
        self.kind == FrameKind::Python
    }

    /// Whether an interpreter or a virtual machine runs it.
    pub fn is_managed(&self) -> bool {
        self.kind != FrameKind::Native
    }

    /// The function's name, or `module+0xoffset` where it has none.
    pub fn label(&self) -> Cow<'_, str> {
        match &self.function {
            Some(function) => Cow::Borrowed(function),
            None => Cow::Owned(format!("{}+{:#x}", self.module, self.offset.unwrap_or(0))),
        }
    }

    /// The source file without its folders.
    pub fn file_name(&self) -> Option<&str> {
        self.file.as_deref().and_then(|path| path.rsplit('/').next())
    }
}

/// Why a stack ends where it does.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum End {
    /// The last frame is the thread's entry point.
    Complete,
    Stopped(String),
}

impl From<String> for End {
    fn from(text: String) -> Self {
        if text == "complete" { Self::Complete } else { Self::Stopped(text) }
    }
}

impl From<End> for String {
    fn from(end: End) -> Self {
        match end {
            End::Complete => "complete".into(),
            End::Stopped(reason) => reason,
        }
    }
}
