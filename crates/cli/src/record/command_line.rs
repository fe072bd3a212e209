//! Tells `record 4242` from `record python train.py`.

use std::ffi::OsString;

use clap::{Args, FromArgMatches};

use crate::by_name::Processes;
use crate::given::{self, Word};

/// The arguments read again with `-p` before their targets, if `command` starts with targets and no `--` came first.
///
/// A name counts only if a process has it and nothing but our own options follow.
pub fn with_targets<A: Args + FromArgMatches>(command: &[OsString]) -> Option<A> {
    let all: Vec<_> = std::env::args_os().skip(2).collect();
    let before = &all[..all.len().checked_sub(command.len())?];
    let (first, _) = command.split_first().filter(|_| before.last().is_none_or(|last| last != "--"))?;
    let ids = command.iter().take_while(|&word| matches!(given::parse(word.clone()), Ok(Word::Ids(_)))).count();
    let (targets, rest) = command.split_at(ids.max(1));
    let targets = targets.iter().flat_map(|target| ["-p".into(), target.clone()]);
    let parser = A::augment_args(clap::Command::new("stallscope record").no_binary_name(true));
    let parsed = parser.try_get_matches_from(before.iter().cloned().chain(targets).chain(rest.iter().cloned()));
    match parsed.and_then(|matches| A::from_arg_matches(&matches)) {
        parsed if ids > 0 => Some(parsed.unwrap_or_else(|error| error.exit())),
        parsed => {
            let is_running = |name: &str| !name.contains('/') && !Processes::default().named(name).is_empty();
            parsed.ok().filter(|_| first.to_str().is_some_and(is_running))
        }
    }
}
