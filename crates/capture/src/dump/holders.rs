//! Who holds the other end of a pipe, a socket or a locked file: one pass over the descriptors of some processes.

use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use rustc_hash::FxHashMap;
use sys::descriptors::Shortage;
use sys::proc::Dir;

use super::calls::Direction;
use super::deadline;
use super::error::Error;
use super::liveness::live_thread;

/// What a descriptor at the other end looks like: where its link leads, and what it must be good for.
#[derive(Clone)]
pub struct End {
    pub link: String,
    pub direction: Direction,
}

#[derive(Default)]
pub struct Holders {
    /// By link, each direction that is wanted and the pids that serve it.
    found: FxHashMap<String, FxHashMap<Direction, Vec<u32>>>,
    is_cut: bool,
    shortage: Option<Shortage>,
}

impl Holders {
    pub fn find<'a>(
        pids: impl FnOnce() -> Vec<u32> + Send + 'static,
        ends: impl Iterator<Item = &'a End>,
        deadline: Instant,
    ) -> Self {
        let mut holders = Self::default();
        for End { link, direction } in ends {
            holders.found.entry(link.clone()).or_default().entry(*direction).or_default();
        }
        if holders.found.is_empty() {
            return holders;
        }
        let search = move || {
            let is_whole = pids().into_iter().all(|pid| holders.search(pid, deadline));
            Self { is_cut: !is_whole, shortage: Shortage::take(), ..holders }
        };
        deadline::by(deadline, search).unwrap_or(Self { is_cut: true, ..Self::default() })
    }

    /// Returns false if time ran out.
    fn search(&mut self, pid: u32, deadline: Instant) -> bool {
        let Some(dir) = Dir::of(pid).ok().and_then(|dir| Dir::of(live_thread(&dir).ok()?.0).ok()) else { return true };
        for fd in dir.numbers_in("fd").unwrap_or_default() {
            if Instant::now() >= deadline {
                return false;
            }
            let wanted = dir.link(&format!("fd/{fd}")).ok().and_then(|link| self.found.get_mut(&link));
            for (&direction, pids) in wanted.into_iter().flatten() {
                if pids.last() != Some(&pid) && serves(&dir, fd, direction) {
                    pids.push(pid);
                }
            }
        }
        true
    }

    /// Takes in a search for ends that this one did not find.
    pub fn add(&mut self, other: Self) {
        other.found.into_iter().for_each(|(link, found)| self.found.entry(link).or_default().extend(found));
        (self.is_cut, self.shortage) = (self.is_cut || other.is_cut, self.shortage.or(other.shortage));
    }

    pub fn of(&self, end: &End) -> &[u32] {
        self.found.get(&end.link).and_then(|found| found.get(&end.direction)).map_or(&[], Vec::as_slice)
    }

    /// Why there may be more.
    pub fn shortfall(&self) -> Option<Error> {
        self.shortage.map(Error::Short).or(self.is_cut.then_some(Error::Unsearched))
    }
}

pub fn serves(process: &Dir, fd: u32, direction: Direction) -> bool {
    // The link's own mode tells how the file was opened.
    let mode = || process.path(&format!("fd/{fd}")).symlink_metadata().map_or(0, |link| link.permissions().mode());
    match direction {
        Direction::In => mode() & 0o400 != 0,
        Direction::Out => mode() & 0o200 != 0,
        Direction::Neither => process.first_page(&format!("fdinfo/{fd}")).is_ok_and(|text| text.contains("\nlock:")),
    }
}
