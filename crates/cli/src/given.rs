//! Targets as they are written, the same for every command: ids, lists of them, names of processes, and files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use capture::dump::{self, Selection};
use clap::builder::{OsStringValueParser, TypedValueParser};
use report::terminal::count;

use crate::by_name::Processes;
use crate::file_kind::FileKind;
use crate::{opened, output};

const STATES: &str = "RSDTtZXIP";
const MOST_LISTED: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Live(dump::Target),
    File(PathBuf),
}

/// One argument.
#[derive(Clone, Debug, PartialEq)]
pub enum Word {
    Ids(Vec<dump::Target>),
    /// Of a process or a file.
    Name(PathBuf),
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Given {
    /// A pid, several as 1,2, or the name of a process
    #[arg(value_name = "TARGET", value_parser = parser(), required_unless_present = "pid")]
    targets: Vec<Word>,
    /// A process, given as in TARGET and never taken for a file
    #[arg(short, long, value_name = "PID", value_parser = parser())]
    pid: Vec<Word>,
}

pub fn parser() -> impl TypedValueParser<Value = Word> {
    OsStringValueParser::new().try_map(parse)
}

pub fn parse(argument: OsString) -> Result<Word, String> {
    let text = argument.to_str().unwrap_or("/").trim();
    let (list, threads) = text.split_once('/').unwrap_or((text, ""));
    // The output of pgrep or pidof may come in quotes.
    let ids: Vec<_> = list.split([',', ' ', '\n']).filter(|id| !id.is_empty()).collect();
    if text.is_empty() {
        return Err("it is empty; give a pid, several as 1,2, or the name of a process".into());
    } else if ids.is_empty() || !ids.iter().all(|id| id.bytes().all(|byte| byte.is_ascii_digit())) {
        return Ok(Word::Name(argument.into()));
    }
    let ids: Option<Vec<_>> = ids.iter().map(|id| id.parse::<i32>().ok().filter(|&id| id > 0)).collect();
    match (ids, selection(threads)) {
        (Some(ids), Some(threads)) => {
            Ok(Word::Ids(ids.into_iter().map(|id| dump::Target { id: id as u32, threads: threads.clone() }).collect()))
        }
        _ if Path::new(&argument).exists() => Ok(Word::Name(argument.into())),
        (Some(_), None) => Err(format!("after the slash come thread ids, as in {list}/7,9, or states from {STATES}")),
        (None, _) => Err("no process can have that id; `ps` lists the pids, and a process's name works too".into()),
    }
}

fn selection(list: &str) -> Option<Selection> {
    let mut selection = Selection::default();
    for item in list.split(',').map(str::trim) {
        // In lower case `t` is a state of its own.
        let states = item.chars().map(|state| if state == 't' { state } else { state.to_ascii_uppercase() });
        match item.parse() {
            Ok(tid) => selection.tids.push(tid),
            Err(_) if states.clone().all(|state| STATES.contains(state)) => selection.states.extend(states),
            Err(_) => return None,
        }
    }
    Some(selection)
}

impl Given {
    /// For a command that reads files too.
    pub fn targets(&self) -> anyhow::Result<Vec<Target>> {
        let (processes, mut found) = (Processes::default(), Vec::new());
        for (word, may_be_file) in self.words() {
            match word {
                Word::Name(path) if may_be_file && is_file(path, &processes) => found.push(Target::File(path.clone())),
                _ => found.extend(live(word, &processes, may_be_file)?.into_iter().map(Target::Live)),
            }
        }
        Ok(found)
    }

    /// For other hosts, whose names this one does not know: each is left as a file's.
    pub fn unresolved(&self) -> Vec<Target> {
        let each = |(word, _): (&Word, _)| match word {
            Word::Ids(ids) => ids.iter().cloned().map(Target::Live).collect(),
            Word::Name(name) => vec![Target::File(name.clone())],
        };
        self.words().flat_map(each).collect()
    }

    /// For a command that takes only whole, live processes.
    pub fn pids(&self) -> anyhow::Result<Vec<u32>> {
        pids(self.words().map(|(word, _)| word))
    }

    /// Each, and whether it may name a file.
    fn words(&self) -> impl Iterator<Item = (&Word, bool)> {
        self.targets.iter().map(|word| (word, true)).chain(self.pid.iter().map(|word| (word, false)))
    }
}

/// Each once, in the order given.
pub fn pids<'a>(words: impl IntoIterator<Item = &'a Word>) -> anyhow::Result<Vec<u32>> {
    let (processes, mut found, mut seen) = (Processes::default(), Vec::new(), std::collections::HashSet::new());
    for word in words {
        for target in live(word, &processes, false)? {
            if target.threads != Selection::default() {
                output::wrong_usage(&format!("this command takes whole processes; give {} alone", target.id));
            }
            found.extend(seen.insert(target.id).then_some(target.id));
        }
    }
    Ok(found)
}

/// For a command that takes one.
pub fn only<T>(mut targets: Vec<T>) -> T {
    if targets.len() != 1 {
        output::wrong_usage(&format!("this command takes one target, not {}; give one pid", targets.len()));
    }
    targets.remove(0)
}

/// A program often has the name of its processes, and so may a folder.
fn is_file(path: &Path, processes: &Processes) -> bool {
    let holds_evidence = |path: &Path| {
        let is_other = |kind| matches!(kind, FileKind::Program | FileKind::Text | FileKind::Other(_));
        path.is_file() && opened::open(path).is_ok_and(|opened| !is_other(opened.kind))
    };
    let has_no_process = || path.to_str().is_none_or(|name| processes.named(name).is_empty());
    match path.metadata() {
        Err(error) => error.kind() != std::io::ErrorKind::NotFound || path == Path::new("-"),
        Ok(found) if found.is_dir() => {
            let mut files = path.read_dir().into_iter().flatten().flatten().take(MOST_LISTED);
            files.any(|entry| holds_evidence(&entry.path())) || has_no_process()
        }
        Ok(found) => !found.is_file() || holds_evidence(path) || has_no_process(),
    }
}

fn live(word: &Word, processes: &Processes, may_be_file: bool) -> anyhow::Result<Vec<dump::Target>> {
    let whole = match word {
        Word::Ids(ids) => return Ok(ids.clone()),
        Word::Name(name) => name.to_string_lossy(),
    };
    let is_list = processes.named(&whole).is_empty() && whole.split(',').all(|part| !part.is_empty());
    let mut found = Vec::new();
    for name in if is_list { whole.split(',').collect() } else { vec![&*whole] } {
        if let Ok(Word::Ids(ids)) = parse(name.into()) {
            found.extend(ids);
            continue;
        }
        let pids = processes.named(name);
        let listed: Vec<_> = pids.iter().take(MOST_LISTED).map(u32::to_string).collect();
        let listed = listed.join(",") + if pids.len() > MOST_LISTED { ",…" } else { "" };
        match pids.len() {
            0 => bail!(absence(name, processes, may_be_file)),
            1 => output::note(&format!("{name} is pid {listed}")),
            several => output::note(&format!("{name} is {}: {listed}", count(several, "process"))),
        }
        found.extend(pids.into_iter().map(dump::Target::process));
    }
    Ok(found)
}

fn absence(name: &str, processes: &Processes, may_be_file: bool) -> anyhow::Error {
    let (what, forms) = match may_be_file {
        true => ("no process and no file", "a pid, several as 1,2, the name of a running process, or a saved file"),
        false => ("no process", "a pid, several as 1,2, or the name of a running process"),
    };
    let file = Some(Path::new(name)).filter(|path| path.is_file()).and_then(|path| opened::open(path).ok());
    match (file.filter(|file| file.kind != FileKind::Text), &processes.alike(name)[..]) {
        (Some(file), _) => anyhow!("{name} is no running process, which this command needs: {}", file.kind.refusal()),
        (_, []) => anyhow!("{what} is named {name}; give {forms}"),
        (_, alike) => anyhow!("{what} is named {name}; did you mean {}? Give {forms}", alike.join(" or ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form() {
        let live = |ids: &[u32], tids: &[u32], states: &str| {
            let threads = Selection { tids: tids.into(), states: states.into() };
            Ok(Word::Ids(ids.iter().map(|&id| dump::Target { id, threads: threads.clone() }).collect()))
        };
        assert_eq!(parse("7".into()), live(&[7], &[], ""));
        assert_eq!(parse("7/8, 9".into()), live(&[7], &[8, 9], ""));
        assert_eq!(parse("7,8/rSt".into()), live(&[7, 8], &[], "RSt"));
        assert_eq!(parse("7, 8\n9,".into()), live(&[7, 8, 9], &[], ""));
        for name in ["./7", "/tmp/core", "7z", "train.py"] {
            assert_eq!(parse(name.into()), Ok(Word::Name(name.into())));
        }
        for wrong in ["", "0", "7,0", "7/Q", "7/8x", "99999999999"] {
            assert!(parse(wrong.into()).is_err(), "{wrong}");
        }
    }
}
