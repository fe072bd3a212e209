//! Which rank of a distributed job a process is.

use std::io;
use std::sync::Arc;

use model::{Memory, Process};
use rustc_hash::FxHashMap;
use sys::launch::STAND_IN_THREAD;
use sys::proc::Dir;

use crate::space::{AddressSpace, Live};

/// The variables for the rank and the job's size. An inner launcher comes before one that may have started it.
const VARIABLES: [(&str, &str); 6] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_NTASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];
/// Programs that start ranks, here or on other hosts, and are none themselves whatever they have inherited.
const LAUNCHERS: [&str; 10] =
    ["srun", "salloc", "mpirun", "mpiexec", "orterun", "prterun", "orted", "prted", "mpiexec.hydra", "hydra_pmi_proxy"];
const MOST_VARIABLES: u64 = 4096;
/// Enough for any variable that tells a rank.
const LONGEST_RANK_ENTRY: usize = 48;
const LONGEST_ENTRY: usize = 4096;

pub type Environment = Vec<(String, String)>;

pub fn variable_names() -> Vec<&'static str> {
    VARIABLES.iter().flat_map(|&(rank, size)| [rank, size]).chain(["ENVIRONMENT", "SLURM_STEP_ID"]).collect()
}

/// The rank, and the job's size if it is given. Of two values for one name, the first counts.
pub fn of(environment: &[(String, String)]) -> Option<(u32, Option<u32>)> {
    let value = |name| Some(environment.iter().find(|entry| entry.0 == name)?.1.trim());
    let number = |name| value(name)?.parse().ok();
    // Slurm calls a batch script, and the shell of an interactive job, task 0. Their steps have no plain number.
    let is_script =
        number("SLURM_STEP_ID").map_or(value("ENVIRONMENT") == Some("BATCH"), |step: u32| step >= 0xffff_fff0);
    let mut variables = VARIABLES.iter().filter(|(rank, _)| !(is_script && *rank == "SLURM_PROCID"));
    variables.find_map(|&(rank, size)| Some((number(rank)?, number(size))))
}

/// From `NAME=value` strings, the variables that tell a rank.
pub fn parse(entries: impl IntoIterator<Item = String>) -> Environment {
    let names = variable_names();
    let pair = |entry: String| {
        entry.split_once('=').filter(|pair| names.contains(&pair.0)).map(|(name, value)| (name.into(), value.into()))
    };
    entries.into_iter().filter_map(pair).collect()
}

/// The C library's present environment, which unlike /proc's has what the program set after it started.
pub fn current_environment(space: &AddressSpace) -> Environment {
    // srun describes in its own environment the step that it starts, and keeps its script's SLURM_PROCID beside that.
    match space.code_mappings().next().is_some_and(|program| program.path.ends_with("srun")) {
        true => Vec::new(),
        false => parse(current_entries(space, LONGEST_RANK_ENTRY)),
    }
}

/// The `NAME=value` strings that a process started with; or, where a new title has overwritten those, its present ones.
pub fn environment_of(process: &Dir) -> io::Result<Vec<String>> {
    let entries = process.strings("environ")?;
    if !entries.is_empty() && entries.iter().all(|entry| entry.contains('=')) {
        return Ok(entries);
    }
    // `setproctitle` makes a copy for the C library first.
    let current = || {
        let mut space = AddressSpace::new(Arc::new(Live::open(process.id, None).ok()?), Arc::default());
        space.replace(process.maps().ok()?);
        Some(current_entries(&space, LONGEST_ENTRY))
    };
    Ok(current().unwrap_or_default().into_iter().chain(entries).collect())
}

fn current_entries(space: &AddressSpace, longest: usize) -> Vec<String> {
    // A program that uses `environ` holds the one that counts, and it is mapped first.
    let program = space.code_mappings().next().and_then(|mapping| space.module_at(mapping.start));
    let libc = space.modules_named(|name| ["libc.so", "libc-", "ld-musl"].iter().any(|start| name.starts_with(start)));
    let symbol = program.into_iter().chain(libc).find_map(|module| module.exported("__environ"));
    let Some(array) = symbol.and_then(|address| space.u64(address)) else { return Vec::new() };
    let entries = space.some_words(array, MOST_VARIABLES as usize).into_iter();
    entries.take_while(|&entry| entry != 0).filter_map(|entry| space.c_string(entry, longest)).collect()
}

/// A launcher inherits a rank from the scheduler that started it, and is none of the ranks that it starts itself.
pub fn clear_launchers(processes: &mut [Process]) {
    let index: FxHashMap<_, _> = processes.iter().enumerate().map(|(index, process)| (process.pid, index)).collect();
    let is_launcher = |process: &Process| LAUNCHERS.contains(&&*process.name);
    let stands_in = |process: &Process| process.threads.iter().any(|thread| thread.name == STAND_IN_THREAD);
    let mut launchers: Vec<_> =
        (0..processes.len()).filter(|&at| is_launcher(&processes[at]) || stands_in(&processes[at])).collect();
    for process in processes.iter().filter(|process| process.rank.is_some() && !is_launcher(process)) {
        let parent = |process: &Process| index.get(&process.parent).copied();
        let ancestors = std::iter::successors(parent(process), |&at| parent(&processes[at])).take(processes.len());
        launchers.extend(ancestors.filter(|&at| processes[at].rank != process.rank));
    }
    for at in launchers {
        (processes[at].rank, processes[at].world_size) = (None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let rank = |entries: &[&str]| of(&parse(entries.iter().map(|entry| entry.to_string())));
        assert_eq!(rank(&["SLURM_PROCID=1", "SLURM_NTASKS=2", "RANK=9", "WORLD_SIZE=16"]), Some((9, Some(16))));
        assert_eq!(rank(&["RANK=first", "PMI_RANK=3"]), Some((3, None)));
        assert_eq!(rank(&["SLURM_PROCID=0", "ENVIRONMENT=BATCH"]), None);
        assert_eq!(rank(&["SLURM_PROCID=0", "ENVIRONMENT=BATCH", "SLURM_STEP_ID=0"]), Some((0, None)));
        assert_eq!(rank(&["LOCAL_RANK=1", "RANK=-1"]), None);
    }

    #[test]
    fn a_launcher_is_no_rank_but_a_worker_keeps_its_parents() {
        let process = |(pid, parent, rank)| Process { pid, parent, rank: Some(rank), ..Process::default() };
        let mut job = [(1, 0, 0), (2, 1, 0), (3, 1, 1), (4, 3, 1)].map(process);
        clear_launchers(&mut job);
        assert_eq!(job.map(|process| process.rank), [None, Some(0), Some(1), Some(1)]);

        let mut job = [(1, 0, 2), (2, 1, 2)].map(process);
        job[0].name = "orted".into();
        clear_launchers(&mut job);
        assert_eq!(job.map(|process| process.rank), [None, Some(2)]);
    }
}
