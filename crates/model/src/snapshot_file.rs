//! The saved snapshot: gzip over lines of JSON, in which each distinct stack is written once.

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::python::Task;
use crate::{Failure, Frame, Process, Snapshot, Stack, Thread};

pub const VERSION: u32 = 1;

/// The first bytes of every snapshot, which are gzip's.
pub const MAGIC: [u8; 2] = [0x1f, 0x8b];

const FORMAT: &str = "stallscope-snapshot";
const LONGEST_HEADER: u64 = 4096;
const LONGEST_LINE: u64 = 32 << 20;
const LARGEST: u64 = 1 << 30;
const MOST_RECORDS: usize = 2_000_000;
/// Over all threads and tasks. A short file can name a long stack many times.
const MOST_FRAMES: usize = 50_000_000;

/// The most bytes of stacks' text that a reader keeps to recognise them by.
const MOST_REMEMBERED: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a snapshot; write one with `stallscope dump --save` or `stallscope why --save`")]
    Foreign,
    #[error("a snapshot of version {0}, and this stallscope reads up to version {VERSION}; use a newer stallscope")]
    Newer(u32),
    #[error("the snapshot is cut off before its first process; copy or save it again")]
    Cut,
    #[error("the snapshot is corrupt ({0}); copy or save it again")]
    Corrupt(String),
    #[error("the snapshot is too large ({0}); save the job in several files")]
    TooLarge(&'static str),
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
}

/// One line. Threads and tasks belong to the process before them, and name their stack by its place in the file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Record {
    Failure(Failure),
    Stack(Stack),
    Process(Box<Process>),
    Thread(usize, Box<Thread>),
    Task(usize, Task),
}

pub fn write(snapshot: &Snapshot, out: impl Write) -> io::Result<()> {
    let out = BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::new(3)));
    let mut writer = Writer { out, by_address: FxHashMap::default(), by_frames: FxHashMap::default() };
    writer.line(&Header { format: FORMAT.into(), version: VERSION })?;
    snapshot.failures.iter().try_for_each(|failure| writer.line(&Record::Failure(failure.clone())))?;
    snapshot.processes.iter().try_for_each(|process| writer.process(process.clone()))?;
    writer.out.into_inner()?.finish()?.flush()
}

struct Writer<W> {
    out: W,
    /// Spares hashing the frames of a stack that many threads share. The snapshot keeps the addresses alive.
    by_address: FxHashMap<*const Frame, usize>,
    by_frames: FxHashMap<Stack, usize>,
}

impl<W: Write> Writer<W> {
    fn line(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.out, value)?;
        self.out.write_all(b"\n")
    }

    fn process(&mut self, mut process: Process) -> io::Result<()> {
        let threads = std::mem::take(&mut process.threads);
        let tasks = process.python.as_mut().map(|python| std::mem::take(&mut python.tasks));
        self.line(&Record::Process(process.into()))?;
        for mut thread in threads {
            let stack = self.stack(std::mem::take(&mut thread.frames))?;
            self.line(&Record::Thread(stack, thread.into()))?;
        }
        for mut task in tasks.unwrap_or_default() {
            let stack = self.stack(std::mem::take(&mut task.frames))?;
            self.line(&Record::Task(stack, task))?;
        }
        Ok(())
    }

    fn stack(&mut self, stack: Stack) -> io::Result<usize> {
        if let Some(&index) = self.by_address.get(&stack.as_ptr()) {
            return Ok(index);
        }
        let next = self.by_frames.len();
        let index = *self.by_frames.entry(stack.clone()).or_insert(next);
        self.by_address.insert(stack.as_ptr(), index);
        if index == next {
            self.line(&Record::Stack(stack))?;
        }
        Ok(index)
    }
}

/// Reads snapshots. Stacks that repeat from file to file, as those of a job's ranks do, are parsed and kept once.
#[derive(Default)]
pub struct Reader {
    stacks: FxHashMap<Box<[u8]>, Stack>,
    remembered: usize,
}

impl Reader {
    /// A snapshot that is cut off gives its whole processes, and a failure that says so.
    pub fn read(&mut self, input: impl BufRead) -> Result<Snapshot, Error> {
        let mut input = BufReader::with_capacity(1 << 16, GzDecoder::new(input)).take(LARGEST);
        let mut line = Vec::new();
        let mut next = |line: &mut Vec<u8>, limit| {
            line.clear();
            input.by_ref().take(limit).read_until(b'\n', line).map(|_| input.limit())
        };
        match next(&mut line, LONGEST_HEADER) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(Error::Cut),
            _ => check_header(&line)?,
        }

        let (mut snapshot, mut stacks, mut frames) = (Snapshot::default(), Vec::new(), 0);
        for number in 2..MOST_RECORDS {
            match next(&mut line, LONGEST_LINE) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return whole_part(snapshot),
                Err(error) => return Err(Error::Corrupt(error.to_string())),
                Ok(0) => return Err(Error::TooLarge("over 1 GiB unpacked")),
                Ok(_) if line.is_empty() => return Ok(snapshot),
                Ok(_) if line.len() as u64 == LONGEST_LINE => return Err(Error::TooLarge("a line of over 32 MiB")),
                Ok(_) => {}
            }
            let added = self.add(&line, &mut snapshot, &mut stacks);
            frames += added.map_err(|problem| Error::Corrupt(format!("line {number}: {problem}")))?;
            if frames > MOST_FRAMES {
                return Err(Error::TooLarge("over 50 million frames"));
            }
        }
        Err(Error::TooLarge("over 2 million lines"))
    }

    /// Returns how many frames the line's thread or task has.
    fn add(&mut self, line: &[u8], snapshot: &mut Snapshot, stacks: &mut Vec<Stack>) -> Result<usize, String> {
        if line.starts_with(b"{\"stack\"")
            && let Some(known) = self.stacks.get(line)
        {
            stacks.push(known.clone());
            return Ok(0);
        }
        let mut depth = 0;
        let mut stack =
            |index: usize| stacks.get(index).map(Arc::clone).inspect(|it| depth = it.len()).ok_or("no such stack");
        let process = snapshot.processes.last_mut().ok_or("no process before it");
        match serde_json::from_slice(line).map_err(|error| format!("bad JSON in column {}", error.column()))? {
            Record::Failure(failure) => snapshot.failures.push(failure),
            Record::Process(process) => snapshot.processes.push(*process),
            Record::Thread(index, thread) => process?.threads.push(Thread { frames: stack(index)?, ..*thread }),
            Record::Task(index, task) => {
                let python = process?.python.as_mut().ok_or("a task outside Python")?;
                python.tasks.push(Task { frames: stack(index)?, ..task });
            }
            Record::Stack(frames) => {
                if self.remembered < MOST_REMEMBERED {
                    self.remembered += line.len();
                    self.stacks.insert(line.into(), frames.clone());
                }
                stacks.push(frames);
            }
        }
        Ok(depth)
    }
}

fn check_header(line: &[u8]) -> Result<(), Error> {
    let header = serde_json::from_slice::<Header>(line).ok().filter(|header| header.format == FORMAT);
    match header.ok_or(Error::Foreign)?.version {
        version if version > VERSION => Err(Error::Newer(version)),
        _ => Ok(()),
    }
}

/// Drops the last process, which may lack threads.
fn whole_part(mut snapshot: Snapshot) -> Result<Snapshot, Error> {
    let last = snapshot.processes.pop().filter(|_| !snapshot.processes.is_empty()).ok_or(Error::Cut)?;
    let reason = "the snapshot is cut off at this process, and any after it are missing".into();
    snapshot.failures.push(Failure { host: last.host, pid: Some(last.pid), reason });
    Ok(snapshot)
}

#[cfg(test)]
mod tests;
