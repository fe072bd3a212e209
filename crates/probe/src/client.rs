//! The command's side of the shared memory: mapping it, and holding requests in it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::os;
use crate::shared::arena::LONGEST_TEXT;
use crate::shared::requests::{Config, MAX_REQUESTS, Slot};
use crate::shared::ring::{Ring, Word};
use crate::shared::{FAILURE_MAGIC, FAILURE_VERSION, MAGIC, RECORD_WORDS, Shared, VERSION};

/// `CLOCK_MONOTONIC`, which every time in the shared memory is on.
pub fn now_ns() -> u64 {
    os::now_ns()
}

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    /// Not a probe's memory, or not yet.
    Unrecognised,
    Version(u64),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// A probe's shared memory, which stays readable after its process has ended.
pub struct Memory {
    shared: NonNull<Shared>,
    file: Option<File>,
    /// The slots that we hold: a file lock does not keep out its own holder.
    held: AtomicU64,
}

// SAFETY: the mapping holds only atomics, and lives as long as this value.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// Maps a live probe's memfd, opened for reading and writing.
    pub fn attach(file: File) -> Result<Self, Error> {
        let mut start = [0; 16];
        std::os::unix::fs::FileExt::read_exact_at(&file, &mut start, 0).map_err(|_| Error::Unrecognised)?;
        check(&start, MAGIC, VERSION)?;
        // SAFETY: this command takes no pointer.
        let seals = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) };
        // Unless it is sealed, the target could shrink the file and crash us.
        if seals < 0 || seals & libc::F_SEAL_SHRINK == 0 || file.metadata()?.len() != size_of::<Shared>() as u64 {
            return Err(Error::Unrecognised);
        }
        Self::map(Some(file))
    }

    /// Reads the file that a probe wrote when an allocation failed.
    pub fn load(mut file: impl Read) -> Result<Self, Error> {
        let memory = Self::map(None)?;
        let shared = memory.shared();
        let mut start = [0; 16];
        file.read_exact(&mut start).map_err(|_| Error::Unrecognised)?;
        check(&start, u64::from_le_bytes(FAILURE_MAGIC), FAILURE_VERSION)?;
        let mut fill = |(address, length): (*const u8, usize)| {
            // SAFETY: each range lies in our own private mapping, is made of atomics, and is not in use meanwhile.
            file.read_exact(unsafe { std::slice::from_raw_parts_mut(address.cast_mut(), length) })
        };
        fill(os::bytes_of(&shared.header.kept))?;
        fill(os::bytes_of(&shared.arena.used))?;
        fill(os::bytes_of(shared.arena.written()))?;
        fill(os::bytes_of(shared.ledger_in_use()))?;
        Ok(memory)
    }

    fn map(file: Option<File>) -> Result<Self, Error> {
        let shared =
            os::map_zeroed::<Shared>(file.as_ref().map(File::as_raw_fd)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { shared, file, held: AtomicU64::new(0) })
    }

    pub fn shared(&self) -> &Shared {
        // SAFETY: mapped until we are dropped, and any bits are valid.
        unsafe { self.shared.as_ref() }
    }

    pub fn text(&self, id: u32) -> Option<String> {
        let (length, body) = self.shared().arena.item(id)?;
        let bytes = body.iter().flat_map(|word| word.get().to_le_bytes());
        let bytes: Vec<u8> = bytes.take(LONGEST_TEXT.min(length as usize)).collect();
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The bodies of the items in one of the arena's lists, newest first.
    pub fn list(&self, newest: &AtomicU64) -> impl Iterator<Item = &[AtomicU64]> {
        let arena = &self.shared().arena;
        let items = std::iter::successors(arena.item(newest.get() as u32), |&(before, _)| arena.item(before));
        items.map(|(_, body)| body).take(1 << 16)
    }

    /// The open requests whose clients are alive.
    pub fn requests(&self) -> impl Iterator<Item = (u64, Config)> {
        let alive = |index: usize| {
            self.held.get() >> index & 1 == 1
                || self.file.as_ref().is_some_and(|file| os::is_locked(file.as_raw_fd(), index))
        };
        self.shared().requests.in_use().filter(move |&(index, _)| alive(index)).filter_map(|(_, slot)| slot.request())
    }

    /// Asks the poller to look at the device now.
    pub fn wake_poller(&self) {
        os::ring(&self.shared().header.poller_bell);
    }

    /// Starts a request, unless every slot is taken.
    pub fn request(self: &Arc<Self>, config: Config) -> Option<Request> {
        let (fd, shared) = (self.file.as_ref()?.as_raw_fd(), self.shared());
        (0..MAX_REQUESTS).find_map(|index| {
            let bit = 1 << index;
            self.held.modify(|held| (held & bit == 0).then_some(held | bit))?;
            if !os::lock(fd, index, true) {
                self.held.add(bit.wrapping_neg());
                return None;
            }
            let request = Request { memory: self.clone(), index, id: shared.requests.last_id.add(1).wrapping_add(1) };
            request.slot().open(request.id, config).then_some(())?;
            shared.requests.mark(index, true);
            os::ring(&shared.header.worker_bell);
            Some(request)
        })
    }
}

fn check(start: &[u8; 16], magic: u64, version: u64) -> Result<(), Error> {
    let start = u128::from_le_bytes(*start);
    match (start as u64, (start >> 64) as u64) {
        found if found == (magic, version) => Ok(()),
        (found, other) if found == magic => Err(Error::Version(other)),
        _ => Err(Error::Unrecognised),
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: our own mapping, and nothing borrows it any more.
        unsafe { libc::munmap(self.shared.as_ptr().cast(), size_of::<Shared>()) };
    }
}

/// A request in progress. It ends when this is dropped, or when our process dies.
pub struct Request {
    memory: Arc<Memory>,
    index: usize,
    id: u64,
}

impl Request {
    fn slot(&self) -> &Slot {
        &self.memory.shared().requests.slots[self.index]
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Records that found the buffer full.
    pub fn dropped(&self) -> u64 {
        self.slot().dropped.get()
    }

    /// Takes what is in the buffer, oldest first.
    pub fn drain(&self, mut take: impl FnMut([u64; RECORD_WORDS])) {
        let ring = Ring { cursors: &self.slot().cursors, cells: &self.memory.shared().buffers[self.index].0 };
        let mut position = ring.tail();
        for _ in 0..ring.backlog() {
            let Some(words) = ring.peek(position) else { break };
            take(words);
            position = position.wrapping_add(1);
        }
        ring.consume_to(position);
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(file) = &self.memory.file {
            self.memory.shared().end_request(self.index);
            os::lock(file.as_raw_fd(), self.index, false);
        }
        self.memory.held.add((1u64 << self.index).wrapping_neg());
    }
}
