//! Running one command for each host: a bounded number at a time, and none past the deadline.

use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use sys::signals::asked_to_finish;

const POLL: Duration = Duration::from_millis(100);
const LARGEST_ANSWER: u64 = 256 << 20;
const LONGEST_COMPLAINT: u64 = 64 << 10;

/// How long a command that has closed its output is given to say why and to exit.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub struct Answer {
    pub output: Vec<u8>,
    /// The last lines of its stderr, or else how it ended.
    pub complaint: String,
}

#[derive(Debug)]
pub enum Silence {
    CannotRun(String, io::Error),
    TimedOut,
    /// The deadline passed while other hosts took up every place.
    NotAsked,
    Interrupted,
}

/// Calls `deliver` on this thread with each index below `count`, as the answers come.
pub fn each(
    count: usize,
    width: usize,
    deadline: Instant,
    command: impl Fn(usize) -> Command + Sync,
    mut deliver: impl FnMut(usize, Result<Answer, Silence>),
) {
    let (next, command) = (&AtomicUsize::new(0), &command);
    let (sender, answers) = mpsc::sync_channel(width);
    thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, width.min(count)) {
            scope.spawn(move || {
                let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                let mut indices = indices.take_while(|&index| index < count);
                indices.try_for_each(|index| sender.send((index, ask(command(index), deadline))).ok())
            });
        }
        answers.into_iter().for_each(|(index, answer)| deliver(index, answer));
    });
}

pub fn ask(mut command: Command, deadline: Instant) -> Result<Answer, Silence> {
    if asked_to_finish() {
        return Err(Silence::Interrupted);
    } else if Instant::now() >= deadline {
        return Err(Silence::NotAsked);
    }
    let program = command.get_program().to_string_lossy().into_owned();
    let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| Silence::CannotRun(program.clone(), error))?;
    let output = read_aside(child.stdout.take(), LARGEST_ANSWER);
    let errors = read_aside(child.stderr.take(), LONGEST_COMPLAINT);
    let answer = await_output(&output, deadline).map(|output| {
        let errors = errors.recv_timeout(LAST_WORDS).unwrap_or_default();
        let ending = ending(&mut child);
        Answer { output, complaint: last_lines(&errors).unwrap_or(format!("{program} {ending}")) }
    });
    let _ = child.kill();
    let _ = child.wait();
    answer
}

fn await_output(output: &Receiver<Vec<u8>>, deadline: Instant) -> Result<Vec<u8>, Silence> {
    loop {
        match output.recv_timeout(POLL.min(deadline.saturating_duration_since(Instant::now()))) {
            // Ctrl-C reaches the command too.
            Ok(bytes) if !(bytes.is_empty() && asked_to_finish()) => return Ok(bytes),
            _ if asked_to_finish() => return Err(Silence::Interrupted),
            Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => {}
            _ => return Err(Silence::TimedOut),
        }
    }
}

/// The thread is never joined, because a process that the command left behind can hold the pipe open for ever.
fn read_aside(pipe: Option<impl Read + Send + 'static>, limit: u64) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = pipe?.take(limit).read_to_end(&mut bytes);
        sender.send(bytes).ok()
    });
    receiver
}

fn ending(child: &mut Child) -> String {
    let start = Instant::now();
    loop {
        match child.try_wait() {
            Ok(Some(status)) => return format!("gave no snapshot ({status})"),
            Ok(None) if start.elapsed() < LAST_WORDS => thread::sleep(Duration::from_millis(2)),
            _ => return "gave no snapshot".into(),
        }
    }
}

fn last_lines(errors: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(errors);
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = lines[lines.len().saturating_sub(2)..].join("; ");
    Some(last.chars().take(300).collect()).filter(|_| !lines.is_empty())
}
