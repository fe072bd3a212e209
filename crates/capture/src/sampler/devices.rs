//! Looks at a process's GPU probe, on a thread of their own since an answer can be slow to come.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use model::gpu::Status;
use model::profile::DeviceUse;

use crate::gpu::{LIBRARY, Probe, has_library};
use crate::space::Modules;

/// Out of step with round step times.
const INTERVAL: Duration = Duration::from_micros(11_300);
const UNTIL_USED: Duration = Duration::from_millis(250);
const MOST_NAMES: usize = 32;

/// The looks end when this is dropped.
pub struct Device(Arc<Mutex<DeviceUse>>);

impl Device {
    /// Nothing for a process without the probe.
    pub fn watch(pid: u32, modules: Arc<Modules>) -> Option<Self> {
        has_library(pid, &[LIBRARY]).ok()?.then_some(())?;
        let tally = Arc::<Mutex<DeviceUse>>::default();
        let weak = Arc::downgrade(&tally);
        let look = move || {
            let (mut probe, mut finished) = (None, None);
            while let Some(tally) = weak.upgrade() {
                probe = probe.or_else(|| Probe::find(pid, &modules).ok().flatten());
                if let Some(status) = probe.as_mut().map(|probe| probe.status(0)) {
                    add(&mut tally.lock().unwrap_or_else(PoisonError::into_inner), &status, &mut finished);
                }
                drop(tally);
                std::thread::sleep(if probe.is_some() { INTERVAL } else { UNTIL_USED });
            }
        };
        std::thread::Builder::new().name("device".into()).spawn(look).ok().map(|_| Self(tally))
    }

    /// What was seen since the last call.
    pub fn take(&self) -> Option<DeviceUse> {
        let seen = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        (seen != DeviceUse::default()).then_some(seen)
    }
}

fn add(tally: &mut DeviceUse, status: &Status, finished: &mut Option<u64>) {
    let now = status.streams.iter().map(|stream| stream.finished).fold(0, u64::saturating_add);
    tally.finished = tally.finished.saturating_add(now.saturating_sub(finished.replace(now).unwrap_or(now)));
    let sure = status.streams.iter().filter(|stream| stream.doubt().is_none());
    let oldest = sure.filter_map(|stream| stream.oldest.as_ref()).max_by_key(|work| work.age_ms);
    match oldest.map(|work| work.label().into()) {
        Some(name) => match tally.work.iter().position(|known| known.0 == name) {
            Some(place) => tally.work[place].1 += 1,
            None if tally.work.len() < MOST_NAMES => tally.work.push((name, 1)),
            None => tally.work.push(("other work".into(), 1)),
        },
        // Work that may have ended is no evidence either way.
        None => tally.idle += u32::from(status.streams.iter().all(|stream| stream.pending == 0)),
    }
}
