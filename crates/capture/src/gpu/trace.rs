//! Requests for calls: a trace, which joins each to its run on the device, and a live log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use model::gpu::{Call, CallStack, Outcome, Run, SHORT_KERNEL_NS, Trace};
use model::profile::Process;
use probe::client::{Request, now_ns};
use probe::shared::Record;
use probe::shared::calls::{Cuda, ENTRIES, Role};
use probe::shared::requests::Kind;
use probe::shared::ring::Word;
use rustc_hash::FxHashMap;

use super::error::Error;
use super::live::{Probe, epoch_offset_ns};
use super::process::describe;

/// Records of calls and runs together: about a gigabyte, by the time that they are written.
const MOST_RECORDS: usize = 8_000_000;
/// After its end, a trace waits for the work that it saw launched: this long for the next to end, and this long in all.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// A trace in progress. Call [`Self::poll`] every few milliseconds.
pub struct Tracer {
    probe: Probe,
    request: Request,
    process: (Process, Option<u32>),
    from_ns: u64,
    until_ns: u64,
    calls: Vec<Record>,
    runs: FxHashMap<u64, Record>,
    queued: usize,
    overflow: u64,
    thread_names: BTreeMap<u32, String>,
    last_news: Instant,
}

fn window(delay: Duration, duration: Option<Duration>) -> (u64, u64) {
    let from_ns = now_ns().saturating_add(delay.as_nanos() as u64);
    (from_ns, duration.map_or(u64::MAX, |duration| from_ns.saturating_add(duration.as_nanos() as u64)))
}

impl Tracer {
    /// Traces the calls that begin within `duration`, after `delay`.
    pub fn start(probe: Probe, delay: Duration, duration: Duration, stacks: bool) -> Result<Self, Error> {
        let (from_ns, until_ns) = window(delay, Some(duration));
        let request = probe.request(Kind::Trace { stacks }, from_ns, until_ns)?;
        let (calls, runs, thread_names) = Default::default();
        let (process, last_news) = (describe(probe.pid), Instant::now());
        Ok(Self {
            probe,
            request,
            process,
            from_ns,
            until_ns,
            calls,
            runs,
            queued: 0,
            overflow: 0,
            thread_names,
            last_news,
        })
    }

    pub fn pid(&self) -> u32 {
        self.probe.pid
    }

    /// Ends it ahead of its time.
    pub fn stop(&mut self) {
        self.until_ns = self.until_ns.min(now_ns()).max(self.from_ns);
    }

    /// Takes what the probe has written, and says whether the trace is complete.
    pub fn poll(&mut self) -> bool {
        let (now_ns, has_ended) = (now_ns(), self.probe.has_ended());
        let before = self.runs.len();
        self.request.drain(|words| {
            let record = Record::from(words);
            let is_run = record.flags & Record::DEVICE != 0;
            if self.calls.len() + self.runs.len() >= MOST_RECORDS {
                self.overflow += 1;
            } else if is_run {
                self.runs.insert(record.correlation, record);
            } else if record.start_ns < self.until_ns {
                self.queued += usize::from(record.flags & Record::QUEUED != 0);
                self.calls.push(record);
                // While the thread is still there to ask.
                let tid = self.probe.tid(record.tid);
                let name = || self.probe.dir.thread(tid).and_then(|dir| dir.stat()).map(|stat| stat.name);
                self.thread_names.entry(tid).or_insert_with(|| name().unwrap_or_default());
            }
        });
        if has_ended {
            self.stop();
            return true;
        }
        let Some(overtime) = now_ns.checked_sub(self.until_ns).map(Duration::from_nanos) else { return false };
        let is_open = |call: &Record| call.flags & Record::QUEUED != 0 && !self.runs.contains_key(&call.correlation);
        if self.runs.len() > before {
            self.last_news = Instant::now();
        }
        // A call that began in time may be about to return, and a run that was dropped will never come.
        let is_whole = self.runs.len() >= self.queued && !self.calls.iter().rev().any(is_open);
        let is_lost = self.request.dropped() + self.overflow > 0 && !self.probe.has_pending_work();
        overtime > Duration::from_millis(10) && (is_whole || is_lost)
            || overtime.min(self.last_news.elapsed()) > PATIENCE
            || overtime > LONGEST_WAIT
    }

    pub fn finish(mut self) -> Trace {
        let dropped = self.request.dropped() + self.overflow;
        drop(self.request);
        self.calls.sort_by_key(|call| call.start_ns);
        let (mut calls, mut stream_ends) = (Vec::with_capacity(self.calls.len()), FxHashMap::default());
        let mut in_order = Vec::new();
        for record in &self.calls {
            let Some(mut call) = self.probe.call(record, self.from_ns) else { continue };
            if let Some(run) = self.runs.get(&record.correlation).filter(|_| call.outcome == Outcome::Unfinished) {
                let length_ns = run.end_ns.saturating_sub(run.start_ns);
                // The clocks are matched only so well, and nothing runs before it is launched.
                let start_ns = run.start_ns.saturating_sub(self.from_ns).max(call.start_ns);
                let by_events = !call.name.starts_with("cl");
                let approximate = run.flags & Record::APPROXIMATE != 0 || by_events && length_ns < SHORT_KERNEL_NS;
                call.outcome = match run.flags & Record::UNTIMED {
                    0 => Outcome::Ran(Run { start_ns, end_ns: start_ns.saturating_add(length_ns), approximate }),
                    _ => Outcome::Untimed(run.result),
                };
                if run.flags & Record::OUT_OF_ORDER == 0 {
                    in_order.push((start_ns, calls.len()));
                }
            }
            calls.push(call);
        }
        mark_races(&mut calls);
        // A stream runs one thing at a time, but the events of two threads that launch together take in both kernels.
        in_order.sort_unstable();
        for (_, index) in in_order {
            let Call { outcome: Outcome::Ran(run), stream, .. } = &mut calls[index] else { continue };
            let end_ns = stream_ends.entry(*stream).or_insert(0);
            run.start_ns = run.start_ns.max(*end_ns);
            run.end_ns = run.end_ns.max(run.start_ns);
            *end_ns = run.end_ns;
        }

        let mut notices = self.probe.names.problems();
        notices.extend(self.probe.limits());
        if self.probe.shared().header.one_connection.get() != 0 {
            let notice = "with CUDA_DEVICE_MAX_CONNECTIONS=1 a timed event can make every stream wait, so CUDA work is not timed";
            notices.push(notice.into());
        }
        if self.probe.has_ended() {
            notices.push("the process ended during the trace".into());
        } else if !calls.iter().any(|call| matches!(call.outcome, Outcome::Ran(_))) {
            let streams = self.probe.status(0).streams.into_iter().filter(|stream| stream.doubt().is_none());
            notices.extend(streams.filter_map(|stream| {
                let oldest = stream.oldest?;
                let seconds = oldest.age_ms as f64 / 1e3;
                Some(format!("stream {} has not finished {}, queued {seconds:.1} s ago", stream.id, oldest.label()))
            }));
        }
        Trace {
            process: self.process.0,
            world_size: self.process.1,
            started_at_ns: self.from_ns.wrapping_add(epoch_offset_ns()),
            duration_ns: self.until_ns - self.from_ns,
            calls,
            stacks: self.probe.names.stacks,
            thread_names: self.thread_names,
            dropped,
            notices,
        }
    }
}

/// Where two CUDA calls on one stream overlap, the events of each may take in the other's work.
fn mark_races(calls: &mut [Call]) {
    let mut latest = FxHashMap::<u32, usize>::default();
    for index in 0..calls.len() {
        if calls[index].outcome == Outcome::Nothing || calls[index].name.starts_with("cl") {
            continue;
        }
        let other = latest.entry(calls[index].stream).or_insert(index);
        if *other != index && calls[*other].end_ns > calls[index].start_ns {
            for at in [*other, index] {
                if let Outcome::Ran(run) = &mut calls[at].outcome {
                    run.approximate = true;
                }
            }
        }
        if calls[index].end_ns >= calls[*other].end_ns {
            *other = index;
        }
    }
}

impl Probe {
    fn call(&mut self, record: &Record, from_ns: u64) -> Option<Call> {
        let entry = ENTRIES.get(usize::from(record.call))?;
        let (kind, mut subject) = self.names.work(entry, record.subject).unzip();
        if matches!(entry.role, Role::Cuda(Cuda::Name(_) | Cuda::KernelFunction)) && record.subject != 0 {
            subject = Some(self.names.kernel(record.subject));
        }
        let outcomes = [
            (Record::QUEUED, Outcome::Unfinished),
            (Record::CAPTURED, Outcome::Captured),
            (Record::UNTRACKED, Outcome::Untracked),
        ];
        Some(Call {
            name: entry.name(),
            correlation: record.correlation,
            start_ns: record.start_ns.saturating_sub(from_ns),
            end_ns: record.end_ns.max(record.start_ns).saturating_sub(from_ns),
            tid: self.tid(record.tid),
            result: record.result,
            stream: record.stream,
            device: record.device,
            kind,
            subject,
            bytes: record.bytes,
            address: record.address,
            grid: record.grid,
            block: record.block,
            shared_bytes: record.shared_bytes,
            stack: (record.stack != 0).then(|| self.names.stack_index(record.stack)),
            outcome: outcomes
                .iter()
                .find(|(flag, _)| record.flags & flag != 0)
                .map_or(Outcome::Nothing, |found| found.1),
        })
    }
}

/// Calls as they return, with times since the Unix epoch.
pub struct CallLog {
    probe: Probe,
    request: Request,
    epoch_offset_ns: u64,
}

impl CallLog {
    pub fn start(probe: Probe, duration: Option<Duration>, stacks: bool) -> Result<Self, Error> {
        let (from_ns, until_ns) = window(Duration::ZERO, duration);
        let request = probe.request(Kind::Calls { stacks }, from_ns, until_ns)?;
        Ok(Self { probe, request, epoch_offset_ns: epoch_offset_ns() })
    }

    pub fn has_ended(&self) -> bool {
        self.probe.has_ended()
    }

    pub fn dropped(&self) -> u64 {
        self.request.dropped()
    }

    pub fn stack(&self, call: &Call) -> Option<&CallStack> {
        self.probe.names.stacks.get(call.stack? as usize)
    }

    pub fn poll(&mut self) -> Vec<Call> {
        let mut records = Vec::new();
        self.request.drain(|words| records.push(Record::from(words)));
        let since_epoch = |time_ns: u64| time_ns.wrapping_add(self.epoch_offset_ns);
        let calls = records.iter().filter_map(|record| self.probe.call(record, 0));
        calls
            .map(|call| Call { start_ns: since_epoch(call.start_ns), end_ns: since_epoch(call.end_ns), ..call })
            .collect()
    }
}
