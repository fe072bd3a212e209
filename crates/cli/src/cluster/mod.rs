//! Looking at a job on many hosts, through what the cluster already runs.

pub mod answer;
mod fanout;
mod hosts;
mod select;
mod slurm;
mod ssh;

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::bail;
use capture::dump::Options;
use model::snapshot_file::Reader;
use model::{Failure, Snapshot};
use report::terminal;

use crate::given::Target;
use answer::Request;
use fanout::{Answer, Silence};
use hosts::{Host, Hosts};
use select::Selection;
use ssh::Ssh;

const HOST: &str = "{host}";

#[derive(clap::Args)]
#[command(next_help_heading = "Many hosts")]
#[group(id = "cluster")]
pub struct Arguments {
    /// Look on these hosts, over ssh: `a,b`, `gpu[01-16]`, or a hostfile
    #[arg(long, value_name = "LIST", value_parser = hosts::parse)]
    hosts: Option<Hosts>,
    /// Look at this Slurm job, through `srun --overlap`
    #[arg(long, value_name = "ID", value_parser = slurm::parse_id, conflicts_with_all = ["hosts", "via"])]
    slurm_job: Option<String>,
    #[command(flatten)]
    pub selection: Selection,
    /// Reach each host with this command instead of ssh, such as 'kubectl exec {host} --'
    #[arg(long, value_name = "TEMPLATE", value_parser = Template::parse, requires = "hosts")]
    via: Option<Template>,
    /// Where stallscope is on the hosts [default: where it is here, or else on their PATH]
    #[arg(long, value_name = "PATH", value_parser = remote_path)]
    remote_path: Option<String>,
    /// How many hosts to ask at a time
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = clap::value_parser!(u16).range(1..=4096))]
    fanout: u16,
}

/// The words of a command. No shell sees them.
#[derive(Clone)]
struct Template(Vec<String>);

impl Template {
    fn parse(text: &str) -> Result<Self, String> {
        let words = shlex::split(text).ok_or("a quote is not closed")?;
        let has_host = words.iter().any(|word| word.contains(HOST));
        has_host.then_some(Self(words)).ok_or_else(|| format!("put {HOST} where the host's name belongs"))
    }

    fn command(&self, host: &Host) -> Command {
        let mut words = self.0.iter().map(|word| word.replace(HOST, host.name()));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words);
        command
    }
}

/// A template may or may not pass its words through a shell, so the path must mean the same either way.
fn remote_path(path: &str) -> Result<String, String> {
    let is_plain = |character: char| character.is_alphanumeric() || "/._-+~@".contains(character);
    let is_safe = !path.is_empty() && !path.starts_with('-') && path.chars().all(is_plain);
    is_safe.then(|| path.into()).ok_or_else(|| "use a path of letters, digits and / . _ - + ~ @".into())
}

impl Arguments {
    pub fn is_remote(&self) -> bool {
        self.hosts.is_some() || self.slurm_job.is_some()
    }

    pub fn hostfile(&self) -> Option<&Path> {
        self.hosts.as_ref()?.file.as_deref()
    }

    /// One snapshot of the job, with a failure for each host that gave none.
    pub fn gather(&self, targets: &[Target], options: &Options) -> anyhow::Result<Snapshot> {
        let pid = |target: &Target| match target {
            Target::Live(live) => Ok(live.id),
            Target::File(path) => {
                bail!("{} is not a pid; to select by name on other hosts, use --match", path.display())
            }
        };
        let watch = options.watch.unwrap_or_default();
        let timeout = if options.timeout > 2 * watch { options.timeout } else { options.timeout + watch };
        let deadline = Instant::now() + timeout;
        let request = Request {
            pids: targets.iter().map(pid).collect::<anyhow::Result<_>>()?,
            selection: self.selection.clone(),
            locals: options.locals,
            pause: options.pause.into(),
            watch_ms: watch.as_millis() as u64,
            deadline_ms: timeout.as_millis() as u64,
        };
        let nodes = self.slurm_job.as_ref().map(|job| slurm::nodes(job, deadline)).transpose()?.unwrap_or_default();
        let listed = self.hosts.iter().flat_map(|hosts| &hosts.list);
        let hosts: Vec<&Host> = listed.chain(nodes.iter().map(|node| &node.host)).collect();

        sys::host::raise_file_limit();
        // Ctrl-C gives up on the hosts that have not answered, and keeps the others.
        let _deferral = sys::signals::defer();
        let mut reader = Reader::default();
        let mut answers: Vec<_> = hosts.iter().map(|_| Err(String::new())).collect();
        for ssh in [Ssh::Current, Ssh::Old] {
            let command = |index: usize| match nodes.get(index) {
                Some(node) => self.through_slurm(node, request.clone()),
                None => self.to_host(hosts[index], &request, ssh),
            };
            fanout::each(hosts.len(), self.fanout.into(), deadline, command, |index, answer| {
                let answer = answer.map_err(|silence| explain(silence, timeout));
                answers[index] = answer.and_then(|answer| read(&answer, &mut reader));
            });
            if !matches!(answers.first(), Some(Err(complaint)) if Ssh::is_old(complaint)) {
                break;
            }
        }
        Ok(join(hosts.into_iter().zip(answers)))
    }

    fn to_host(&self, host: &Host, request: &Request, ssh: Ssh) -> Command {
        let Some(template) = &self.via else {
            return ssh.command(host, &self.remote_words(request), Duration::from_millis(request.deadline_ms));
        };
        let mut command = template.command(host);
        command.args([self.remote_path.as_deref().unwrap_or("stallscope"), "answer", &request.encode()]);
        command
    }

    fn through_slurm(&self, node: &slurm::Node, mut request: Request) -> Command {
        request.selection.variables.push(format!("SLURM_JOB_ID={}", node.job));
        let mut srun = slurm::srun(node);
        srun.args(self.remote_words(&request));
        srun
    }

    /// Clusters share their file systems, but a command run by ssh gets no environment's PATH. So our own folder is
    /// searched first.
    fn remote_words(&self, request: &Request) -> Vec<String> {
        if let Some(path) = &self.remote_path {
            return vec![path.trim_start_matches("~/").into(), "answer".into(), request.encode()];
        }
        let here = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
        let script = r#"test -x "$1" && exec "$1" answer "$2"; exec stallscope answer "$2""#;
        ["/bin/sh", "-c", script, "sh", &here, &request.encode()].map(String::from).into()
    }
}

fn read(answer: &Answer, reader: &mut Reader) -> Result<Snapshot, String> {
    match answer::find(&answer.output) {
        Some(snapshot) => reader.read(snapshot).map_err(|error| error.to_string()),
        None if answer.complaint.contains("stallscope") && answer.complaint.contains("not found") => {
            Err(format!("{}; install it there, or give --remote-path", answer.complaint))
        }
        None => Err(answer.complaint.clone()),
    }
}

fn explain(silence: Silence, timeout: Duration) -> String {
    match silence {
        Silence::CannotRun(program, error) => format!("cannot run {program}: {error}"),
        Silence::TimedOut => format!("no answer in {}", terminal::duration(timeout)),
        Silence::Interrupted => "the watch was interrupted before it answered".into(),
        Silence::NotAsked => "not asked before the deadline; raise --timeout or --fanout".into(),
    }
}

/// Everything is filed under the name that the host was asked by, as its own may be `localhost` or another's too.
fn join<'a>(answers: impl Iterator<Item = (&'a Host, Result<Snapshot, String>)>) -> Snapshot {
    let (mut job, mut seen) = (Snapshot::default(), HashSet::new());
    for (host, answer) in answers {
        let name = host.name().rsplit('@').next().unwrap_or_default();
        let mut part = answer.unwrap_or_else(|reason| Snapshot {
            failures: vec![Failure { host: name.into(), pid: None, reason }],
            ..Snapshot::default()
        });
        // Two names may lead to one host.
        part.processes.retain(|it| seen.insert((it.host.clone(), it.pid, it.started_at_ticks, it.rank)));
        part.processes.iter_mut().for_each(|process| process.host = name.into());
        part.failures.iter_mut().for_each(|failure| failure.host = name.into());
        job.processes.extend(part.processes);
        job.failures.extend(part.failures);
    }
    job
}
