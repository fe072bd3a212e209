//! Which frames are Python's, and whose.

use facts::{Role, Sampled};
use model::profile::Location;
use model::python::is_standard_library;
use model::{Frame, Process};

use crate::runtime::function;

/// Parts of the names of CPython's functions that only pass a call on.
const GLUE: [&str; 9] = [
    "_TAIL_CALL_",
    "ectorcall",
    "_PyEval_",
    "PyObject_Call",
    "PyObject_Make",
    "FastCall",
    "cfunction_",
    "call_function",
    "do_call_core",
];

pub fn role(process: &Process, frame: &Frame) -> Option<Role> {
    let (name, file) = (function(frame), frame.file.as_deref().unwrap_or_default());
    if frame.is_python() {
        return Some(match () {
            _ if is_standard_library(file) => Role::Standard,
            _ if file.contains("-packages/") => Role::Package,
            _ => Role::Own,
        });
    }
    process.python.as_ref().filter(|python| python.module == frame.module)?;
    // A program that embeds Python has its own functions in the same file.
    let is_pythons = frame.module.contains("python") || name.trim_start_matches('_').starts_with("Py");
    if GLUE.iter().any(|part| name.contains(part)) { Some(Role::Glue) } else { is_pythons.then_some(Role::Interpreter) }
}

pub fn sampled(location: &Location) -> Option<Sampled> {
    location.module.as_deref().filter(|module| is_interpreter(module))?;
    Some(if only_passes_calls_on(&location.name) { Sampled::Glue } else { Sampled::Interpreter })
}

/// `python3.12` or `libpython3.12.so`, but not an extension such as `libtorch_python.so`.
fn is_interpreter(module: &str) -> bool {
    module.trim_start_matches("lib").starts_with("python")
}

/// Whether CPython only gets from one call to the next by this function. One without a name tells no more than that.
fn only_passes_calls_on(name: &str) -> bool {
    const PREFIXES: [&str; 24] = [
        "PyEval_Eval",
        "PyEval_Vector",
        "PyObject_Call",
        "PyObject_FastCall",
        "PyObject_MakeTpCall",
        "PyObject_Vectorcall",
        "PyVectorcall_",
        "PyFunction_Vectorcall",
        "PyRun_",
        "Py_RunMain",
        "Py_BytesMain",
        "TAIL_CALL_",
        "call_function",
        "cfunction_",
        "do_call_core",
        "function_code_fastcall",
        "method_vectorcall",
        "object_vacall",
        "pymain_",
        "pyrun_",
        "run_eval_code_obj",
        "run_mod",
        "slot_tp_call",
        "vectorcall_",
    ];
    name.contains("+0x") || PREFIXES.iter().any(|prefix| name.trim_start_matches('_').starts_with(prefix))
}
