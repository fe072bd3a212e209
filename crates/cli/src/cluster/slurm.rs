//! Reaching the nodes of a Slurm job, inside its own allocation.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, bail, ensure};

use super::fanout::{self, Silence};
use super::hosts::{self, Host};

/// These say where the cluster is and who we are. Slurm's other variables describe the job that we may be inside,
/// and `srun` would take them for options.
const KEPT_VARIABLES: [&str; 4] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS"];

pub struct Node {
    pub host: Host,
    /// The plain id, which differs from the given one for a part of an array or of a heterogeneous job.
    pub job: u64,
}

/// The value of `--slurm-job`.
pub fn parse_id(text: &str) -> Result<String, String> {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_id = text.trim().splitn(2, ['_', '+']).all(is_number);
    is_id
        .then(|| text.trim().into())
        .ok_or_else(|| "write a job's id as squeue shows it: 4021, 4021_7 or 4021+1".into())
}

pub fn nodes(job: &str, deadline: Instant) -> anyhow::Result<Vec<Node>> {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--all", "--states=all", "--format=%A %T %N", &format!("--jobs={job}")]);
    let answer = match fanout::ask(without_settings(squeue), deadline) {
        Ok(answer) => answer,
        Err(Silence::CannotRun(_, error)) => {
            bail!("cannot run squeue ({error}); use --slurm-job where Slurm is installed")
        }
        Err(_) => bail!("squeue did not answer in time; raise --timeout, or name the nodes with --hosts"),
    };
    ensure!(!answer.output.is_empty(), "Slurm does not know job {job}: {}", answer.complaint);
    from_listing(job, &String::from_utf8_lossy(&answer.output))
}

fn from_listing(job: &str, listing: &str) -> anyhow::Result<Vec<Node>> {
    let (mut nodes, mut other_state) = (Vec::new(), "");
    for line in listing.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [id, "RUNNING", list] => {
                let job = id.parse().with_context(|| format!("squeue printed `{line}`"))?;
                nodes.extend(hosts::from_list(list)?.list.into_iter().map(|host| Node { host, job }));
            }
            [_, state, ..] => other_state = state,
            _ => {}
        }
    }
    ensure!(!nodes.is_empty(), "job {job} is {}, not running", other_state.to_lowercase());
    Ok(nodes)
}

/// One step for each node: a single step over all of them would fail whole when one is down.
pub fn srun(node: &Node) -> Command {
    let mut srun = Command::new("srun");
    srun.args([format!("--jobid={}", node.job), format!("--nodelist={}", node.host.name())]);
    srun.args(["--overlap", "--nodes=1", "--ntasks=1", "--cpu-bind=none", "--mpi=none", "--chdir=/", "--quiet"]);
    srun.args(["--input=none", "--job-name=stallscope"]);
    // A step asks for all of its job's GPUs unless told otherwise, and one node has only some of them.
    srun.arg("--gres=none");
    without_settings(srun)
}

/// The job, if this is the command line of the daemon that starts a step's tasks: `slurmstepd: [4021.0]`.
pub fn job_of_step(title: &str) -> Option<u64> {
    let (job, step) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
    // That step holds a placeholder of Slurm's own.
    job.parse().ok().filter(|_| !step.starts_with("extern"))
}

fn without_settings(mut command: Command) -> Command {
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if ["SLURM_", "SRUN_", "SQUEUE_"].iter().any(|start| name.starts_with(start))
            && !KEPT_VARIABLES.contains(&&*name)
        {
            command.env_remove(name);
        }
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steps_daemon_names_its_job() {
        let titles = ["slurmstepd: [7.0]", "slurmstepd: [7.batch stepmgr]", "slurmstepd: [7.extern]", "less [7.0]"];
        assert_eq!(titles.map(job_of_step), [Some(7), Some(7), None, None]);
    }

    #[test]
    fn each_running_part_gives_its_nodes() {
        let nodes = from_listing("7", "7 RUNNING a[1-2]\n8 RUNNING b\n9 PENDING \n").unwrap();
        let found: Vec<_> = nodes.iter().map(|node| (node.host.name(), node.job)).collect();
        assert_eq!(found, [("a1", 7), ("a2", 7), ("b", 8)]);
        assert_eq!(from_listing("9", "9 PENDING \n").err().unwrap().to_string(), "job 9 is pending, not running");
        assert!(parse_id("7_2").is_ok() && parse_id("7;x").is_err() && parse_id("-7").is_err());
    }
}
