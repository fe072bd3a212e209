//! What the always-on rings say.

use std::sync::mpsc;
use std::time::Duration;

use model::Name;
use model::gpu::{Device, EntryPoint, Events, OpenCall, Request, Status, Stream, Work};
use probe::client::now_ns;
use probe::shared::calls::{ENTRIES, Task};
use probe::shared::requests::Kind;
use probe::shared::ring::Word;
use probe::shared::{self, MAX_STREAMS, MAX_THREADS};

use super::live::Probe;

fn age_ms(time_ns: u64) -> u64 {
    now_ns().saturating_sub(time_ns) / 1_000_000
}

impl Probe {
    /// `context` is how much work to list on each side of a stream's oldest.
    pub fn status(&mut self, context: u64) -> Status {
        let memory = self.memory.clone();
        let (shared, header) = (memory.shared(), &memory.shared().header);
        let stale_ms = (!self.refresh()).then(|| age_ms(header.events.last_pass_ns.get()));
        // Naming a stack can take long enough for work to end, so all is copied first.
        let copies: Vec<_> =
            (0..shared.streams_in_use().len()).filter_map(|slot| copy_stream(shared, slot, context)).collect();
        let calls = shared.threads_in_use().iter().filter_map(|thread| {
            let entry = ENTRIES.get((thread.call.get() as usize).checked_sub(1)?)?;
            let stream = Some(thread.stream.get() as u32).filter(|&id| id != 0);
            let (tid, age_ms) = (self.tid(thread.tid.get() as u32), age_ms(thread.since_ns.get()));
            Some(OpenCall { tid, name: entry.name().into(), stream, age_ms })
        });
        let calls = calls.collect();
        let mut streams: Vec<_> = copies.into_iter().map(|copy| self.name_stream(copy)).collect();
        streams.sort_by_key(|stream| stream.id);

        let mut notices = self.names.problems();
        if let untracked @ 1.. = header.untracked_calls.get() {
            notices.push(format!(
                "{untracked} calls were not followed: the probe has room for {MAX_STREAMS} streams and {MAX_THREADS} threads"
            ));
        }
        let entry_points = memory.list(&header.unknown_entry_points).filter_map(|item| {
            let [name, version] = item.first_chunk()?.each_ref().map(|word| word.get() as u32);
            let name = memory.text(name).filter(|name| !name.is_empty())?;
            Some(EntryPoint { name, version: (version != 0).then_some(version) })
        });
        let mut unknown_entry_points: Vec<_> = entry_points.collect();
        unknown_entry_points.sort();
        unknown_entry_points.dedup();
        let events = Events {
            pending: streams.iter().map(|stream| stream.pending).sum(),
            free: header.events.free.get(),
            created: header.events.created.get(),
            oldest_age_ms: streams.iter().filter_map(|stream| Some(stream.oldest.as_ref()?.age_ms)).max(),
            callbacks_waiting: header.events.callbacks_waiting.get(),
            poller_asleep: header.events.asleep.get() != 0 || header.stream_slots.get() == 0,
        };
        let failure_snapshot = memory.text(header.kept.failure.path.get() as u32);
        Status {
            streams,
            calls,
            stale_ms,
            events,
            requests: self.requests(),
            unknown_entry_points,
            failure_snapshot,
            notices,
        }
    }

    fn requests(&self) -> Vec<Request> {
        let requests = self.memory.requests().map(|(id, config)| Request {
            id,
            kind: String::from(match config.kind {
                Kind::Trace { .. } => "trace",
                Kind::Calls { .. } => "calls",
                Kind::Memory => "memory",
            }),
            client_pid: config.client,
            age_ms: age_ms(config.from_ns),
            remaining_ms: (config.until_ns != u64::MAX).then(|| config.until_ns.saturating_sub(now_ns()) / 1_000_000),
        });
        let mut requests: Vec<_> = requests.collect();
        requests.sort_by_key(|request| request.id);
        requests
    }

    /// The threads that a runtime or the probe started, each with that library's name.
    pub fn runtime_threads(&mut self) -> Vec<(u32, Name)> {
        let memory = self.memory.clone();
        let threads = memory.shared().threads_in_use().iter().map(|thread| (thread.tid.get(), thread.runtime.get()));
        let threads = threads.filter(|&(tid, library)| tid != 0 && library != 0);
        threads.map(|(tid, library)| (self.tid(tid as u32), self.names.text(library as u32))).collect()
    }

    fn name_stream(&mut self, copy: StreamCopy) -> Stream {
        let mut name = |work: shared::Work| {
            let entry = ENTRIES.get(usize::from(work.call))?;
            let (kind, name) = self.names.work(entry, work.subject)?;
            Some(Work {
                name,
                kind,
                age_ms: copy.now_ns.saturating_sub(work.submitted_ns) / 1_000_000,
                tid: self.tid(work.tid),
                call: entry.name().into(),
                waits_for_stream: (entry.task() == Some(Task::WaitEvent) && work.subject != 0).then_some(work.subject),
                not_started: false,
                order_uncertain: work.flags & shared::Work::RACED != 0,
                frames: self.names.stack(work.site).frames.clone(),
            })
        };
        let recent = copy.recent.into_iter().filter_map(&mut name).collect();
        let mut unfinished = copy.unfinished.into_iter().filter_map(name);
        let oldest = unfinished.next().map(|work| Work { not_started: copy.not_started, ..work });
        Stream { recent, oldest, queued: unfinished.collect(), ..copy.stream }
    }
}

struct StreamCopy {
    stream: Stream,
    now_ns: u64,
    recent: Vec<shared::Work>,
    unfinished: Vec<shared::Work>,
    not_started: bool,
}

fn copy_stream(shared: &shared::Shared, slot: usize, context: u64) -> Option<StreamCopy> {
    let (shown, ring) = (&shared.streams[slot], shared.work_ring(slot)?);
    let id = Some(shown.id.get() as u32).filter(|&id| id != 0)?;
    let (first, tail, capacity) = (shown.first.get(), ring.tail(), ring.cells.len() as u64);
    let head = ring.head().clamp(tail, tail.saturating_add(capacity));
    let read = |range: std::ops::Range<u64>| range.filter_map(|position| ring.peek(position).map(shared::Work::from));
    let (ended, mut unfinished): (Vec<_>, Vec<_>) =
        read(tail..head).partition(|work| work.flags & shared::Work::FINISHED != 0);
    let (pending, now_ns) = (unfinished.len() as u64, now_ns());
    if let [oldest, next, ..] = &mut unfinished[..] {
        oldest.flags |= next.flags & shared::Work::RACED;
    }
    unfinished.truncate((context as usize).saturating_add(1));

    let flags = shown.flags.get();
    let descriptions = [
        (shared::Stream::OUT_OF_ORDER, "OpenCL queue, out of order"),
        (shared::Stream::OPENCL, "OpenCL queue"),
        (shared::Stream::DEFAULT, "CUDA default stream"),
        (shared::Stream::PER_THREAD, "CUDA per-thread default stream"),
        (shared::Stream::PRIVATE, "CUDA private stream"),
    ];
    let stalled_since = |oldest: &shared::Work| oldest.submitted_ns.max(shown.advanced_ns.get());
    let stream = Stream {
        id,
        handle: shown.handle.get(),
        description: descriptions
            .iter()
            .find(|(flag, _)| flags & flag != 0)
            .map_or("CUDA stream", |found| found.1)
            .into(),
        device: shown.device.get() as u32,
        pending,
        finished: tail.saturating_sub(first).saturating_add(ended.len() as u64),
        untracked: shown.untracked.get(),
        error: Some(shown.error.get() as i32).filter(|&error| error != 0),
        stalled_ms: unfinished.first().map_or(0, |oldest| now_ns.saturating_sub(stalled_since(oldest)) / 1_000_000),
        longest_stall_ms: shown.longest_stall_ns.get() / 1_000_000,
        last_finished_ms: Some(shown.advanced_ns.get()).filter(|&time_ns| time_ns != 0).map(age_ms),
        ..Stream::default()
    };
    let recent = read(tail.saturating_sub(context.min(capacity)).max(first)..tail).collect();
    Some(StreamCopy {
        stream,
        now_ns,
        recent,
        unfinished,
        not_started: shown.not_started.get() == tail.wrapping_add(1),
    })
}

/// Nothing if NVML does not answer, as it may not when a device is wedged.
pub fn devices() -> Option<Vec<Device>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(sys::nvml::devices()));
    let devices = receiver.recv_timeout(Duration::from_secs(3)).ok()?.into_iter().zip(0..);
    let describe = |(device, index): (sys::nvml::Device, u32)| Device {
        index,
        name: device.name,
        busy_percent: device.busy_percent,
        memory_total_bytes: device.memory.map(|[total, ..]| total),
        memory_used_bytes: device.memory.map(|[.., used]| used),
        temperature_c: device.temperature_c,
        power_mw: device.power_mw,
    };
    Some(devices.map(describe).collect())
}
