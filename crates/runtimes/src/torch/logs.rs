//! From a rank's evidence to its log of operations.

use std::hash::BuildHasher;
use std::rc::Rc;

use compact_str::{CompactString, CompactStringExt, ToCompactString, format_compact};
use facts::{Family, Group, Leg, Log, Operation, Reached, Shape};
use model::{Name, Process, Stack};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::Deserialize;

use super::evidence::{Arguments, Entry, Evidence, RUNTIME, Ring, State, Tensor};
use super::ring::{closes_batch, is_queued};

pub const WORLD_LABEL: &str = "default_pg";
/// Parts of the names of the collectives whose inputs have to be of one size and type on every member.
const EQUAL_INPUTS: [&str; 6] = ["all_reduce", "allreduce", "broadcast", "all_gather", "allgather", "reduce_scatter"];
const TENSORS_SHOWN: usize = 3;
/// A job ends within this long of a timeout, so a dump that is later still was copied, and its time says nothing.
const LONGEST_SHUTDOWN_MS: u64 = 15 * 60_000;

/// What a rank's stack frames need of its evidence.
#[derive(Default)]
pub struct Known {
    pub groups: FxHashMap<String, Rc<Group>>,
    pub calls: Vec<Arguments>,
}

/// As much of a first reading as shows whether the rank got on.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Earlier {
    rings: Vec<Marks>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Marks {
    address: u64,
    count: u64,
    oldest_pending: Option<u64>,
}

/// A rank's records.
pub struct Parsed<'a> {
    /// Absent if it is damaged.
    last: Option<Evidence>,
    stacks: &'a [Stack],
    earlier: Option<Earlier>,
}

impl<'a> Parsed<'a> {
    pub fn of(process: &'a Process) -> Option<Self> {
        let mut records = process.records.iter().filter(|record| &*record.runtime == RUNTIME);
        let (last, earlier) = (records.next_back()?, records.next().and_then(|record| record.data().ok()));
        Some(Self { last: last.data().ok(), stacks: &last.stacks, earlier })
    }
}

/// Shares what the ranks of a job have in common.
#[derive(Default)]
pub struct Translator {
    groups: FxHashSet<Rc<Group>>,
    names: FxHashSet<Name>,
    /// The last collective of each dump, where its back end does not say whether it succeeded; with the process's place.
    unconfirmed: Vec<(usize, Operation)>,
    processes: usize,
}

struct Rank<'a> {
    process: &'a Process,
    stacks: &'a [Stack],
    groups: &'a FxHashMap<String, Rc<Group>>,
}

pub fn shape_of(collective: &str) -> Shape {
    if collective.starts_with("broadcast") || collective.starts_with("scatter") {
        Shape::Handout
    } else {
        Shape::Collective
    }
}

impl Translator {
    /// To be called for each process in turn.
    pub fn translate(&mut self, process: &Process, parsed: Option<&mut Parsed>, family: &mut Family) -> Known {
        self.processes += 1;
        let Some(Parsed { last, stacks, earlier }) = parsed else { return Known::default() };
        let Some(evidence) = last else {
            family
                .notices
                .push("what the snapshot holds of PyTorch is damaged, so ranks are judged by their stacks".into());
            return Known::default();
        };
        (family.job, family.is_job_local, family.has_joined) = (evidence.job, evidence.is_local, evidence.has_joined);
        family.notices.extend(evidence.problem.clone());
        if evidence.rings.iter().any(|ring| ring.is_overwritten) {
            let notice = "unfinished collectives fill PyTorch's Flight Recorder, so the first may be lost; \
                          raise TORCH_FR_BUFFER_SIZE";
            family.notices.push(notice.into());
        }
        let groups = self.groups(evidence);
        if evidence.has_joined && evidence.problem.is_none() {
            let rank = Rank { process, stacks, groups: &groups };
            let log = self.log(&rank, &evidence.rings, earlier.as_ref());
            // One look at a ring that moves tells nothing.
            family.log = (log.has_advanced || !evidence.rings.iter().any(|ring| ring.is_torn)).then(|| log.into());
        }
        Known { groups, calls: std::mem::take(&mut evidence.calls) }
    }

    fn name(&mut self, text: &str) -> Name {
        self.names.get(text).cloned().unwrap_or_else(|| {
            let name = Name::from(text);
            self.names.insert(name.clone());
            name
        })
    }

    fn groups(&mut self, evidence: &Evidence) -> FxHashMap<String, Rc<Group>> {
        let entries = evidence.rings.iter().flat_map(|ring| &ring.entries);
        let mut found: FxHashMap<&str, (&str, _)> = entries.map(|it| (&*it.group, (&*it.label, None))).collect();
        evidence.groups.iter().for_each(|group| found.entry(&group.name).or_default().1 = Some(group));
        let group = |(name, (label, listed)): (&str, (&str, Option<&super::evidence::Group>))| {
            let group = Group {
                name: self.name(name),
                label: (!matches!(label, "" | "undefined")).then(|| self.name(label)),
                members: listed.map(|group| group.members.clone()),
                is_world: label == WORLD_LABEL || listed.is_some_and(|group| group.is_world),
            };
            let shared = self.groups.get(&group).cloned().unwrap_or_else(|| Rc::new(group));
            self.groups.insert(shared.clone());
            (name.to_owned(), shared)
        };
        found.into_iter().map(group).collect()
    }

    fn log(&mut self, rank: &Rank, rings: &[Ring], earlier: Option<&Earlier>) -> Log {
        let mut log = Log::default();
        let mut pending = Vec::new();
        for ring in rings {
            let then = earlier.map(|earlier| earlier.rings.iter().find(|marks| marks.address == ring.address));
            let has_lasted = then.is_none_or(|then| then.is_some_and(|it| it.oldest_pending == ring.oldest_pending));
            log.has_advanced |= then.is_some_and(|then| !has_lasted || then.is_some_and(|it| it.count != ring.count));
            log.count = log.count.saturating_add(ring.count);
            let called = then.flatten().map_or(0, |then| ring.count.saturating_sub(then.count));
            log.called_in_watch = log.called_in_watch.saturating_add(called);
            log.usual_pause_ms = log.usual_pause_ms.max(ring.usual_pause_ms);

            let open: Vec<_> =
                ring.entries.iter().filter(|it| matches!(it.state, State::Pending | State::Failed)).collect();
            let are_one_batch = |a: &&Entry, b: &&Entry| {
                (&a.group, a.collectives, a.transfers) == (&b.group, b.collectives, b.transfers)
            };
            for batch in open.chunk_by(are_one_batch) {
                let operation = Operation { has_lasted, ..self.operation(rank, batch) };
                pending.push((batch[0].created_ms, Rc::new(operation)));
            }
            self.add_reached(&mut log, rank, ring);
            if let Some(last) = ring.entries.last().filter(|it| it.state == State::Retired && !rank.process.was_read())
            {
                let operation = self.operation(rank, &[last]);
                self.unconfirmed.push((self.processes - 1, operation));
            }
        }
        // Within one ring the order is that of the calls, whatever the clock did.
        if rings.len() > 1 {
            pending.sort_by_key(|(created_ms, _)| *created_ms);
        }
        Log { pending: pending.into_iter().map(|(_, operation)| operation).collect(), ..log }
    }

    fn add_reached(&mut self, log: &mut Log, rank: &Rank, ring: &Ring) {
        let first = log.reached.len();
        for entry in &ring.entries {
            let (group, (backend, name)) = (&rank.groups[&*entry.group], self.backend_and_name(entry));
            let is_it = |known: &Reached| Rc::ptr_eq(&known.group, group) && known.backend == backend;
            let at = log.reached[first..].iter().position(is_it).map_or(log.reached.len(), |at| first + at);
            if at == log.reached.len() {
                log.reached.push(Reached { group: group.clone(), backend, called: 0, history: Vec::new() });
            }
            let reached = &mut log.reached[at];
            reached.called = entry.collectives;
            let has_ended = matches!(entry.state, State::Completed | State::Retired);
            if has_ended && leg(&entry.name).is_none() && !closes_batch(&entry.name) {
                reached.history.push((entry.collectives, name));
            }
        }
    }

    /// As a program would call them: `NCCL` and `barrier` for `nccl:all_reduce_barrier`.
    fn backend_and_name(&mut self, entry: &Entry) -> (Option<Name>, Name) {
        let (backend, name) = entry.name.split_once(':').unwrap_or(("", &entry.name));
        let backend = if backend.starts_with("nccl") { "NCCL" } else { backend };
        let name = match name.split(' ').next().unwrap_or_default().trim_start_matches('_') {
            "all_reduce_barrier" => "barrier",
            "all_gather_base" => "all_gather_into_tensor",
            "reduce_scatter_base" => "reduce_scatter_tensor",
            "" => "collective",
            name => name,
        };
        ((!backend.is_empty()).then(|| self.name(backend)), self.name(name))
    }

    /// `batch` is one entry, or several that end together.
    fn operation(&mut self, rank: &Rank, batch: &[&Entry]) -> Operation {
        let first = batch[0];
        let (group, (backend, mut name)) = (&rank.groups[&*first.group], self.backend_and_name(first));
        let is_transfer = matches!(&*name, "send" | "recv" | "recvAnySource" | "recv_anysource");
        let mut legs = Vec::new();
        for (entry, (own, peer, is_send)) in batch.iter().filter_map(|entry| Some((entry, leg(&entry.name)?))) {
            // Some releases number the two within a communicator of their own, which says nothing of the peer.
            let members = group.members.as_ref().filter(|members| members.get(own) == rank.process.rank);
            let sizes = sizes(entry).map(|text| self.name(&text));
            legs.extend(members.and_then(|members| members.get(peer)).map(|peer| Leg { peer, is_send, sizes }));
        }
        let sends = batch.iter().filter_map(|entry| leg(&entry.name)).filter(|leg| leg.2).count();
        if is_transfer && sends > 0 && legs.iter().any(|leg| !leg.is_send) {
            name = self.name("send and recv");
        }
        let is_alone = batch.iter().filter(|entry| !closes_batch(&entry.name)).count() == 1;
        let has_equal_inputs = EQUAL_INPUTS.iter().any(|part| name.contains(part)) && !name.contains("sparse");
        let elements = |(kind, sizes): &Tensor| (kind.clone(), sizes.iter().fold(1, |n: i64, &it| n.wrapping_mul(it)));
        let signature = || FxBuildHasher.hash_one(first.tensors.iter().map(elements).collect::<Vec<_>>());
        let age_ms = rank.process.taken_at_ms.checked_sub(first.created_ms);
        let latest_ms = first.timeout_ms.saturating_add(LONGEST_SHUTDOWN_MS);
        Operation {
            shape: if is_transfer { Shape::Transfer { legs, is_receive: sends == 0 } } else { shape_of(&name) },
            group: Some(group.clone()),
            sequence: Some(if is_transfer { first.transfers } else { first.collectives }),
            sizes: sizes(first).filter(|_| is_alone).map(|text| self.name(&text)),
            signature: (is_alone && (has_equal_inputs || &*name == "reduce") && !first.tensors.is_empty())
                .then(signature),
            frames: first.stack.and_then(|at| rank.stacks.get(at)).cloned().unwrap_or_default(),
            age_ms: if rank.process.was_read() { age_ms.or(Some(0)) } else { age_ms.filter(|&age| age <= latest_ms) },
            is_queued: is_queued(&first.name),
            has_lasted: true,
            has_timed_out: batch.iter().any(|entry| entry.state == State::Failed),
            backend,
            name,
        }
    }

    /// Gloo retires a collective that failed just as one that succeeded. In a dump, one that another member never
    /// called, or called as something else, cannot have succeeded.
    pub fn doubt_unconfirmed_ends(self, families: &mut [Family]) {
        let key = |group: &Group, backend: &Option<Name>| (group.name.clone(), group.members.clone(), backend.clone());
        let mut least = FxHashMap::<_, (u64, FxHashSet<(u64, Name)>)>::default();
        let logs = families.iter().filter_map(|family| family.log.as_ref()).filter(|_| !self.unconfirmed.is_empty());
        for reached in logs.flat_map(|log| &log.reached) {
            let (called, last) =
                least.entry(key(&reached.group, &reached.backend)).or_insert((u64::MAX, Default::default()));
            *called = reached.called.min(*called);
            last.extend(reached.history.last().cloned());
        }
        for (at, operation) in self.unconfirmed {
            let (Some(group), Some(number)) = (&operation.group, operation.sequence) else { continue };
            let Some((called, last)) = least.get(&key(group, &operation.backend)) else { continue };
            let is_contradicted = (*called < number && operation.shape == Shape::Collective)
                || last.iter().any(|(other, name)| *other == number && *name != operation.name);
            if let Some(log) = families[at].log.as_mut().filter(|log| is_contradicted && log.pending.is_empty()) {
                log.reached
                    .iter_mut()
                    .filter(|it| it.group == *group)
                    .for_each(|it| it.history.retain(|it| it.0 != number));
                log.pending.push(Rc::new(operation));
            }
        }
    }
}

/// From `nccl:send 0->1` or `nccl:recv 1<-0`: the caller's number in the group, the peer's, and whether it sends.
fn leg(name: &str) -> Option<(u32, u32, bool)> {
    let numbers = name.split_once(' ')?.1;
    let (own, peer) = numbers.split_once("->").or_else(|| numbers.split_once("<-"))?;
    Some((own.parse().ok()?, peer.parse().ok()?, numbers.contains("->")))
}

/// `Float[4,2]`.
fn sizes(entry: &Entry) -> Option<CompactString> {
    let tensor = |(kind, sizes): &Tensor| {
        format_compact!("{kind}[{}]", sizes.iter().map(i64::to_compact_string).join_compact(","))
    };
    let more = (entry.tensors.len() > TENSORS_SHOWN).then(|| "…".into());
    let shown = entry.tensors.iter().take(TENSORS_SHOWN).map(tensor).chain(more);
    (!entry.tensors.is_empty()).then(|| shown.join_compact(" "))
}
