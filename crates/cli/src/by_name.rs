//! Finds the processes that go by a name.

use std::cell::OnceCell;
use std::sync::mpsc;
use std::time::Duration;

use sys::proc::{self, Dir};

/// The kernel keeps this many bytes of a name.
const KEPT: usize = 15;
const INTERPRETERS: [&str; 9] = ["python", "pypy", "node", "ruby", "perl", "bash", "sh", "dash", "java"];
const MOST_HINTS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(1);

struct Running {
    pid: u32,
    user: Option<u32>,
    name: String,
    command: Vec<String>,
}

/// The machine's processes, listed once and only if a name is asked for.
#[derive(Default)]
pub struct Processes(OnceCell<Vec<Running>>);

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Running {
    fn of(pid: u32) -> Option<Self> {
        let process = Dir::of(pid).ok()?;
        let stat = process.stat().ok().filter(|stat| !stat.is_kernel_thread() && pid != std::process::id())?;
        let status = process.status().ok()?;
        // A process whose first thread has exited lives on in the others.
        (!stat.has_exited() || status.field("Threads") != Some("1")).then_some(())?;
        Some(Self { pid, user: status.user_id(), name: stat.name, command: Vec::new() })
    }

    /// The script or module that an interpreter runs.
    fn script(&self) -> Option<&str> {
        let (program, rest) = self.command.split_first()?;
        let program = file_name(program).trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
        INTERPRETERS.contains(&program).then_some(())?;
        rest.iter().take_while(|word| *word != "-c").find(|word| !word.starts_with('-')).map(String::as_str)
    }

    /// Of its program and its script.
    fn paths(&self) -> impl Iterator<Item = &str> {
        self.command.first().map(String::as_str).into_iter().chain(self.script())
    }

    fn goes_by(&self, name: &str) -> bool {
        let is_cut = self.name.len() == KEPT && self.command.is_empty() && name.starts_with(&self.name);
        self.name == name || is_cut || self.paths().any(|path| path == name || file_name(path) == name)
    }
}

/// Reading a command line waits for a lock that a stuck process may hold. Such a one is left with its name alone.
fn add_commands(mut processes: &mut [Running]) {
    while !processes.is_empty() {
        let (pids, (sender, commands)) = (processes.iter().map(|it| it.pid).collect::<Vec<_>>(), mpsc::channel());
        let command = |pid| Dir::of(pid).and_then(|process| process.strings("cmdline")).unwrap_or_default();
        let read = move || pids.into_iter().try_for_each(|pid| sender.send(command(pid)));
        let Ok(reader) = std::thread::Builder::new().spawn(read) else { return };
        let answers = std::iter::from_fn(|| commands.recv_timeout(PATIENCE).ok());
        let done = processes.iter_mut().zip(answers).map(|(process, command)| process.command = command).count();
        let Some(rest) = processes.get_mut(done + 1..) else { return drop(reader.join()) };
        processes = rest;
    }
}

impl Processes {
    fn all(&self) -> &[Running] {
        self.0.get_or_init(|| {
            let mut all: Vec<_> = proc::all_pids().unwrap_or_default().into_iter().filter_map(Running::of).collect();
            add_commands(&mut all);
            all
        })
    }

    /// By the kernel's name for them, their program's, or their script's. Unless we are root, our own come before
    /// other users'.
    pub fn named(&self, name: &str) -> Vec<u32> {
        let mut found: Vec<_> = self.all().iter().filter(|process| process.goes_by(name)).collect();
        let user = Dir::of(std::process::id()).and_then(|own| own.status()).ok().and_then(|status| status.user_id());
        if user != Some(0) && found.iter().any(|process| process.user == user) {
            found.retain(|process| process.user == user);
        }
        let mut pids: Vec<_> = found.iter().map(|process| process.pid).collect();
        pids.sort_unstable();
        pids
    }

    /// Names that hold this one.
    pub fn alike(&self, name: &str) -> Vec<&str> {
        let wanted = file_name(name).to_lowercase();
        let names = self.all().iter().flat_map(|process| process.paths().map(file_name).chain([&*process.name]));
        let mut names: Vec<_> = names.filter(|name| name.to_lowercase().contains(&wanted)).collect();
        names.sort_by_key(|name| (name.len(), *name));
        names.dedup();
        names.truncate(if wanted.is_empty() { 0 } else { MOST_HINTS });
        names
    }
}
