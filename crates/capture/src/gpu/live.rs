//! Finding and holding the probe of a live process.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use probe::client::{self, Memory, Request, now_ns};
use probe::shared::requests::{Config, Kind};
use probe::shared::ring::Word;
use probe::shared::{MEMFD_NAME, Shared};
use rustc_hash::FxHashMap;
use sys::files::Root;
use sys::proc::Dir;

use super::error::Error;
use super::names::Names;
use super::process::{LIBRARY, has_library};
use crate::space::Modules;

/// The probe of one live process. It can still be read after the process has ended.
pub struct Probe {
    pub pid: u32,
    pub(super) dir: Dir,
    pub(super) memory: Arc<Memory>,
    pub(super) names: Names,
    /// From the process's own thread ids to ours, where it is in a container.
    pub(super) tids: Option<FxHashMap<u32, u32>>,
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

    pub(super) fn shared(&self) -> &Shared {
        self.memory.shared()
    }

    pub fn has_ended(&self) -> bool {
        self.dir.stat().map_or(true, |stat| stat.has_exited())
    }

    /// A thread's id as we see it.
    pub(super) fn tid(&mut self, inner: u32) -> u32 {
        let Some(tids) = &mut self.tids else { return inner };
        if !tids.contains_key(&inner) {
            let pair = |tid| Some((self.dir.thread(tid).ok()?.status().ok()?.inner_id()?, tid));
            tids.extend(self.dir.numbers_in("task").unwrap_or_default().into_iter().filter_map(pair));
        }
        *tids.entry(inner).or_insert(inner)
    }

    pub(super) fn request(&self, kind: Kind, from_ns: u64, until_ns: u64) -> Result<Request, Error> {
        self.memory.request(Config { kind, from_ns, until_ns, client: std::process::id() }).ok_or(Error::Busy(self.pid))
    }

    pub(super) fn has_pending_work(&self) -> bool {
        let shared = self.shared();
        (0..shared.streams_in_use().len()).any(|slot| shared.work_ring(slot).is_some_and(|ring| ring.backlog() != 0))
    }

    /// Has the probe ask the runtime what has ended. False if no answer came.
    pub(super) fn refresh(&self) -> bool {
        const PATIENCE: Duration = Duration::from_millis(500);
        let (events, start) = (&self.shared().header.events, Instant::now());
        let passes = events.passes.get();
        loop {
            // The first pass to end may have begun before we asked.
            let is_fresh = !self.has_pending_work() || events.passes.get().wrapping_sub(passes) >= 2;
            if is_fresh && events.callbacks_waiting.get() == 0 {
                return true;
            }
            let is_exiting = self.shared().header.exiting.get() != 0;
            if is_exiting
                || start.elapsed() > PATIENCE
                || self.dir.stat().map_or(true, |stat| "TtZX".contains(stat.state))
            {
                return is_fresh;
            }
            self.memory.wake_poller();
            std::thread::sleep(Duration::from_micros(300));
        }
    }
}

/// What to add to a time of the probe's to have nanoseconds since the Unix epoch.
pub(super) fn epoch_offset_ns() -> u64 {
    (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64).wrapping_sub(now_ns())
}
