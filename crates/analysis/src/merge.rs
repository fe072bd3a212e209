//! Several snapshots as one job.

use model::{Process, Snapshot};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Merged {
    /// The latest reading of each process.
    pub job: Snapshot,
    /// The first reading of each process that was read at several times.
    pub earlier: Snapshot,
}

pub fn merge(parts: Vec<Snapshot>) -> Merged {
    let mut job = Snapshot::default();
    job.processes.reserve(parts.iter().map(|part| part.processes.len()).sum());
    let mut places: FxHashMap<(String, u32, Option<u32>), usize> = FxHashMap::default();
    let mut earlier: FxHashMap<usize, Process> = FxHashMap::default();
    let mut hosts = Namesakes::default();
    for mut part in parts {
        hosts.tell_apart(&mut part.processes);
        job.failures.append(&mut part.failures);
        for mut process in part.processes {
            // A rank that is known only from its dump has no pid.
            let key = (process.host.clone(), process.pid, process.rank.filter(|_| !process.was_read()));
            let place = *places.entry(key).or_insert(job.processes.len());
            let Some(kept) = job.processes.get_mut(place) else {
                job.processes.push(process);
                continue;
            };
            if process.taken_at_ms > kept.taken_at_ms {
                std::mem::swap(kept, &mut process);
            }
            let first_at = earlier.get(&place).unwrap_or(kept).taken_at_ms;
            if process.taken_at_ms < first_at {
                earlier.insert(place, process);
            }
        }
    }
    let mut seen = FxHashSet::default();
    job.failures.retain(|failure| seen.insert((failure.host.clone(), failure.pid, failure.reason.clone())));
    Merged { job, earlier: Snapshot { processes: earlier.into_values().collect(), ..Snapshot::default() } }
}

/// Containers often share a host name and use the same pids. Their ranks tell them apart.
#[derive(Default)]
struct Namesakes {
    /// For a host and a pid, the number of each rank that was seen there.
    numbers: FxHashMap<(String, u32), FxHashMap<u32, usize>>,
    issued: usize,
}

impl Namesakes {
    fn tell_apart(&mut self, processes: &mut [Process]) {
        let mut renamed: FxHashMap<String, usize> = FxHashMap::default();
        let ranked = || {
            processes
                .iter()
                .filter(|it| it.was_read())
                .filter_map(|process| Some(((process.host.clone(), process.pid), process.rank?)))
        };
        for (place, rank) in ranked() {
            if let Some(ranks) = self.numbers.get(&place) {
                renamed.entry(place.0).or_insert_with(|| {
                    ranks.get(&rank).copied().unwrap_or_else(|| {
                        self.issued += 1;
                        self.issued
                    })
                });
            }
        }
        for (place, rank) in ranked() {
            let number = renamed.get(&place.0).copied().unwrap_or(0);
            self.numbers.entry(place).or_default().insert(rank, number);
        }
        for process in processes {
            if let Some(number @ 1..) = renamed.get(&process.host) {
                process.host = format!("{}#{}", process.host, number + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(rank: u32, taken_at_ms: u64) -> Snapshot {
        let process = |pid, rank| Process { host: "box".into(), pid, rank, taken_at_ms, ..Process::default() };
        Snapshot { processes: vec![process(1, Some(rank)), process(2, None)], ..Snapshot::default() }
    }

    fn listed(processes: &[Process]) -> Vec<(&str, u32, u64)> {
        let mut list: Vec<_> = processes.iter().map(|it| (&*it.host, it.pid, it.taken_at_ms)).collect();
        list.sort();
        list
    }

    #[test]
    fn the_latest_reading_counts_and_the_first_is_kept_beside_it() {
        let merged = merge(vec![part(0, 20), part(0, 30), part(0, 10), part(0, 30)]);
        assert_eq!(listed(&merged.job.processes), [("box", 1, 30), ("box", 2, 30)]);
        assert_eq!(listed(&merged.earlier.processes), [("box", 1, 10), ("box", 2, 10)]);
        assert!(merge(vec![part(0, 20), part(0, 20)]).earlier.processes.is_empty());
    }

    #[test]
    fn containers_of_one_name_stay_apart() {
        let merged = merge(vec![part(0, 10), part(1, 10), part(1, 20)]);
        assert_eq!(listed(&merged.job.processes), [("box", 1, 10), ("box", 2, 10), ("box#2", 1, 20), ("box#2", 2, 20)]);
        assert_eq!(listed(&merged.earlier.processes), [("box#2", 1, 10), ("box#2", 2, 10)]);
    }
}
