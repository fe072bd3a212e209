//! Phrases that the dump and the verdict share.

use model::python::{Owner, PythonWait};
use model::{Blocker, Frame, Holder, Via};

/// Names longer than this lose their parameters and template arguments.
const LONG_NAME: usize = 72;
const MOST_RANGES: usize = 8;

/// `0,1,3`, `4-9,12`; cut short when there are many.
pub fn ranges(numbers: impl IntoIterator<Item: Into<u64>>) -> String {
    let mut numbers: Vec<u64> = numbers.into_iter().map(Into::into).collect();
    numbers.sort_unstable();
    numbers.dedup();
    let run = |run: &[u64]| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u64::to_string).collect::<Vec<_>>().join(","),
    };
    let mut runs: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).take(MOST_RANGES + 1).map(run).collect();
    if runs.len() > MOST_RANGES {
        runs[MOST_RANGES] = "…".into();
    }
    runs.join(",")
}

/// `rank 2`, `ranks 0,1,3`.
pub fn numbered(noun: &str, numbers: impl IntoIterator<Item = u32>) -> String {
    let list = ranges(numbers);
    format!("{noun}{} {list}", if list.contains([',', '-']) { "s" } else { "" })
}

/// The first few distinct items.
pub fn some_of(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut distinct = Vec::new();
    for item in items {
        if distinct.len() <= most && !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    if distinct.len() > most {
        distinct[most] = "…".into();
    }
    distinct.join(", ")
}

pub fn state(letter: char) -> &'static str {
    match letter {
        'R' => "running",
        'S' | 'I' => "sleeping",
        'D' => "in uninterruptible sleep",
        'T' => "stopped",
        't' => "stopped by a tracer",
        'Z' | 'X' => "exited",
        _ => "in an unknown state",
    }
}

/// `train.py:68`, or nothing.
pub fn position(frame: &Frame) -> Option<String> {
    let file = frame.file_name()?;
    Some(frame.line.map_or_else(|| file.into(), |line| format!("{file}:{line}")))
}

/// `train (train.py:68)`.
pub fn place(frame: &Frame) -> String {
    position(frame).map_or_else(|| short_name(frame), |position| format!("{} ({position})", short_name(frame)))
}

pub fn short_name(frame: &Frame) -> String {
    let name = frame.label();
    if name.len() <= LONG_NAME {
        return name.into();
    }
    let (mut short, mut depth) = (String::new(), 0usize);
    let name = name.replace("(anonymous namespace)::", "");
    for character in name.chars() {
        let is_operator = short.ends_with("operator") || short.ends_with("operator<") || short.ends_with('-');
        match character {
            // Rust's `<Type as Trait>::method` has its meaning inside the brackets.
            '<' | '(' if depth > 0 || !(is_operator || short.is_empty()) => {
                short.extend((depth == 0).then_some([character, '…']).into_iter().flatten());
                depth += 1;
            }
            '>' | ')' if depth > 0 => {
                depth -= 1;
                short.extend((depth == 0).then_some(character));
            }
            _ => short.extend((depth == 0).then_some(character)),
        }
    }
    short
}

/// `mutex cache_lock, held by thread 7`, for the kinds of wait that a system call's name does not explain.
pub fn lock(blocker: &Blocker) -> Option<String> {
    let kind = match (blocker.via, blocker.holders.first()) {
        (Via::Join, Some(Holder::Thread(tid))) => return Some(format!("thread {tid} to end")),
        (Via::Mutex, _) => "mutex",
        (Via::RwLock, _) => "rwlock",
        (Via::FileLock, _) => "a lock on",
        _ => return None,
    };
    let holder = match blocker.holders.first() {
        Some(Holder::Thread(tid)) => format!("held by thread {tid}"),
        Some(Holder::Process(pid)) => format!("held by pid {pid}"),
        Some(Holder::Exited(tid)) => format!("held by thread {tid}, which is gone"),
        Some(Holder::Outside) | None => "whose holder cannot be known".into(),
    };
    Some(format!("{kind} {}, {holder}", blocker.name.as_deref().unwrap_or("?")))
}

/// `RLock state_lock, held by thread 7`.
pub fn python_wait(wait: &PythonWait) -> String {
    let name = wait.name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    let owner = match wait.owner {
        Some(Owner::Thread(tid)) => format!(", up to thread {tid}"),
        Some(Owner::Process(pid)) => format!(", up to pid {pid}"),
        Some(Owner::Exited) => ", held by a thread that is gone".into(),
        None => String::new(),
    };
    format!("{}{name}{owner}{}", wait.on.label(), if wait.inferred { " (inferred)" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_fold_into_ranges() {
        assert_eq!(numbered("rank", [3, 0, 1]), "ranks 0,1,3");
        assert_eq!(numbered("rank", [2, 2]), "rank 2");
        assert_eq!(ranges((4..10u32).chain([12])), "4-9,12");
        assert!(ranges((0..100u32).map(|number| number * 2)).ends_with("14,…"));
    }

    #[test]
    fn long_names_keep_their_path() {
        let short = |name: &str| short_name(&Frame::python(name.into(), "".into(), None));
        let padding = "x".repeat(LONG_NAME);
        assert_eq!(
            short(&format!("a::B<c<{padding}>>::operator()(int (*)(int)) const")),
            "a::B<…>::operator()(…) const"
        );
        assert_eq!(short(&format!("<a::B<{padding}> as c::D>::run")), "<a::B<…> as c::D>::run");
    }
}
