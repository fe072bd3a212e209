//! Asks the runtime about each command's event.

use super::loader::{EVENT_STATUS, Loader, TIME_ENDED, TIME_QUEUED, TIME_STARTED, info};
use crate::inside::progress::{Progress, Runtime, Times};
use crate::inside::streams::{Markers, Stream};
use crate::shared::ring::Word;

pub(in crate::inside) struct Polling {
    loader: &'static Loader,
    stream: Stream,
}

impl Polling {
    pub fn of(stream: Stream) -> Option<Self> {
        Some(Self { loader: Loader::loaded()?, stream })
    }
}

impl Runtime for Polling {
    fn has_ordered_markers(&self) -> bool {
        false
    }

    fn progress(&self, event: u64) -> Progress {
        match info::<i32>(self.loader.event_info, event, EVENT_STATUS) {
            Some(0) | None => Progress::Finished,
            Some(1) => Progress::Unfinished,
            Some(2..) => Progress::Waiting,
            Some(error) => Progress::Failed(error),
        }
    }

    /// The device stamps a command as queued just after our call began, so the shortest such delay matches the clocks.
    fn times(&self, markers: Markers, submitted_ns: u64) -> Option<Times> {
        let time = |name| info::<u64>(self.loader.profiling_info, markers.end, name);
        let (lane, started, ended) = (&self.stream.lane.polling, time(TIME_STARTED)?, time(TIME_ENDED)?);
        let queued = Some(time(TIME_QUEUED)?).filter(|&queued| queued != 0 && queued <= started && started <= ended)?;
        let mut offset = submitted_ns.wrapping_sub(queued) as i64;
        if lane.clock_matched_ns.get() != 0 {
            let drift = submitted_ns.saturating_sub(lane.clock_matched_ns.get()) / 2000;
            offset = offset.max((lane.clock_offset.get() as i64).saturating_sub(drift as i64));
        }
        lane.clock_offset.set(offset as u64);
        lane.clock_matched_ns.set(submitted_ns);
        let (start_ns, end_ns) = (started.wrapping_add_signed(offset), ended.wrapping_add_signed(offset));
        Some(Times { start_ns, end_ns, approximate: false })
    }

    fn recycle(&self, markers: Markers) {
        (self.loader.release_event)(markers.end);
    }
}
