//! What a runtime is.

use std::sync::Arc;

use facts::{ByStack, Facts, Id, Role, Sampled};
use model::profile::Location;
use model::{Frame, Process, RuntimeRecord, Thread};
use serde::Deserialize;

pub use crate::target::{GeneratedCode, Space, Target};

pub trait Runtime {
    /// Adds to the threads at every look, so it has to be quick.
    fn look(&self, _target: &Target, _process: &mut Process) {}

    /// Reads the runtime's own state, at the first look and at the last.
    fn read(&self, _target: &Target, _process: &mut Process) -> Option<RuntimeRecord> {
        None
    }

    /// Asked when a walk first meets code that is in no binary.
    fn generated_code(&self, _space: &dyn Space) -> Option<Arc<dyn GeneratedCode>> {
        None
    }

    fn explain(&self, facts: &mut Facts);

    /// For the frames that are the runtime's.
    fn role(&self, _process: &Process, _frame: &Frame) -> Option<Role> {
        None
    }

    /// For the frames of a wall profile that are the runtime's.
    fn meaning(&self, _location: &Location) -> Option<facts::Meaning> {
        None
    }

    fn sampled(&self, _location: &Location) -> Option<Sampled> {
        None
    }
}

/// What a runtime read last; and what it read at the start, if there was a watch.
pub fn records<'a, T: Deserialize<'a>>(process: &'a Process, runtime: &str) -> Option<(T, Option<T>)> {
    let mut own = process.records.iter().filter(|record| *record.runtime == *runtime);
    Some((own.next_back()?.data().ok()?, own.next().and_then(|first| first.data().ok())))
}

/// A name as a record can lend it out again: JSON must not have to escape it.
pub fn plain(name: Option<String>) -> Option<String> {
    name.filter(|name| !name.contains(|it: char| it < ' ' || it == '"' || it == '\\'))
}

pub fn actor_of(facts: &Facts, family: usize, tid: u32) -> Option<Id> {
    let (ids, threads) = (&facts.families[family].threads, &facts.snapshot.processes[family].threads);
    // Threads are in order of tid, apart from the first.
    let found = threads.binary_search_by_key(&(true, tid), |it| (it.tid != threads[0].tid, it.tid)).ok();
    found.or_else(|| threads.iter().position(|thread| thread.tid == tid)).map(|at| ids.start + at)
}

pub fn has_run(thread: &Thread) -> bool {
    thread.track.as_ref().is_none_or(|track| track.has_run())
}

/// The frame's function, or nothing.
pub fn function(frame: &Frame) -> &str {
    frame.function.as_deref().unwrap_or_default()
}

pub fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

/// Whether this is `name` in a Python file whose path ends with `file`.
pub fn is_function(frame: &Frame, file: &str, name: &str) -> bool {
    function(frame) == name && frame.file.as_ref().is_some_and(|path| path.ends_with(file))
}

/// The frames inside the innermost Python frame.
pub fn native_part(frames: &[Frame]) -> &[Frame] {
    &frames[..frames.iter().position(Frame::is_python).unwrap_or(frames.len())]
}

/// Gives `add` each process that has a record, with the last and the first. Of one whose record is missing, as in an old
/// snapshot, or is not understood, says that `what` is not read, if a thread is in one of the functions.
pub fn explain_each<'a, T: Deserialize<'a>>(
    facts: &mut Facts<'a>,
    runtime: &str,
    (functions, what): (&[&str], &'static str),
    add: impl Fn(&mut Facts<'a>, usize, &T, Option<&T>),
) {
    let mut known = ByStack::default();
    let is_in = |frames: &[Frame]| frames.iter().any(|frame| functions.contains(&function(frame)));
    for (family, process) in facts.snapshot.processes.iter().enumerate() {
        if let Some((last, first)) = records(process, runtime) {
            add(facts, family, &last, first.as_ref());
            continue;
        }
        let stack = |id: Id| facts.actors[id].frames;
        let inside = facts.families[family].threads.clone().find(|&id| *known.get(stack(id), || is_in(stack(id))));
        facts.unread.extend(inside.map(|id| (id, what)));
    }
}

#[cfg(test)]
mod tests {
    use model::Snapshot;

    use super::*;

    #[test]
    fn a_record_that_is_not_understood_is_not_read() {
        let unread = |record: Option<RuntimeRecord>| {
            let frames = [Frame::python("schedule".into(), "".into(), None)].into();
            let threads = vec![Thread { frames, ..Thread::default() }];
            let process = Process { threads, records: Vec::from_iter(record), ..Process::default() };
            let snapshot = Snapshot { processes: vec![process], ..Snapshot::default() };
            let mut facts = Facts::bare(&snapshot, facts::Lexicon::BLANK);
            explain_each::<u32>(&mut facts, "test", (&["schedule"], "fibres"), |_, _, _, _| {});
            facts.unread.len()
        };
        let records =
            [RuntimeRecord::new("test", &1, Vec::new()), RuntimeRecord::new("test", &"one", Vec::new()), None];
        assert_eq!(records.map(unread), [0, 1, 1]);
    }
}
