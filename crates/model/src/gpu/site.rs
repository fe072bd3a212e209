//! Where a GPU call was made.

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, Stack};
use crate::python::is_standard_library;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CallStack {
    /// Whether the frames reach the thread's entry point.
    pub complete: bool,
    pub frames: Stack,
}

/// The frames that say most, innermost first: Python's if there are any, and otherwise those outside the runtime.
pub fn telling_frames(frames: &[Frame]) -> Vec<&Frame> {
    const MODULES: [&str; 5] = ["libcuda.", "libcudart", "libOpenCL", "libc10_cuda", "libc10."];
    const FUNCTIONS: [&str; 6] = ["cuda", "__cuda", "libcudart_", "__device_stub", "cl::", "cudarc::"];
    let is_runtimes = |frame: &&Frame| {
        MODULES.iter().any(|start| frame.module.starts_with(start))
            || frame.function.as_ref().is_some_and(|name| FUNCTIONS.iter().any(|start| name.starts_with(start)))
    };
    let python: Vec<_> = frames.iter().filter(|frame| frame.is_python()).collect();
    let outside: Vec<_> = frames.iter().skip_while(is_runtimes).collect();
    [python, outside].into_iter().find(|found| !found.is_empty()).unwrap_or_else(|| frames.iter().collect())
}

/// The program's own line behind a call, as `function (file:line)`.
pub fn site(frames: &[Frame]) -> Option<String> {
    let is_installed = |file: &str| file.contains("-packages/") || file.starts_with('<') || is_standard_library(file);
    let telling = telling_frames(frames);
    let own = telling.iter().find(|frame| !frame.is_python() || !frame.file.as_deref().is_some_and(is_installed));
    own.or(telling.first()).map(|frame| place(frame))
}

/// `function (file:line)`, with the module where there is no file.
pub fn place(frame: &Frame) -> String {
    match (frame.file_name(), frame.line) {
        (Some(file), Some(line)) => format!("{} ({file}:{line})", frame.label()),
        (Some(file), None) => format!("{} ({file})", frame.label()),
        _ if frame.function.is_some() => format!("{} ({})", frame.label(), frame.module),
        _ => frame.label().into_owned(),
    }
}

/// Whether the module is our own probe.
pub fn is_probe(module: &str) -> bool {
    module.starts_with("libstallscope")
}

/// Whether the frame is the C library's, with which every stack begins.
pub fn starts_thread(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|name| name.starts_with("__libc_start") || name == "start_thread")
}
