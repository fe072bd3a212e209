//! Shells, and other programs whose whole purpose is to wait for the one that they started.

use facts::{Facts, Purpose};
use model::Process;

use crate::runtime::Runtime;

const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "fish", "tcsh", "csh"];
const STARTERS: [&str; 10] =
    ["sudo", "su", "runuser", "time", "timeout", "unshare", "nsenter", "setsid", "uv", "script"];
const SUPERVISORS: [&str; 7] =
    ["tini", "dumb-init", "docker-init", "bwrap", "slurmstepd", "slurm_script", "stallscope"];

pub struct Shell;

impl Runtime for Shell {
    fn explain(&self, facts: &mut Facts) {
        let wrappers = facts.snapshot.processes.iter().zip(&facts.families).filter(|(process, _)| is_wrapper(process));
        for (_, family) in wrappers {
            facts.actors[family.threads.clone()].iter_mut().for_each(|actor| actor.purpose = Purpose::Wrapper);
        }
    }
}

fn is_wrapper(process: &Process) -> bool {
    let is_one = |name: &str| [&SHELLS[..], &STARTERS, &SUPERVISORS].iter().any(|names| names.contains(&name));
    // A script's process is named after the script.
    let program = process.command.first().and_then(|path| path.rsplit('/').next());
    is_one(&process.name) || program.is_some_and(|name| is_one(name.trim_start_matches('-')))
}
