//! Sampling live processes into a recording.
//!
//! A collecting thread copies what will not keep, and passes it on as events. The caller's thread unwinds, names and
//! writes them, and so may take its time over a large debug file or a slow disk.

mod awaited;
mod budget;
mod by_perf;
mod by_polling;
mod channels;
mod collector;
mod copies;
mod devices;
mod entry;
mod event;
mod event_loop;
mod frames;
mod kernel;
mod ledger;
mod look;
mod meter;
mod on_disk;
pub mod perf_data;
mod python_reader;
mod recorder;
mod records;
mod timers;
mod vigil;
mod watched;

use std::cell::LazyCell;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use by_perf::ByPerf;
use by_polling::ByPolling;
use collector::{Batch, Collector, Shared, Source};
use event::Change;
use frames::Limits;
use meter::Meter;
use model::profile::{Measure, WALL_TIME};
use model::recording::{Start, Writer};
use on_disk::OnDisk;
pub use recorder::Tally;
use recorder::{Recorder, Surroundings};
use sys::descriptors::{Reservation, Shortage};
use sys::perf::sampling::now;
use sys::proc::{Dir, is_hidden};
use watched::Watched;
pub use watched::rank_of;

use crate::dump::Dumper;
use crate::space::{AddressSpace, Modules};

/// Well within the two seconds that a crash may lose.
const FLUSH_US: u64 = 750_000;
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
/// How long one step goes on with samples that have piled up.
const LONGEST_BACKLOG: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    /// perf events, with a BPF program that copies whole stacks and Python frames.
    Bpf,
    Perf,
    /// Pausing each running thread.
    Pause,
    /// Reading /proc and memory alone, which gives only the Python frames of a running thread.
    Read,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub rate: u32,
    pub wall: bool,
    pub duration: Option<Duration>,
    /// The best method that works is used if this is absent.
    pub method: Option<Method>,
    /// The target is about to call `exec`, and sampling starts then.
    pub at_exec: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no process {0}")]
    Gone(u32),
    #[error("process {0} may not be sampled; run as its user or as root, or see `stallscope doctor`")]
    Denied(u32),
    #[error("cannot sample by {0}: {1}")]
    Method(&'static str, io::Error),
    #[error("cannot sample: {0}")]
    Descriptors(io::Error),
    #[error("cannot sample: {0}")]
    Short(Shortage),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error("cannot write the recording: {0}")]
    Write(io::Error),
}

/// Processes that exist and may be sampled.
pub struct Targets(Vec<u32>);

impl Targets {
    /// An id may be a thread's, which stands for its process.
    pub fn check(ids: &[u32]) -> Result<Self, Error> {
        let check = |&id: &u32| {
            let dir = Dir::of(id).map_err(|_| if is_hidden(id) { Error::Denied(id) } else { Error::Gone(id) })?;
            let pid = dir.status().ok().and_then(|status| status.pid()).ok_or(Error::Gone(id))?;
            let is_alive = |&tid: &u32| Dir::of(tid).and_then(|dir| dir.stat()).is_ok_and(|stat| !stat.has_exited());
            let tid = dir.numbers_in("task").unwrap_or_default().into_iter().find(is_alive).ok_or(Error::Gone(id))?;
            match Dir::of(tid).and_then(|dir| dir.open("maps")) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Error::Denied(id)),
                _ => Ok(pid),
            }
        };
        let checked = ids.iter().map(check).collect::<Result<_, _>>().map(Self);
        Shortage::take().map_or(checked, |shortage| Err(Error::Short(shortage)))
    }

    fn count_threads(&self) -> usize {
        self.0.iter().flat_map(|&pid| Dir::of(pid)?.numbers_in("task")).map(|tids| tids.len()).sum()
    }

    /// Returns true when they use a processor more than a heartbeat would, and false when `is_over`.
    pub fn wait_for_work(&self, is_over: &dyn Fn() -> bool) -> bool {
        const INTERVAL: Duration = Duration::from_millis(100);
        let used = || self.0.iter().map(|&pid| sys::cpu::time_of(pid)).sum::<Duration>();
        while !is_over() {
            let before = used();
            std::thread::sleep(INTERVAL);
            if used().abs_diff(before) > INTERVAL / 1000 {
                return true;
            }
        }
        false
    }

    /// Adds the descendants that they have now. Later ones are followed in any case.
    pub fn add_descendants(&mut self) {
        let descendants: Vec<u32> = self.0.iter().flat_map(|&pid| crate::dump::tree::descendants(pid)).collect();
        self.0.extend(descendants);
    }
}

pub struct Sampler<W> {
    recorder: Recorder<W>,
    /// Until the first step.
    collector: Option<Collector>,
    shared: Arc<Shared>,
    batches: Receiver<Batch>,
    pythons: Sender<(u32, u64)>,
    flush_every_us: u64,
    flushed_us: u64,
    deadline_ns: u64,
    last_heard: Instant,
    _vdso: Option<AddressSpace>,
}

impl<W: Write> Sampler<W> {
    /// The calling thread must outlive the sampler.
    pub fn attach(targets: &Targets, options: Options, out: W) -> Result<Self, Error> {
        Self::attach_with(Arc::default(), true, targets, options, out)
    }

    /// The same with the binaries that a watch has read, and never by pausing.
    pub fn attach_beside(dumper: &Dumper, targets: &Targets, options: Options, out: W) -> Result<Self, Error> {
        Self::attach_with(dumper.modules(), false, targets, options, out)
    }

    fn attach_with(
        modules: Arc<Modules>,
        may_pause: bool,
        targets: &Targets,
        options: Options,
        out: W,
    ) -> Result<Self, Error> {
        let period_ns = 1_000_000_000 / u64::from(options.rate.max(1));
        let measure = Measure::samples(if options.wall { WALL_TIME } else { "CPU time" }, Some(period_ns));
        let started_at_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let writer = Writer::new(out, &Start { measure, started_at_ms }).map_err(Error::Write)?;
        let meter = options.wall.then(|| Meter::new(modules.clone()));
        let vdso = on_disk::own_vdso(&modules);
        let surroundings = Surroundings {
            limits: Limits { short_copy: "", no_python: Some("Python frames had changed or could not be read") },
            host: sys::host::name(),
            modules,
            origin: Box::new(|_| Arc::new(OnDisk::default())),
            kernel: LazyCell::new(Box::new(kernel::KernelNames::open)),
        };
        let mut recorder = Recorder::new(writer, now(), surroundings);

        // Interpreters are found before the first sample is taken.
        sys::host::raise_file_limit();
        let for_events = Reservation::new((targets.count_threads() + 1) * sys::cpu::online().len());
        let mut watched = Watched::new(period_ns, options.wall);
        for &pid in &targets.0 {
            let checked = Targets::check(&[pid]);
            if let Err(error @ Error::Short(_)) = checked {
                return Err(error);
            } else if let Err(Error::Denied(_)) = checked {
                watched.tell(pid, pid, Change::LeftOut(format!("process {pid} may not be sampled, and is left out")));
            } else if watched.survey_threads(pid).is_ok() && !options.at_exec {
                watched.survey_mappings(pid);
            }
        }
        let first_bearers = watched.first_bearers();
        watched.events.drain(..).for_each(|event| recorder.apply(event));
        recorder.pythons.drain(..).for_each(|(pid, runtime)| watched.learn_of_python(pid, runtime));
        if !options.at_exec {
            watched.catch_up(now());
        }
        watched.look_for_entries(&first_bearers);

        let (source, method) = choose(&mut watched, options, may_pause)?;
        drop(for_events);
        if let Some(shortage) = Shortage::take() {
            return Err(Error::Short(shortage));
        }
        recorder.limits().short_copy = match method {
            Method::Perf => "the stack is deeper than the 64 KiB that perf copies; as root there is no such limit",
            _ => "part of the stack could not be copied",
        };
        recorder.start_ns = watched.start();
        let deadline_ns = options.duration.map_or(u64::MAX, |duration| recorder.start_ns + duration.as_nanos() as u64);
        let ((sender, batches), (pythons, receiver)) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::<Shared>::default();
        let collector = Collector {
            watched,
            source,
            meter,
            deadline_ns,
            shared: shared.clone(),
            batches: sender,
            pythons: receiver,
        };
        let collector = Some(collector);
        Ok(Self {
            recorder,
            collector,
            shared,
            batches,
            pythons,
            flush_every_us: FLUSH_US,
            flushed_us: 0,
            deadline_ns,
            last_heard: Instant::now(),
            _vdso: vdso,
        })
    }

    pub fn flush_every(&mut self, interval: Duration) {
        self.flush_every_us = interval.as_micros() as u64;
    }

    pub fn output(&mut self) -> &mut W {
        self.recorder.output()
    }

    pub fn tally(&self) -> &Tally {
        &self.recorder.tally
    }

    /// Records what arrives within `patience`. Returns false once the targets have exited or the time is up.
    pub fn step(&mut self, patience: Duration) -> Result<bool, Error> {
        if let Some(collector) = self.collector.take() {
            std::thread::Builder::new().name("collector".into()).spawn(|| collector.run()).map_err(Error::Thread)?;
        }
        let start = Instant::now();
        loop {
            match self.batches.recv_timeout(patience.saturating_sub(start.elapsed())) {
                Ok(batch) => {
                    self.record(batch)?;
                    self.last_heard = Instant::now();
                }
                Err(error) => return Ok(error == RecvTimeoutError::Timeout && !self.is_collector_stuck()),
            }
            // Waiting out the little that is left would cost another wakeup.
            let is_caught_up = self.shared.queued_bytes.load(Ordering::Relaxed) == 0 && start.elapsed() > patience / 2;
            if is_caught_up || start.elapsed() > patience + LONGEST_BACKLOG {
                return Ok(true);
            }
        }
    }

    /// Reading the memory of a process that is stuck in the kernel can block for as long as it does.
    fn is_collector_stuck(&self) -> bool {
        let is_due = self.shared.stop.load(Ordering::Relaxed) || now() > self.deadline_ns;
        is_due && self.last_heard.elapsed() > LONGEST_SILENCE
    }

    fn record(&mut self, batch: Batch) -> Result<(), Error> {
        for event in batch.events {
            self.recorder.apply(event);
            self.recorder.pythons.drain(..).for_each(|python| _ = self.pythons.send(python));
        }
        if let Some(shortage) = Shortage::take() {
            self.recorder.notice(format!("some names may be missing, because {shortage}"));
        }
        self.shared.queued_bytes.fetch_sub(batch.bytes, Ordering::Relaxed);
        let elapsed_us = batch.until_ns.saturating_sub(self.recorder.start_ns) / 1000;
        self.recorder.tally.elapsed_us = elapsed_us;
        if elapsed_us >= self.flushed_us + self.flush_every_us {
            self.flushed_us = elapsed_us;
            self.recorder.flush().map_err(Error::Write)?;
        }
        Ok(())
    }

    /// Stops sampling, and records what was sampled until now.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.shared.stop.store(true, Ordering::Relaxed);
        while self.step(Duration::from_secs(1))? {}
        self.recorder.finish().map_err(Error::Write)
    }
}

impl<W> Drop for Sampler<W> {
    /// Nothing is paused or sampled after this.
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.collector = None;
        while self
            .batches
            .recv_timeout(LONGEST_SILENCE.saturating_sub(self.last_heard.elapsed()).max(LONGEST_BACKLOG))
            .is_ok()
        {}
    }
}

/// Attaches by the best method that works, and says what that cannot do.
fn choose(watched: &mut Watched, options: Options, may_pause: bool) -> Result<(Source, Method), Error> {
    let mut refusal = None;
    for (method, name) in [(Method::Bpf, "BPF"), (Method::Perf, "perf events")] {
        match options
            .method
            .is_none_or(|asked| asked == method)
            .then(|| ByPerf::attach(watched, method == Method::Bpf, options.at_exec))
        {
            Some(Ok(mut source)) => {
                // A watch is too short for the saving to matter.
                if options.wall && may_pause {
                    source.spare_wakeups(watched);
                }
                if !source.sees_kernel() && !options.wall {
                    watched
                        .notice("time in the kernel is not sampled: that needs root or perf_event_paranoid=1".into());
                }
                return Ok((Source::Perf(Box::new(source)), method));
            }
            Some(Err(error)) if !may_pause => refusal = Some(error),
            // Pausing is no answer to a limit that the user can raise.
            Some(Err(error)) if error.kind() == io::ErrorKind::QuotaExceeded => return Err(Error::Descriptors(error)),
            Some(Err(error)) if Shortage::of(&error) == Some(Shortage::Ours) => {
                return Err(Error::Short(Shortage::Ours));
            }
            Some(Err(error)) if options.method.is_some() => return Err(Error::Method(name, error)),
            Some(Err(error)) => refusal = Some(error),
            None => {}
        }
    }
    let cause = refusal.map(|error| format!("perf events are not available: {error}. ")).unwrap_or_default();
    if !may_pause || options.method == Some(Method::Read) {
        watched.notice(format!(
            "{cause}Of a running thread only the Python frames were read, and none of its native ones"
        ));
        return Ok((Source::Polling(ByPolling::attach(watched, false)), Method::Read));
    }
    watched.notice(format!(
        "{cause}Each running thread is paused with ptrace for its sample, which slows it and can interrupt a system call"
    ));
    Ok((Source::Polling(ByPolling::attach(watched, true)), Method::Pause))
}
