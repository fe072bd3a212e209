//! Device memory as a profile of bytes.

use rustc_hash::FxHashMap;

use super::memory::MemorySnapshot;
use super::site::CallStack;
use crate::profile::{Measure, Process, Profile, Sample, Thread, Unit};

impl Profile {
    /// From the bytes that each stack holds on each device.
    pub fn of_device_memory(
        process: Process,
        holders: impl IntoIterator<Item = ((Option<u16>, CallStack), u64)>,
        notices: Vec<String>,
    ) -> Profile {
        let mut profile = Profile::new(Measure::new("device memory", Unit::Bytes));
        let (process, mut threads) = (profile.add_process(process), FxHashMap::default());
        notices.into_iter().for_each(|notice| profile.quality.notice(notice));
        for ((device, stack), weight) in holders {
            let label = || {
                Thread::named(process, 0, &device.map_or("pinned host memory".into(), |index| format!("GPU {index}")))
            };
            let thread = *threads.entry(device).or_insert_with(|| profile.add_thread(label()));
            let stack = profile.stacks.of_frames(&stack.frames, stack.complete);
            profile.add(Sample { time_us: 0, weight, thread, stack });
        }
        profile
    }
}

impl From<MemorySnapshot> for Profile {
    fn from(snapshot: MemorySnapshot) -> Self {
        let mut sums = FxHashMap::<_, u64>::default();
        for allocation in &snapshot.allocations {
            let sum = sums.entry((allocation.device, allocation.stack)).or_default();
            *sum = sum.saturating_add(allocation.bytes);
        }
        let holders = sums.into_iter().map(|((device, stack), sum)| ((device, snapshot.stack(stack)), sum));
        Self::of_device_memory(snapshot.process.clone(), holders, snapshot.notices.clone())
    }
}
