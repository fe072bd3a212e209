//! Finding a job's processes on a host.

use std::collections::HashMap;

use capture::dump::{Target, rank};
use serde::{Deserialize, Serialize};
use sys::proc::{self, Dir};

use super::slurm;

/// A process is selected when it meets every condition that is given.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// Select the processes whose command line contains TEXT [default on other hosts: those started with a rank]
    #[arg(long = "match", value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub text: Option<String>,
    /// Select the processes that started with this environment variable; may be repeated
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    pub variables: Vec<String>,
}

impl Selection {
    pub fn is_given(&self) -> bool {
        self.text.is_some() || !self.variables.is_empty()
    }

    /// The selected processes that do not descend from another such.
    pub fn roots(&self) -> anyhow::Result<Vec<Target>> {
        let processes = proc::all_pids()?.into_iter().filter_map(|pid| Some((pid, Dir::of(pid).ok()?.stat().ok()?)));
        let processes: HashMap<u32, proc::Stat> = processes.filter(|(_, stat)| !stat.is_kernel_thread()).collect();
        let parent = |pid: &u32| Some(processes.get(pid)?.parent).filter(|&parent| parent != 0);
        let lineage = |pid| std::iter::successors(Some(pid), parent).take(processes.len());

        // Our own command line holds the text, and so does that of the shell or the sudo that ran us.
        let ours: Vec<u32> = lineage(std::process::id()).collect();
        let is_selected = |pid: &u32| !ours.contains(pid) && Dir::of(*pid).is_ok_and(|process| self.selects(&process));
        let selected: std::collections::BTreeSet<u32> = processes.keys().copied().filter(is_selected).collect();
        let is_root = |pid: &u32| !lineage(*pid).skip(1).any(|ancestor| selected.contains(&ancestor));
        let roots: Vec<_> = selected.iter().copied().filter(is_root).map(Target::process).collect();
        anyhow::ensure!(!roots.is_empty(), "{}", self.absence());
        Ok(roots)
    }

    fn selects(&self, process: &Dir) -> bool {
        let command = process.strings("cmdline").unwrap_or_default();
        // Another look, or a watchdog, is no part of the job.
        if command.first().is_none_or(|program| program.ends_with("stallscope"))
            || self.text.as_ref().is_some_and(|text| !command.join(" ").contains(text))
        {
            return false;
        }
        // It is closed to us for exactly the processes that we could not read either.
        let Ok(mut environment) = rank::environment_of(process) else { return false };
        // A task is its job's whatever it does to its environment.
        environment.extend(slurm_job_of(process).map(|job| format!("SLURM_JOB_ID={job}")));
        let has = |wanted: &str| {
            let is_it =
                |entry: &String| entry == wanted || entry.split_once('=').is_some_and(|entry| entry.0 == wanted);
            environment.iter().any(is_it)
        };
        self.variables.iter().all(|wanted| has(wanted))
            && (self.is_given() || rank::of(&rank::parse(environment.iter().cloned())).is_some())
    }

    fn absence(&self) -> String {
        let text = self.text.iter().map(|text| format!("`{text}` in its command line"));
        let conditions: Vec<String> = text.chain(self.variables.iter().map(|name| format!("{name} set"))).collect();
        match self.is_given() {
            true => format!("no process that this user may read has {}", conditions.join(" and ")),
            false => "no process that this user may read was started with a rank; select with --match or --env".into(),
        }
    }
}

fn slurm_job_of(task: &Dir) -> Option<u64> {
    slurm::job_of_step(&Dir::of(task.stat().ok()?.parent).ok()?.first_page("cmdline").ok()?)
}
