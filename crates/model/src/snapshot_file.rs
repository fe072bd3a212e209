//! The saved snapshot: gzip over lines of JSON, in which each distinct frame and stack is written once.

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::python::Task;
use crate::{Failure, Frame, Name, Process, Routine, RuntimeRecord, Snapshot, Stack, Thread, Track};

pub const VERSION: u32 = 2;

/// The first bytes of every snapshot, which are gzip's.
pub const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The first bytes of what that holds.
pub const START: &[u8] = b"{\"format\":\"stallscope-snapshot\"";

const FORMAT: &str = "stallscope-snapshot";
const LONGEST_HEADER: u64 = 4096;
const LONGEST_LINE: u64 = 32 << 20;
const LARGEST: u64 = 1 << 30;
const MOST_RECORDS: usize = 2_000_000;
/// Over all threads and tasks. A short file can name a long stack many times.
const MOST_FRAMES: usize = 50_000_000;
const MOST_DISTINCT_FRAMES: usize = 10_000_000;

/// The most bytes of frames and stacks that a reader keeps to recognise them by.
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

/// One line. Frames and stacks are named by their place in the file. The rest belongs to the process before it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Record {
    Failure(Failure),
    /// How version 1 wrote a stack.
    Stack(Stack),
    Frame(Frame),
    /// A stack.
    Frames(Vec<usize>),
    Process(Box<Process>),
    Thread(usize, Box<Thread>),
    /// Of the thread before it, with the stack of each scene.
    Track(Vec<usize>, Box<Track>),
    Task(usize, Task),
    /// With its stack, and the frame that created it.
    Routine(usize, Option<usize>, Routine),
    Runtime(Vec<usize>, RuntimeRecord),
}

pub fn write(snapshot: &Snapshot, out: impl Write) -> io::Result<()> {
    let out = BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::new(3)));
    let mut writer =
        Writer { out, frames: FxHashMap::default(), by_address: FxHashMap::default(), by_frames: FxHashMap::default() };
    writer.line(&Header { format: FORMAT.into(), version: VERSION })?;
    snapshot.failures.iter().try_for_each(|failure| writer.line(&Record::Failure(failure.clone())))?;
    snapshot.processes.iter().try_for_each(|process| writer.process(process.clone()))?;
    writer.out.into_inner()?.finish()?.flush()
}

struct Writer<W> {
    out: W,
    frames: FxHashMap<Frame, usize>,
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
        let (records, routines) = (std::mem::take(&mut process.records), std::mem::take(&mut process.routines));
        self.line(&Record::Process(process.into()))?;
        for record in records {
            let stacks = self.stacks(&record.stacks)?;
            self.line(&Record::Runtime(stacks, record))?;
        }
        for mut thread in threads {
            let stack = self.stack(std::mem::take(&mut thread.frames))?;
            let track = thread.track.take();
            self.line(&Record::Thread(stack, thread.into()))?;
            if let Some(track) = track {
                let stacks = self.stacks(track.scenes.iter().map(|scene| &scene.frames))?;
                self.line(&Record::Track(stacks, track))?;
            }
        }
        for mut task in tasks.unwrap_or_default() {
            let stack = self.stack(std::mem::take(&mut task.frames))?;
            self.line(&Record::Task(stack, task))?;
        }
        for mut routine in routines {
            let stack = self.stack(std::mem::take(&mut routine.frames))?;
            let creator = routine.created_by.take().map(|frame| self.frame(&frame)).transpose()?;
            self.line(&Record::Routine(stack, creator, routine))?;
        }
        Ok(())
    }

    fn stacks<'a>(&mut self, stacks: impl IntoIterator<Item = &'a Stack>) -> io::Result<Vec<usize>> {
        stacks.into_iter().map(|stack| self.stack(stack.clone())).collect()
    }

    fn frame(&mut self, frame: &Frame) -> io::Result<usize> {
        if let Some(&index) = self.frames.get(frame) {
            return Ok(index);
        }
        self.line(&Record::Frame(frame.clone()))?;
        self.frames.insert(frame.clone(), self.frames.len());
        Ok(self.frames.len() - 1)
    }

    fn stack(&mut self, stack: Stack) -> io::Result<usize> {
        if let Some(&index) = self.by_address.get(&stack.as_ptr()) {
            return Ok(index);
        }
        let next = self.by_frames.len();
        let index = *self.by_frames.entry(stack.clone()).or_insert(next);
        self.by_address.insert(stack.as_ptr(), index);
        if index == next {
            let frames = stack.iter().map(|frame| self.frame(frame)).collect::<io::Result<_>>()?;
            self.line(&Record::Frames(frames))?;
        }
        Ok(index)
    }
}

/// Reads snapshots. Frames and stacks that repeat from file to file, as those of a job's ranks do, are kept once.
#[derive(Default)]
pub struct Reader {
    /// By the line's text: a stack of version 1, or a frame as a stack of one.
    parsed: FxHashMap<Box<[u8]>, Stack>,
    /// By the addresses of frames in `parsed`.
    joined: FxHashMap<Box<[usize]>, Stack>,
    /// Of system calls and the kernel's functions.
    names: FxHashSet<Name>,
    remembered: usize,
}

/// One file so far.
#[derive(Default)]
struct Contents {
    snapshot: Snapshot,
    frames: Vec<Stack>,
    stacks: Vec<Stack>,
    creators: FxHashMap<usize, Arc<Frame>>,
    /// Over all threads and tasks, and over the stacks that were put together.
    frames_named: usize,
    frames_copied: usize,
    /// The lines, but for tracks, of which a thread has one.
    records: usize,
}

impl Reader {
    /// A snapshot that is cut off gives its whole processes, and a failure that says so.
    pub fn read(&mut self, input: impl BufRead) -> Result<Snapshot, Error> {
        self.read_lines(BufReader::with_capacity(1 << 16, GzDecoder::new(input)), &mut Vec::new())
    }

    /// Those of a file that may have been joined with `cat`, or unpacked with `gunzip`.
    pub fn read_all(&mut self, mut input: impl BufRead) -> Result<Vec<Snapshot>, Error> {
        let (mut snapshots, mut header) = (Vec::new(), Vec::new());
        loop {
            snapshots.push(match input.fill_buf().map_err(|error| Error::Corrupt(error.to_string()))? {
                [] if header.is_empty() => return Ok(snapshots),
                [first, ..] if *first == MAGIC[0] => self.read(&mut input)?,
                _ => self.read_lines(&mut input, &mut header)?,
            });
        }
    }

    /// `line` holds this snapshot's header if that has been read already, and afterwards the next one's.
    fn read_lines(&mut self, input: impl BufRead, line: &mut Vec<u8>) -> Result<Snapshot, Error> {
        let mut input = input.take(LARGEST);
        let mut next = |line: &mut Vec<u8>, limit| {
            line.clear();
            input.by_ref().take(limit).read_until(b'\n', line).map(|_| input.limit())
        };
        match line.is_empty().then(|| next(line, LONGEST_HEADER)) {
            Some(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => return Err(Error::Cut),
            _ => check_header(line)?,
        }

        let mut file = Contents::default();
        for number in 2usize.. {
            match next(line, LONGEST_LINE) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return whole_part(file.snapshot),
                Err(error) => return Err(Error::Corrupt(error.to_string())),
                Ok(0) => return Err(Error::TooLarge("over 1 GiB unpacked")),
                Ok(_) if line.is_empty() || line.starts_with(START) => break,
                Ok(_) if line.len() as u64 == LONGEST_LINE => return Err(Error::TooLarge("a line of over 32 MiB")),
                Ok(_) if line.trim_ascii().is_empty() => continue,
                Ok(_) => {}
            }
            match self.add(line, &mut file) {
                Err(_) if !line.ends_with(b"\n") => {
                    line.clear();
                    return whole_part(file.snapshot);
                }
                added => added.map_err(|problem| Error::Corrupt(format!("line {number}: {problem}")))?,
            }
            if file.frames_named > MOST_FRAMES {
                return Err(Error::TooLarge("over 50 million frames"));
            } else if file.frames_copied > MOST_DISTINCT_FRAMES {
                return Err(Error::TooLarge("over 10 million frames in distinct stacks"));
            } else if file.records >= MOST_RECORDS {
                return Err(Error::TooLarge("over 2 million lines"));
            }
        }
        Ok(file.snapshot)
    }

    fn add(&mut self, line: &[u8], file: &mut Contents) -> Result<(), String> {
        file.records += 1;
        let is_frame = line.starts_with(b"{\"frame\"");
        if (is_frame || line.starts_with(b"{\"stack\""))
            && let Some(known) = self.parsed.get(line)
        {
            if is_frame { &mut file.frames } else { &mut file.stacks }.push(known.clone());
            return Ok(());
        }
        let mut stack = |index: usize| {
            file.stacks.get(index).map(Arc::clone).inspect(|it| file.frames_named += it.len()).ok_or("no such stack")
        };
        let process = file.snapshot.processes.last_mut().ok_or("no process before it");
        // Checking the line once is quicker than checking each string.
        let text = str::from_utf8(line).map_err(|error| error.to_string())?;
        match serde_json::from_str(text).map_err(|error| format!("bad JSON in column {}", error.column()))? {
            Record::Failure(failure) => file.snapshot.failures.push(failure),
            Record::Process(next) => {
                process.into_iter().for_each(|finished| finished.threads.shrink_to_fit());
                file.snapshot.processes.push(*next);
            }
            Record::Thread(index, mut thread) => {
                let names =
                    thread.wait.iter_mut().flat_map(|wait| wait.kernel_stack.iter_mut().chain(&mut wait.syscall));
                names.for_each(|name| self.share(name));
                process?.threads.push(Thread { frames: stack(index)?, ..*thread });
            }
            Record::Track(indexes, mut track) => {
                let slot = process?.threads.last_mut().map(|thread| &mut thread.track).filter(|slot| slot.is_none());
                for (scene, index) in track.scenes.iter_mut().zip(indexes) {
                    scene.frames = stack(index)?;
                }
                track.looks.shrink_to_fit();
                track.scenes.shrink_to_fit();
                *slot.ok_or("a track with no thread before it")? = Some(track);
                file.records -= 1;
            }
            Record::Task(index, task) => {
                let python = process?.python.as_mut().ok_or("a task outside Python")?;
                python.tasks.push(Task { frames: stack(index)?, ..task });
            }
            Record::Routine(index, creator, mut routine) => {
                let frames = stack(index)?;
                if let Some(creator) = creator {
                    let frame = file.frames.get(creator).and_then(|it| it.first()).ok_or("no such frame")?;
                    routine.created_by =
                        Some(file.creators.entry(creator).or_insert_with(|| frame.clone().into()).clone());
                }
                [&mut routine.kind, &mut routine.state].into_iter().for_each(|name| self.share(name));
                process?.routines.push(Routine { frames, ..routine });
            }
            Record::Runtime(indexes, mut record) => {
                record.stacks = indexes.into_iter().map(stack).collect::<Result<_, _>>()?;
                process?.records.push(record);
            }
            Record::Stack(frames) => file.stacks.push(self.remember(line, frames)),
            Record::Frame(frame) => file.frames.push(self.remember(line, [frame].into())),
            Record::Frames(indexes) => {
                let stack = self.join(&indexes, file)?;
                file.stacks.push(stack);
            }
        }
        Ok(())
    }

    fn has_room_for(&mut self, bytes: usize) -> bool {
        self.remembered = self.remembered.saturating_add(bytes);
        self.remembered <= MOST_REMEMBERED
    }

    fn share(&mut self, name: &mut Name) {
        match self.names.get(name).cloned() {
            Some(known) => *name = known,
            None if self.has_room_for(name.len()) => _ = self.names.insert(name.clone()),
            None => {}
        }
    }

    fn remember(&mut self, line: &[u8], frames: Stack) -> Stack {
        if self.has_room_for(line.len()) {
            self.parsed.insert(line.into(), frames.clone());
        }
        frames
    }

    fn join(&mut self, indexes: &[usize], file: &mut Contents) -> Result<Stack, &'static str> {
        let frames = indexes.iter().map(|&index| file.frames.get(index)?.first());
        let frames: Vec<&Frame> = frames.collect::<Option<_>>().ok_or("no such frame")?;
        // While there is room, every frame is remembered, so no address in a key is ever used again.
        let key: Box<[usize]> = frames.iter().map(|&frame| std::ptr::from_ref(frame).addr()).collect();
        if let Some(known) = self.joined.get(&key) {
            return Ok(known.clone());
        }
        // A short line can name a frame with many variables many times, and each is copied.
        let size = |frame: &&Frame| 1 + frame.locals.iter().map(|local| 1 + local.value.len() / 64).sum::<usize>();
        file.frames_copied = frames.iter().map(size).fold(file.frames_copied, usize::saturating_add);
        if file.frames_copied > MOST_DISTINCT_FRAMES {
            return Ok(Stack::default());
        }
        let stack: Stack = frames.into_iter().cloned().collect();
        if self.has_room_for(size_of_val(&*key)) {
            self.joined.insert(key, stack.clone());
        }
        Ok(stack)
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
