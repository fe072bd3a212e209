//! What the always-on rings say.

use std::cmp::Reverse;
use std::sync::mpsc;
use std::time::Duration;

use model::Name;
use model::gpu::{Device, EntryPoint, Events, Fault, OpenCall, Request, Status, Stream, Work};
use probe::client::now_ns;
use probe::shared::calls::{ENTRIES, Task};
use probe::shared::errors::sticky_name;
use probe::shared::requests::Kind;
use probe::shared::ring::Word;
use probe::shared::{self, MAX_CONTEXTS, MAX_STREAMS, MAX_THREADS};

use super::live::Probe;
use super::rings::{self, MOST_FAILED, StreamCopy, age_ms};

impl Probe {
    /// `context` is how much work to list on each side of a stream's oldest.
    pub fn status(&mut self, context: u64) -> Status {
        let memory = self.memory.clone();
        let (shared, header) = (memory.shared(), &memory.shared().header);
        // Naming a stack can take long enough for work to end, so all is copied first.
        let copies = self.copy_streams(context);
        let calls = shared.threads_in_use().iter().filter_map(|thread| {
            let entry = ENTRIES.get((thread.call.get() as usize).checked_sub(1)?)?;
            let [stream, context] =
                [0, 32].map(|shift| Some((thread.place.get() >> shift) as u32).filter(|&id| id != 0));
            let (tid, age_ms) = (self.tid(thread.tid.get() as u32), age_ms(thread.since_ns.get()));
            Some(OpenCall { tid, name: entry.name().into(), stream, context, age_ms })
        });
        let calls = calls.collect();
        let mut streams: Vec<_> = copies.into_iter().map(|copy| self.name_stream(copy)).collect();
        streams.sort_by_key(|stream| stream.id);

        let mut notices = self.names.problems();
        notices.extend(self.limits());
        let is_exiting = header.exiting.get() != 0;
        let stale_ms = streams.iter().filter_map(|stream| stream.stale_ms).max();
        let stale_ms = stale_ms.or(is_exiting.then(|| age_ms(header.events.last_pass_ns.get())));
        let faults =
            (1..).zip(&header.faults).filter_map(|(context, word)| fault(context, word.get(), &streams)).collect();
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
            faults,
            events,
            requests: self.requests(),
            unknown_entry_points,
            failure_snapshot,
            notices,
        }
    }

    fn copy_streams(&self, context: u64) -> Vec<StreamCopy> {
        // Work can reach its ring just after the poller has looked there.
        const ROUNDS: usize = 3;
        let (asked_ns, mut copies) = (now_ns(), Vec::new());
        for _ in 0..ROUNDS {
            let has_answered = self.refresh();
            copies = rings::copy(self.shared(), context, asked_ns);
            if !has_answered || copies.iter().all(|copy| copy.stream.stale_ms.is_none()) {
                break;
            }
        }
        copies
    }

    /// Where the probe follows less than it might, and why.
    pub(crate) fn limits(&self) -> Vec<String> {
        let (shared, mut notices) = (self.shared(), Vec::new());
        if let untracked @ 1.. = shared.header.untracked_calls.get() {
            notices.push(format!(
                "{untracked} calls were not followed: the probe has room for {MAX_STREAMS} streams and {MAX_THREADS} threads"
            ));
        }
        if let unplaced @ 1.. = shared.header.unplaced_work.get() {
            notices.push(format!(
                "{unplaced} calls were not followed: the driver would not tell the context of their stream, or there \
                 are more than {MAX_CONTEXTS} contexts"
            ));
        }
        let is_dependent = |stream: &&shared::Stream| stream.flags.get() & shared::Stream::DEPENDENT != 0;
        let dependent = shared.streams_in_use().iter().filter(is_dependent).map(|stream| stream.id.get());
        notices.extend(dependent.filter(|&id| id != 0).map(|id| {
            format!(
                "stream {id} uses programmatic dependent launch, which an event between kernels could defeat, so its \
                 kernels are followed in groups and are not timed"
            )
        }));
        if shared.header.exiting.get() != 0 {
            notices.push("the process is exiting, and the probe has stopped following it".into());
        }
        notices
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
                or_next: 0,
                after_unseen: work.flags & shared::Work::AFTER_UNSEEN != 0,
                order_uncertain: work.flags & shared::Work::RACED != 0,
                frames: self.names.stack(work.site).frames.clone(),
            })
        };
        let recent = copy.recent.into_iter().filter_map(&mut name).collect();
        let failed_work = copy.failed.into_iter().filter_map(&mut name).collect();
        let mut unfinished = copy.unfinished.into_iter().filter_map(name);
        let oldest =
            unfinished.next().map(|work| Work { not_started: copy.not_started, or_next: copy.or_next, ..work });
        Stream { recent, failed_work, oldest, queued: unfinished.collect(), ..copy.stream }
    }
}

/// `word` is the context's in the header.
fn fault(context: u32, word: u64, streams: &[Stream]) -> Option<Fault> {
    let (device, error) = ((word >> 32) as u32, word as i32);
    let name = sticky_name(error)?.into();
    let within = || streams.iter().filter(|stream| stream.context == Some(context));
    let mut work: Vec<_> = within().flat_map(|stream| stream.failed_work.clone()).collect();
    work.sort_by_key(|work| Reverse(work.age_ms));
    work.truncate(MOST_FAILED);
    Some(Fault {
        device,
        error,
        name,
        in_flight: within().map(|stream| stream.failed).fold(0, u64::saturating_add),
        work,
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
