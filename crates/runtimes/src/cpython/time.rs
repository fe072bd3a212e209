//! What the frames of CPython and its standard library say about sampled time.

use facts::{Meaning, Purport};
use model::profile::{Kind, Location};
use model::python::{COLLECTING, is_standard_library};

/// The cycle collector, from 3.8 to 3.14. A compiler may add a suffix after a dot.
const COLLECTOR: [&str; 7] =
    ["collect", "collect_with_callback", "gc_collect", "gc_collect_main", "_PyGC_Collect", "PyGC_Collect", "_Py_RunGC"];

/// The standard library's extension modules that threads block in. Some builds have them inside the interpreter.
const EXTENSIONS: [&str; 7] = ["_asyncio", "_posixsubprocess", "_queue", "_socket", "_ssl", "fcntl", "select"];

const FUNCTIONS: [(&str, &[&str], Meaning); 24] = [
    ("/threading.py", &["join", "_shutdown"], Meaning::Call(Purport::Join)),
    ("/threading.py", &["_wait", "_enter"], Meaning::Call(Purport::Barrier)),
    ("/threading.py", &["acquire", "__enter__", "_acquire_restore"], Meaning::Call(Purport::Lock)),
    ("/logging/__init__.py", &["acquire"], Meaning::Call(Purport::Lock)),
    ("/queue.py", &["get"], Meaning::Call(Purport::Take)),
    ("/queue.py", &["put"], Meaning::Call(Purport::Put)),
    ("/queue.py", &["join"], Meaning::Call(Purport::Join)),
    ("/subprocess.py", &["wait", "communicate"], Meaning::Call(Purport::Reap)),
    ("/multiprocessing/process.py", &["join"], Meaning::Call(Purport::Reap)),
    ("/multiprocessing/synchronize.py", &["__enter__"], Meaning::Call(Purport::Lock)),
    ("/multiprocessing/synchronize.py", &["wait", "wait_for"], Meaning::Call(Purport::Signal)),
    ("/multiprocessing/queues.py", &["get"], Meaning::Call(Purport::Take)),
    ("/multiprocessing/queues.py", &["put"], Meaning::Call(Purport::Put)),
    ("/multiprocessing/queues.py", &["join"], Meaning::Call(Purport::Reap)),
    ("/multiprocessing/queues.py", &["_feed"], Meaning::Housekeeping),
    ("/multiprocessing/resource_tracker.py", &["main"], Meaning::Housekeeping),
    ("/multiprocessing/resource_sharer.py", &["_serve"], Meaning::Housekeeping),
    ("/multiprocessing/pool.py", &["get", "next", "wait", "join"], Meaning::Call(Purport::Results)),
    ("/multiprocessing/pool.py", &["_handle_workers", "_handle_tasks", "_handle_results"], Meaning::Housekeeping),
    ("/multiprocessing/pool.py", &["worker"], Meaning::Worker),
    ("/concurrent/futures/_base.py", &["result", "wait", "as_completed", "__exit__"], Meaning::Call(Purport::Results)),
    ("/concurrent/futures/thread.py", &["_worker"], Meaning::Worker),
    ("/concurrent/futures/thread.py", &["run"], Meaning::Task),
    ("/concurrent/futures/process.py", &["_process_worker"], Meaning::Worker),
];

pub fn meaning(location: &Location) -> Option<Meaning> {
    if location.kind == Kind::Marker && &*location.name == COLLECTING {
        return Some(Meaning::Call(Purport::Collector));
    } else if location.kind != Kind::Python {
        let module = location.module.as_deref()?;
        let function = location.name.split('.').next().unwrap_or_default();
        match module.split_once(".cpython-").map(|parts| parts.0) {
            Some("_multiprocessing") => return Some(Meaning::Call(Purport::Lock)),
            Some(extension) if EXTENSIONS.contains(&extension) => return Some(Meaning::Plumbing),
            _ => {}
        }
        return match module.trim_start_matches("lib").starts_with("python") {
            true if COLLECTOR.contains(&function) => Some(Meaning::Call(Purport::Collector)),
            is_interpreter => is_interpreter.then_some(Meaning::Plumbing),
        };
    }
    let file = location.file.as_deref().unwrap_or_default();
    if !is_standard_library(file) {
        // The script that an installer writes for a command only calls into its package.
        let is_launcher = file.contains("/bin/") && !file.ends_with(".py") && &*location.name == "<module>";
        return if file.contains("-packages/") {
            Some(Meaning::Package)
        } else {
            is_launcher.then_some(Meaning::Plumbing)
        };
    }
    let is_manager = file.ends_with("/concurrent/futures/process.py") && &*location.name == "run";
    let known = FUNCTIONS.iter().find(|(end, names, _)| file.ends_with(end) && names.contains(&&*location.name));
    Some(known.map_or(if is_manager { Meaning::Housekeeping } else { Meaning::Plumbing }, |known| known.2))
}
