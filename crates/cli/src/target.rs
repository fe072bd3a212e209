//! The TARGET of `dump` and `why`, and the exit status that a snapshot earns.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use analysis::merge::Merged;
use capture::core_file::CoreReader;
use capture::dump::{self, Dumper, Options};
use model::Snapshot;

use crate::destination::{Destination, Rules};
use crate::given::Target;
use crate::{output, save, stored, wrapper};

/// How long live processes are watched, to tell which threads move. A thread that wakes once a second must be seen to.
pub const WATCH: Duration = Duration::from_millis(1020);

/// What a verdict needs: the whole tree, watched for this long.
pub fn watching(duration: Duration) -> Options {
    Options { tree: true, watch: Some(duration), samples: true, ..Options::default() }
}

const MOST_FAILURES: usize = 20;

/// The options about files that `dump` and `why` share.
#[derive(Default, clap::Args)]
pub struct Files {
    /// Also write a snapshot, which dump and why can open anywhere; - is standard output
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Replace FILE even if it is an input, a recording or a core
    #[arg(long)]
    force: bool,
    /// Look for a core file's binaries in this folder, such as a container's image
    #[arg(long, value_name = "FOLDER")]
    sysroot: Option<PathBuf>,
}

impl Files {
    /// Where the snapshot is to go. `also_read` is any input besides the targets.
    pub fn destination(&self, targets: &[Target], also_read: Option<&Path>) -> anyhow::Result<Option<Destination>> {
        self.save.as_ref().map(|name| save::destination(name, self.force, inputs(targets, also_read))).transpose()
    }

    /// The rules for another output of the same command.
    pub fn rules(&self, targets: &[Target], also_read: Option<&Path>) -> Rules {
        let inputs = inputs(targets, also_read).into_iter().chain(self.save.clone()).collect();
        Rules { force: self.force, inputs, ..Rules::default() }
    }
}

fn inputs(targets: &[Target], also_read: Option<&Path>) -> Vec<PathBuf> {
    let files = targets.iter().filter_map(|target| match target {
        Target::File(path) => Some(path.as_path()),
        Target::Live(_) => None,
    });
    files.chain(also_read).map(PathBuf::from).collect()
}

/// Reads each file, and the live processes together.
pub fn read(targets: &[Target], options: Options, files: &Files) -> anyhow::Result<Vec<Snapshot>> {
    let (mut live, mut paths) = (Vec::new(), Vec::new());
    for target in targets {
        match target {
            // A wrapper's tree holds its job, and only the wrapper's parent leads to the rest of a pipeline.
            Target::Live(target) if options.tree => live.push(target.clone()),
            Target::Live(target) => live.push(dump::Target { id: wrapper::job_of(target.id), ..target.clone() }),
            Target::File(path) => paths.push(path.clone()),
        }
    }
    if let Some(folder) = &files.sysroot {
        anyhow::ensure!(folder.is_dir(), "--sysroot {} is not a folder", folder.display());
    }
    let mut parts = stored::open(&paths, &CoreReader::new(files.sysroot.clone(), options.locals), options.locals)?;
    // Ctrl-C ends a watch early, and what it has read is still shown and saved.
    let _deferral = options.watch.map(|_| sys::signals::defer());
    parts.extend((!live.is_empty()).then(|| match options.samples {
        true => crate::slow::watch(options, &live),
        false => Dumper::new(options).dump(&live),
    }));
    Ok(parts)
}

/// Merges the parts into one job, saves it if asked, and shows it. Text goes on with what moved between the parts.
pub fn present(
    parts: Vec<Snapshot>,
    destination: Option<Destination>,
    is_text: bool,
    show: impl FnOnce(&mut Snapshot) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let Merged { mut job, earlier } = analysis::merge::merge(parts);
    if job.processes.is_empty() {
        anyhow::ensure!(!job.failures.is_empty(), "the snapshot holds no process");
        return Ok(report_failures(&job));
    }
    let saved = destination.map_or(Ok(()), |destination| save::snapshot(&destination, &job));
    show(&mut job)?;
    if is_text && !earlier.processes.is_empty() {
        let mut movement = analysis::motion::between(&runtimes::explain(&earlier), &runtimes::explain(&job));
        // Most processes were given only once.
        movement.not_read.clear();
        output::styled(|out| writeln!(out).and_then(|()| report::movement::write(&movement, false, out)))?;
    }
    let status = report_failures(&job);
    // Freeing a large job takes a while, and the process is about to end.
    std::mem::forget(job);
    saved.map(|()| status)
}

/// Tells what could not be read, and returns the exit status.
pub fn report_failures(snapshot: &Snapshot) -> ExitCode {
    let here = sys::host::name();
    let tell = if snapshot.processes.is_empty() { output::error } else { output::warning };
    for failure in snapshot.failures.iter().take(MOST_FAILURES) {
        let message = match (failure.pid, failure.host == here || failure.host.is_empty()) {
            (Some(pid), true) => format!("pid {pid}: {}", failure.reason),
            (Some(pid), false) => format!("pid {pid} on {}: {}", failure.host, failure.reason),
            (None, _) => format!("{}: {}", failure.host, failure.reason),
        };
        tell(&message);
    }
    if let Some(more @ 1..) = snapshot.failures.len().checked_sub(MOST_FAILURES) {
        tell(&format!("{more} more could not be read"));
    }
    match (snapshot.failures.is_empty(), snapshot.processes.is_empty()) {
        (true, _) => ExitCode::SUCCESS,
        (false, true) => ExitCode::FAILURE,
        (false, false) => output::PARTIAL.into(),
    }
}
