//! Busy Python threads that may be getting nowhere.

use facts::Rut;
use model::python::is_standard_library;
use model::{FoundBy, Frame, Scene, Thread};

use crate::runtime::{function, native_part, starts_with_any};

/// The C library's calls that only ask whether something is so.
const QUESTIONS: [&str; 16] = [
    "stat",
    "lstat",
    "fstat",
    "fstatat",
    "xstat",
    "statx",
    "access",
    "flock",
    "wait4",
    "waitpid",
    "waitid",
    "poll",
    "select",
    "sched_yield",
    "clock_nanosleep",
    "kill",
];

/// The same of the standard library.
const PYTHON_QUESTIONS: [&str; 12] = [
    "exists",
    "isfile",
    "isdir",
    "is_file",
    "is_alive",
    "is_set",
    "empty",
    "qsize",
    "done",
    "ready",
    "poll",
    "_internal_poll",
];

pub fn find(thread: &Thread) -> Option<Rut> {
    let track = thread.track.as_ref().filter(|_| thread.state == 'R')?;
    let depth = thread.frames.iter().position(Frame::is_python)?;
    let scenes = || track.looks.iter().filter_map(|look| track.scene(look));
    let share = |test: fn(&Scene) -> bool| 100 * scenes().filter(|it| test(it)).count() / track.looks.len().max(1);
    let is_in_one_place = scenes().all(|scene| python(&scene.frames).eq(python(&thread.frames)));
    match () {
        _ if is_in_one_place && track.has_returned == Some(false) => Some(Rut::OneCall(None, depth)),
        _ if share(is_in_bytecode) >= 30 || share(asks) >= 15 => Some(Rut::Asks),
        _ => (is_in_one_place && track.has_returned.is_none()).then_some(Rut::OneCall(None, depth)),
    }
}

fn python(frames: &[Frame]) -> impl Iterator<Item = (&str, Option<u32>)> {
    frames.iter().filter(|frame| frame.is_python()).map(|frame| (function(frame), frame.line))
}

/// The evaluation loop was running, or looking something up, in code whose variables are compared.
fn is_in_bytecode(scene: &Scene) -> bool {
    const LOOKUPS: [&str; 5] =
        ["PyDict_", "PyObject_GetAttr", "PyObject_GenericGetAttr", "PyObject_IsTrue", "PyType_Lookup"];
    let (callees, innermost) = (native_part(&scene.frames), scene.frames.iter().find(|frame| !frame.is_python()));
    let callee = callees.iter().rfind(|frame| !frame.inlined);
    scene.frames.get(callees.len()).is_some_and(|frame| !frame.file.as_deref().is_some_and(is_standard_library))
        && innermost.is_some_and(|frame| frame.found_by == FoundBy::Registers)
        && callee.is_none_or(|callee| starts_with_any(function(callee).trim_start_matches('_'), &LOOKUPS))
}

fn asks(scene: &Scene) -> bool {
    let is_question = |frame: &Frame| {
        let name = function(frame).trim_start_matches("__GI_").trim_start_matches('_').trim_end_matches("64");
        frame.module.starts_with("libc") && QUESTIONS.contains(&name)
    };
    let library = scene.frames.iter().filter(|frame| frame.is_python());
    let mut library = library.take_while(|frame| frame.file.as_deref().is_some_and(is_standard_library));
    native_part(&scene.frames).iter().take(3).any(is_question)
        || library.any(|it| PYTHON_QUESTIONS.contains(&function(it)))
}
