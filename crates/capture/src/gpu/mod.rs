//! The probe's client. It reads the probe's shared memory from outside, so a hung or stopped process still answers.

mod ledger;
mod memory;
mod names;
mod status;
mod trace;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use memory::{MemoryWatch, is_failure_snapshot, open_failure_snapshot};
use model::profile::Process;
use names::Names;
use probe::client::{self, Memory, Request, now_ns};
use probe::shared::requests::{Config, Kind, MAX_REQUESTS};
use probe::shared::ring::Word;
use probe::shared::{MEMFD_NAME, Shared};
use rustc_hash::FxHashMap;
pub use status::devices;
use sys::files::Root;
use sys::proc::Dir;
pub use trace::{CallLog, Tracer};

use crate::dump::rank;
use crate::space::{AddressSpace, Live, Modules};

/// How the name of the probe's file begins.
pub const LIBRARY: &str = "libstallscope_probe";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no process {0}")]
    Gone(u32),
    #[error("process {0} belongs to another user, or is not dumpable; run as the job's user or as root")]
    Denied(u32),
    #[error(
        "process {0} does not have the GPU probe, which must be loaded at its start: run it as \
         `stallscope run -- COMMAND`, or put `export LD_PRELOAD=$(stallscope run --print-library)` in the job script"
    )]
    NotLoaded(u32),
    #[error("process {0} has the probe, but has made no GPU call that it follows")]
    Unused(u32),
    #[error("the probe's data has version {0}, which this stallscope cannot read; use the one that started the job")]
    Version(u64),
    #[error(
        "process {0} already has {MAX_REQUESTS} requests, which is the most; `stallscope gpu status {0}` lists them"
    )]
    Busy(u32),
    #[error("it is not the snapshot of a failed allocation, or is cut short")]
    NotASnapshot,
    #[error("cannot read process {0}: {1}")]
    Io(u32, io::Error),
}

impl Error {
    fn of(pid: u32, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::Denied(pid),
            _ if sys::proc::is_gone(&error) => Self::Gone(pid),
            _ => Self::Io(pid, error),
        }
    }
}

/// The probe of one live process. It can still be read after the process has ended.
pub struct Probe {
    pub pid: u32,
    dir: Dir,
    memory: Arc<Memory>,
    names: Names,
    /// From the process's own thread ids to ours, where it is in a container.
    tids: Option<FxHashMap<u32, u32>>,
}

fn shared_memory(dir: &Dir) -> Result<Option<Memory>, Error> {
    let link = format!("/memfd:{} (deleted)", MEMFD_NAME.to_string_lossy());
    // The probe moves its descriptor to a high number.
    for fd in dir.numbers_in("fd").map_err(|error| Error::of(dir.id, error))?.into_iter().rev() {
        let name = format!("fd/{fd}");
        match dir.link(&name) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(Error::Denied(dir.id)),
            Ok(found) if found == link => {}
            _ => continue,
        }
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        match options.open(dir.path(&name)).map_err(client::Error::Io).and_then(Memory::attach) {
            Ok(memory) => return Ok(Some(memory)),
            Err(client::Error::Version(version)) => return Err(Error::Version(version)),
            Err(client::Error::Io(error)) if !sys::proc::is_gone(&error) => return Err(Error::of(dir.id, error)),
            Err(_) => {}
        }
    }
    Ok(None)
}

/// Whether the process has loaded a library whose name begins in one of these ways.
pub fn has_library(pid: u32, starts: &[&str]) -> io::Result<bool> {
    let is_one = |name: &str| starts.iter().any(|start| name.starts_with(start));
    Ok(Dir::of(pid)?.maps()?.iter().filter_map(|mapping| mapping.path.file_name()?.to_str()).any(is_one))
}

/// A process and the size of its job.
pub fn describe(pid: u32) -> (Process, Option<u32>) {
    let dir = Dir::of(pid).ok();
    let strings = |name| dir.as_ref().and_then(|dir| dir.strings(name).ok()).unwrap_or_default();
    let current = || {
        let mut space = AddressSpace::new(Arc::new(Live::open(pid, None).ok()?), Arc::default());
        space.replace(dir.as_ref()?.maps().ok()?);
        rank::of(&rank::current_environment(&space))
    };
    let rank = current().or_else(|| rank::of(&rank::parse(strings("environ"))));
    let name = dir.as_ref().and_then(|dir| dir.stat().ok()).map(|stat| stat.name).unwrap_or_default();
    let (host, command) = (sys::host::name(), strings("cmdline"));
    (
        Process { pid, host, rank: rank.map(|rank| rank.0), name, command, observed_us: None },
        rank.and_then(|rank| rank.1),
    )
}

impl Probe {
    /// Nothing for a process that has not begun to use a probe.
    pub fn find(id: u32, modules: &Arc<Modules>) -> Result<Option<Self>, Error> {
        let dir = Dir::of(id).map_err(|error| Error::of(id, error))?;
        let Some(memory) = shared_memory(&dir)?.map(Arc::new) else { return Ok(None) };
        let status = dir.status().map_err(|error| Error::of(id, error))?;
        let pid = status.pid().unwrap_or(id);
        let dir = Dir::of(pid).map_err(|error| Error::of(pid, error))?;
        // A child that has only just been forked still has its parent's.
        let inner = dir.status().ok().and_then(|status| status.inner_id()).unwrap_or(pid);
        let header = &memory.shared().header;
        if header.kept.pid.get() != u64::from(inner) || header.used.get() == 0 {
            return Ok(None);
        }
        let names = Names::new(memory.clone(), Root::of(pid).ok(), modules.clone());
        Ok(Some(Self { pid, dir, memory, names, tids: (inner != pid).then(FxHashMap::default) }))
    }

    pub fn open(id: u32, modules: &Arc<Modules>) -> Result<Self, Error> {
        Self::find(id, modules)?.ok_or_else(|| match has_library(id, &[LIBRARY]) {
            Ok(true) => Error::Unused(id),
            Ok(false) if Dir::of(id).and_then(|dir| dir.stat()).is_ok_and(|stat| stat.has_exited()) => Error::Gone(id),
            Ok(false) => Error::NotLoaded(id),
            Err(error) => Error::of(id, error),
        })
    }

    fn shared(&self) -> &Shared {
        self.memory.shared()
    }

    pub fn has_ended(&self) -> bool {
        self.dir.stat().map_or(true, |stat| stat.has_exited())
    }

    /// A thread's id as we see it.
    fn tid(&mut self, inner: u32) -> u32 {
        let Some(tids) = &mut self.tids else { return inner };
        if !tids.contains_key(&inner) {
            let pair = |tid| Some((self.dir.thread(tid).ok()?.status().ok()?.inner_id()?, tid));
            tids.extend(self.dir.numbers_in("task").unwrap_or_default().into_iter().filter_map(pair));
        }
        *tids.entry(inner).or_insert(inner)
    }

    fn request(&self, kind: Kind, from_ns: u64, until_ns: u64) -> Result<Request, Error> {
        self.memory.request(Config { kind, from_ns, until_ns, client: std::process::id() }).ok_or(Error::Busy(self.pid))
    }

    fn has_pending_work(&self) -> bool {
        let shared = self.shared();
        (0..shared.streams_in_use().len()).any(|slot| shared.work_ring(slot).is_some_and(|ring| ring.backlog() != 0))
    }

    /// Has the probe ask the runtime what has ended. False if no answer came.
    fn refresh(&self) -> bool {
        const PATIENCE: Duration = Duration::from_millis(500);
        let (events, start) = (&self.shared().header.events, Instant::now());
        let passes = events.passes.get();
        loop {
            // The first pass to end may have begun before we asked.
            let is_fresh = !self.has_pending_work() || events.passes.get().wrapping_sub(passes) >= 2;
            if is_fresh && events.callbacks_waiting.get() == 0 {
                return true;
            }
            if start.elapsed() > PATIENCE || self.dir.stat().map_or(true, |stat| "TtZX".contains(stat.state)) {
                return is_fresh;
            }
            self.memory.wake_poller();
            std::thread::sleep(Duration::from_micros(300));
        }
    }
}

/// What to add to a time of the probe's to have nanoseconds since the Unix epoch.
fn epoch_offset_ns() -> u64 {
    (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64).wrapping_sub(now_ns())
}

fn load(input: impl Read) -> Result<Memory, Error> {
    Memory::load(input).map_err(|error| match error {
        client::Error::Version(version) => Error::Version(version),
        _ => Error::NotASnapshot,
    })
}
