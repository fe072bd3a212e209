//! `stallscope diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use analysis::{merge, motion};
use capture::core_file::CoreReader;
use model::Snapshot;

use crate::{output, stored, target};

#[derive(clap::Args)]
#[command(after_help = "Example:
  stallscope why 1234 --save a.snap; sleep 60; stallscope why 1234 --save b.snap
  stallscope diff a.snap b.snap")]
pub struct Arguments {
    /// A snapshot, a folder of them or a core file
    before: PathBuf,
    /// Another of the same job; their order does not matter
    after: PathBuf,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Shorten nothing
    #[arg(long)]
    all: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let cores = CoreReader::new(None, false);
    let open = |path| anyhow::Ok(merge::merge(stored::open(&[path], &cores, true)?).job);
    let mut both = [open(arguments.before)?, open(arguments.after)?];
    both.sort_by_key(|job| job.processes.iter().map(|process| process.taken_at_ms).max());
    let [before, after] = &both;

    let movement = motion::between(&runtimes::explain(before), &runtimes::explain(after));
    anyhow::ensure!(movement.compared() > 0, "the two have no process in common; give two snapshots of one run");
    match arguments.json {
        true => output::json(&movement)?,
        false => output::styled(|out| report::movement::write(&movement, arguments.all, out))?,
    }
    let [before, mut after]: [Snapshot; 2] = both;
    after.failures.extend(before.failures);
    Ok(target::report_failures(&after))
}
