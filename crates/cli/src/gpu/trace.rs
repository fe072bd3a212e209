//! `stallscope gpu trace`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use capture::dump::tree::descendants;
use capture::gpu::{Error, Probe, Tracer, describe, has_library};
use capture::space::Modules;
use model::gpu::Trace;
use report::terminal::count;

use super::client::{self, POLL, is_over};
use super::config::{self, Config};
use super::memory;
use crate::destination::{Destination, Rules, name, refuse_foreign};
use crate::given::Given;
use crate::{duration, output};

/// Kineto's.
const DEFAULT_DURATION: Duration = Duration::from_millis(500);
/// How often a tree is searched for processes that have begun to use a GPU.
const SEARCH: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stallscope gpu trace 4242 --duration 2s -o trace.json          open it in Perfetto, or with `stallscope report`
  stallscope gpu trace 4242 --tree --duration 2s -o trace.json   trace_PID.json for each process under 4242")]
#[command(mut_arg("targets", |targets| targets.help("Processes that were started with `stallscope run`: a pid, several as 1,2, or a name")))]
pub struct Arguments {
    #[command(flatten)]
    given: Given,
    /// Trace their descendants too
    #[arg(long)]
    tree: bool,
    /// How long to trace [default: 500ms]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    duration: Option<Duration>,
    /// The same in milliseconds, as dynolog has it
    #[arg(long, value_name = "MS", conflicts_with = "duration")]
    duration_ms: Option<u32>,
    /// The file to write; with several processes or --tree, each gets _PID before the extension
    #[arg(short, long, value_name = "FILE", visible_alias = "log-file")]
    output: Option<PathBuf>,
    /// Replace FILE even if it is an input, a recording or a core
    #[arg(long)]
    force: bool,
    /// Start at this time, in milliseconds since 1970, so that hosts trace together
    #[arg(long, value_name = "MS")]
    profile_start_time: Option<u64>,
    /// Leave out the stack of each call, which costs the job less
    #[arg(long)]
    no_stacks: bool,
    /// Write the summary as JSON, a line for each process
    #[arg(long)]
    json: bool,
    /// Take the request from a Kineto request file; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

enum Member {
    /// It has made no GPU call so far.
    Waiting,
    Tracing(Box<Tracer>),
    Complete(Box<Tracer>),
    Failed(anyhow::Error),
}

struct Session {
    roots: Vec<u32>,
    tree: bool,
    stacks: bool,
    start: Instant,
    end: Instant,
    modules: Arc<Modules>,
    members: BTreeMap<u32, Member>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let config = Config::read(arguments.config.as_deref())?;
    let Some(path) = arguments.output.or(config.output) else {
        output::wrong_usage("name the file to write with -o FILE");
    };
    refuse_foreign(&path, ".json");
    let pids = arguments.given.pids()?;
    let rules = Rules { force: arguments.force, inputs: arguments.config.into_iter().collect(), ..Rules::default() };
    let destination = Destination::check(&path, rules)?;
    let asked = arguments.duration.or(arguments.duration_ms.map(|ms| Duration::from_millis(ms.into())));
    let duration = asked.or(config.duration).unwrap_or(DEFAULT_DURATION);
    let delay = config::delay(arguments.profile_start_time.or(config.start_at_ms))?;
    let is_several = arguments.tree || pids.len() > 1;
    if config.only_memory || config.also_memory {
        if is_several {
            output::wrong_usage("a request for memory takes one process");
        }
        let (pid, duration) = (pids[0], config.memory_duration.unwrap_or(duration));
        if config.only_memory {
            let snapshot = memory::take(pid, delay, Some(duration))?;
            memory::save(&destination, &snapshot)?;
            if arguments.json {
                output::plain(|out| report::gpu::memory_json::write(out, &snapshot))?;
            }
            return Ok(ExitCode::SUCCESS);
        }
    }
    if config.also_memory && !destination.is_file() {
        output::wrong_usage("a request for a trace and memory writes two files, so -o must name a file");
    }
    let memory_file =
        config.also_memory.then(|| destination.renamed(&name::unpacked(&path).with_extension("memory.pickle")));
    let beside = memory_file.transpose()?.map(|file| {
        let (pid, duration) = (pids[0], config.memory_duration.unwrap_or(duration));
        (file, std::thread::spawn(move || memory::take(pid, delay, Some(duration))))
    });
    for &pid in pids.iter().filter(|_| is_several) {
        own_file(&destination, pid)?;
    }

    sys::signals::catch();
    let (start, stacks) = (Instant::now() + delay, !arguments.no_stacks && config.stacks != Some(false));
    let (roots, tree, end) = (pids, arguments.tree, start + duration);
    let mut session = Session { roots, tree, stacks, start, end, modules: Arc::default(), members: BTreeMap::new() };
    session.follow();
    let code = session.deliver(&destination, is_several, arguments.json)?;
    if let Some((file, Ok(snapshot))) = beside.map(|(file, thread)| (file, thread.join())) {
        memory::save(&file, &snapshot?)?;
    }
    Ok(code)
}

impl Session {
    /// Starts a trace in each process that can have one by now.
    fn search(&mut self) {
        let is_first = self.members.is_empty();
        let below = self.roots.iter().filter(|_| self.tree).flat_map(|&root| descendants(root));
        for pid in self.roots.iter().copied().chain(below) {
            if !matches!(self.members.entry(pid).or_insert(Member::Waiting), Member::Waiting) {
                continue;
            }
            let is_root = self.roots.contains(&pid);
            let found = match self.tree {
                false => client::find(pid, &self.modules),
                true => match Probe::open(pid, &self.modules) {
                    // A shell or a launcher needs no probe.
                    Err(Error::NotLoaded(_)) if !has_library(pid, &["libcuda.", "libOpenCL"]).unwrap_or(false) => {
                        Ok(None)
                    }
                    Err(Error::Unused(_)) => Ok(None),
                    result => result.map(Some).map_err(Into::into),
                },
            };
            let (now, stacks) = (Instant::now(), self.stacks);
            // One that joins late gets what is left.
            let from = if is_first { self.start } else { self.start.max(now) };
            let (delay, duration) =
                (self.start.saturating_duration_since(now), self.end.saturating_duration_since(from));
            let member = match found
                .and_then(|probe| Ok(probe.map(|probe| Tracer::start(probe, delay, duration, stacks)).transpose()?))
            {
                Ok(Some(tracer)) => Member::Tracing(tracer.into()),
                Err(error) if !(is_root && is_first) && matches!(error.downcast_ref(), Some(Error::Gone(_))) => {
                    Member::Waiting
                }
                Ok(None) => Member::Waiting,
                Err(error) => Member::Failed(error),
            };
            self.members.insert(pid, member);
        }
    }

    fn follow(&mut self) {
        self.search();
        let (mut searched, mut is_told) = (Instant::now(), false);
        loop {
            let (is_over, mut tracing, mut waiting) = (is_over(Some(self.end)), 0, false);
            for (&pid, member) in &mut self.members {
                *member = match std::mem::replace(member, Member::Waiting) {
                    Member::Tracing(mut tracer) => {
                        if sys::signals::asked_to_finish() {
                            tracer.stop();
                        }
                        if tracer.poll() { Member::Complete(tracer) } else { Member::Tracing(tracer) }
                    }
                    other => other,
                };
                tracing += usize::from(matches!(member, Member::Tracing(_)));
                waiting = waiting
                    || matches!(member, Member::Waiting) && has_library(pid, &[capture::gpu::LIBRARY]).unwrap_or(false);
            }
            let is_starting =
                |pid: &u32| matches!(self.members.get(pid), Some(Member::Waiting)) && client::soon_has_probe(*pid);
            if tracing == 0 && (is_over || !waiting && !self.roots.iter().any(is_starting)) {
                return;
            }
            if tracing > 0 && !std::mem::replace(&mut is_told, true) {
                let length = report::terminal::duration(self.end - self.start);
                output::note(&format!("tracing {} for {length}", count(tracing, "process")));
            }
            std::thread::sleep(POLL);
            if !is_over && (!self.tree || searched.elapsed() > SEARCH) {
                self.search();
                searched = Instant::now();
            }
        }
    }

    /// Every process that was asked for gives a file or an error.
    fn deliver(self, destination: &Destination, is_several: bool, json: bool) -> anyhow::Result<ExitCode> {
        let (mut written, mut failed, mut idle) = (0, 0, Vec::new());
        for (pid, member) in self.members {
            let trace = match member {
                Member::Tracing(tracer) | Member::Complete(tracer) => Ok(tracer.finish()),
                Member::Failed(error) => Err(error),
                Member::Waiting if self.tree => {
                    idle.push(pid.to_string());
                    continue;
                }
                Member::Waiting => Ok(empty(pid, self.start, self.end)),
            };
            let deliver = |trace| {
                let own = if is_several { own_file(destination, pid)? } else { None };
                show_and_save(&trace, own.as_ref().unwrap_or(destination), written > 0, json)
            };
            match trace.and_then(deliver) {
                Ok(()) => written += 1,
                Err(error) => {
                    output::error(&format!("{error:#}"));
                    failed += 1;
                }
            }
        }
        if written + failed == 0 {
            let root = self.roots[0];
            let is_loaded = has_library(root, &[capture::gpu::LIBRARY]).unwrap_or(true);
            anyhow::ensure!(is_loaded, Error::NotLoaded(root));
            anyhow::bail!("no process of the tree made a GPU call, so there is no trace");
        } else if !idle.is_empty() {
            output::note(&format!("no GPU calls, and so no file, from: {}", idle.join(" ")));
        }
        Ok(match (written, failed) {
            (_, 0) => ExitCode::SUCCESS,
            (0, _) => ExitCode::FAILURE,
            _ => ExitCode::from(output::PARTIAL),
        })
    }
}

/// `trace.json` for process 7 is `trace_7.json`, as in dynolog. A pipe or a device takes one trace after another.
fn own_file(all: &Destination, pid: u32) -> anyhow::Result<Option<Destination>> {
    all.is_file().then(|| all.renamed(&name::with_suffix(all.name(), &format!("_{pid}")))).transpose()
}

fn empty(pid: u32, start: Instant, end: Instant) -> Trace {
    let started_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(start.elapsed());
    let (started_at_ns, duration_ns) = (started_at.as_nanos() as u64, (end - start).as_nanos() as u64);
    let ((process, world_size), notices) = (describe(pid), vec![Error::Unused(pid).to_string()]);
    Trace { process, world_size, started_at_ns, duration_ns, notices, ..Trace::default() }
}

fn show_and_save(trace: &Trace, destination: &Destination, follows_another: bool, json: bool) -> anyhow::Result<()> {
    let saved = destination.write(|out| report::gpu::kineto::write(out, trace));
    if json {
        let file = saved.is_ok().then(|| destination.name().to_string_lossy());
        output::json(&report::gpu::trace_json::document(trace, file.as_deref()))?;
    } else {
        output::styled(|out| {
            out.write_all(if follows_another { b"\n" } else { b"" })?;
            report::gpu::trace::write(out, trace)
        })?;
    }
    trace.notices.iter().for_each(|notice| output::warning(notice));
    saved.map(|()| output::note(&format!("wrote {}", destination.name().display())))
}
