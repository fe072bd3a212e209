//! The function that a thread was started to run, as opposed to those by which its runtime starts every thread.

use model::Name;
use model::profile::{Kind, Location};

/// Goroutines move between threads, so no function but this is a Go thread's own.
const GO_THREAD: &str = "runtime.mstart";

pub fn is_libc(module: &str) -> bool {
    ["libc.so", "libc-", "libpthread", "ld-musl", "ld-linux"].iter().any(|prefix| module.starts_with(prefix))
}

pub fn is_python(module: &str) -> bool {
    module.trim_start_matches("lib").starts_with("python")
}

/// Whether the function is the C library's or Go's start of a thread.
pub fn is_root(function: &str) -> bool {
    let roots = ["start", "start_thread", "clone", "clone3", "libc_start_main", "libc_start_call_main"];
    roots.contains(&function.trim_start_matches('_')) && function != "start"
        || ["runtime.goexit", GO_THREAD, "libc_start_main_stage2"].contains(&function)
}

/// Whether the function only passes a thread on to its real work.
fn is_launcher(location: &Location) -> bool {
    const PREFIXES: [&str; 9] =
        ["std::", "core::", "alloc::", "<std::", "<core::", "<alloc::", "boost::", "__rust_", "__gnu_cxx::"];
    const NAMES: [&str; 6] =
        ["start", "execute_native_thread_routine", "thread_proxy", "g_thread_proxy", "operator()", "_M_run"];
    let in_runtime = |module: &str| module.starts_with("libstdc++") || module.starts_with("libc++");
    let name = location.name.trim_start_matches("void ");
    is_root(name)
        || NAMES.contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || location.module.as_deref().is_some_and(in_runtime)
}

/// From a complete stack, outermost first. Nothing if the thread had not got that far.
pub fn of(stack: &[&Location]) -> Option<Name> {
    if stack.first()?.name.starts_with("runtime.") {
        return Some(GO_THREAD.into());
    }
    let is_in = |location: &Location, test: fn(&str) -> bool| location.module.as_deref().is_some_and(test);
    let is_start = |index: usize| index < 2 && is_in(stack[index], is_libc) || is_launcher(stack[index]);
    let first = stack[(0..stack.len()).find(|&index| !is_start(index))?];
    if !is_in(first, is_python) || first.name.as_ref() == "main" {
        return (first.kind == Kind::Native).then(|| first.name.clone());
    }
    let is_threading = |frame: &Location| frame.file.as_deref().is_some_and(|file| file.ends_with("/threading.py"));
    let python = stack.iter().take_while(|frame| frame.kind != Kind::Marker).filter(|frame| frame.kind == Kind::Python);
    let mut python = python.skip_while(|frame| is_threading(frame) && frame.name.contains("_bootstrap"));
    let first = python.next()?;
    match (is_threading(first), &*first.name) {
        (false, _) => Some(first.name.clone()),
        (true, "run" | "Thread.run") => python.next().map(|target| target.name.clone()),
        (true, "Timer.run") => Some(first.name.clone()),
        (true, _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(frames: &str) -> Option<String> {
        let location = |frame: &str| match frame.split_once('@').unwrap() {
            (name, file) if file.ends_with(".py") => {
                Location { file: Some(file.into()), ..Location::new(Kind::Python, name) }
            }
            (name, module) => Location { module: Some(module.into()), ..Location::new(Kind::Native, name) },
        };
        let locations: Vec<_> = frames.split(' ').map(location).collect();
        of(&locations.iter().collect::<Vec<_>>()).map(|name| name.to_string())
    }

    #[test]
    fn each_runtime_s_launchers_are_passed_over() {
        let python =
            "clone3@libc.so.6 a@libc.so.6 b@python3.11 _bootstrap@/threading.py _bootstrap_inner@/threading.py";
        for (frames, expected) in [
            ("libc.so.6+0x1@libc.so.6 libc.so.6+0x2@libc.so.6 work@a read@libc.so.6".into(), Some("work")),
            ("clone3@libc.so.6 start_thread@libc.so.6".into(), None),
            ("__clone@a start_thread@a x@libstdc++.so.6 std::__invoke@a Pool::work@a".into(), Some("Pool::work")),
            ("runtime.goexit@a main.serve@a".into(), Some(GO_THREAD)),
            (format!("{python} run@/threading.py c@python3.11 load@/data.py read@/io.py"), Some("load")),
            (format!("{python} set@/threading.py"), None),
        ] {
            assert_eq!(entry(&frames).as_deref(), expected, "{frames}");
        }
    }
}
