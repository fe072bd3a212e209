//! What the Python objects of `torch.distributed` tell: the rank, the job, the groups, and each call's arguments.

use std::hash::Hasher;

use facts::Members;
use python::{Frame, Surveyor};

use super::calls::{C10D, python_call};
use super::evidence::{Arguments, Evidence, Group};

const MODULE: &str = "torch.distributed.distributed_c10d";
const MOST_GROUPS: usize = 4096;
const VARIABLES: [&str; 5] = ["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "WORLD_SIZE", "LOCAL_WORLD_SIZE"];

fn starting_frame<'a>(python: &Surveyor<'a>) -> Option<&'a Frame> {
    python.stacks().find_map(|(_, frames)| frames.iter().find(|frame| frame.is(C10D, "init_process_group")).copied())
}

/// The rank and the world size of the default process group, or of the one being set up.
pub fn rank(python: &Surveyor) -> Option<(u32, u32)> {
    let (heap, c10d) = (&python.heap, python.module(MODULE)?);
    let established = || {
        let group = heap.attribute(c10d, "_world._default_pg")?;
        let members = heap.entries(heap.attribute(c10d, "_pg_group_ranks")?)?;
        let size = u32::try_from(heap.body(members.iter().find(|entry| entry.0 == group)?.1, 0)?).ok()?;
        Some((rank_in_group(python, group, size).or_else(|| rank_in_excepthook(python))?, size))
    };
    let starting = || {
        let frame = starting_frame(python)?;
        Some((heap.number(heap.variable(frame, "rank")?)?, heap.number(heap.variable(frame, "world_size")?)?))
    };
    established().or_else(starting).filter(|(rank, size)| rank < size)
}

/// A `c10d::ProcessGroup` holds a vtable, reference counts, the store, the rank and the size.
/// The size, known from Python, confirms the layout.
fn rank_in_group(python: &Surveyor, group: u64, size: u32) -> Option<u32> {
    let native = python.heap.body(group, 0)?;
    // The counts take one word or two, depending on the release.
    let rank_at = |offset| {
        let pair = python.heap.word(native, offset)?;
        (pair >> 32 == u64::from(size)).then_some(pair as u32)
    };
    rank_at(24).or_else(|| rank_at(32))
}

/// `init_process_group` installs a hook that writes `[rank2]` before each line of a traceback.
fn rank_in_excepthook(python: &Surveyor) -> Option<u32> {
    let heap = &python.heap;
    let hook = heap.get(python.sys?, "excepthook").filter(|&hook| heap.is_named(hook, "function"))?;
    heap.items(heap.pointer(hook, heap.layout.function_closure)?)?
        .into_iter()
        .find_map(|cell| heap.string(heap.through_cell(cell)?)?.strip_prefix("[rank")?.strip_suffix(']')?.parse().ok())
}

/// All but the Flight Recorder.
pub fn read(python: &Surveyor) -> Evidence {
    let groups = groups(python).unwrap_or_default();
    let call =
        |(thread, frames): (&python::Seen, _)| Some(arguments(python, thread.tid, python_call(frames)?, &groups));
    Evidence {
        calls: python.stacks().filter_map(call).collect(),
        has_joined: groups.iter().any(|(_, group)| group.is_world),
        groups: groups.into_iter().map(|(_, group)| group).collect(),
        ..job(python)
    }
}

fn job(python: &Surveyor) -> Evidence {
    let heap = &python.heap;
    let environment = python.environment(&VARIABLES).unwrap_or_default();
    let [address, port, run, size, local_size] =
        VARIABLES.map(|name| environment.iter().find(|entry| entry.0 == name).map(|entry| entry.1.as_str()));
    let chosen = || heap.string(heap.attribute(python.module(MODULE)?, "_default_pg_init_method")?);
    let method = chosen().or_else(|| heap.string(heap.variable(starting_frame(python)?, "init_method")?));
    let place = match method.as_deref().filter(|method| !method.starts_with("env:")) {
        Some(method) => method.split('?').next().map(|url| url.trim_start_matches("tcp://").to_owned()),
        None => address.zip(port).map(|(address, port)| format!("{address}:{port}")),
    };
    let is_loopback = |place: &String| ["127.", "localhost:", "::1:", "[::1]"].iter().any(|it| place.starts_with(it));
    let hash = |place: &String| {
        let mut hasher = rustc_hash::FxHasher::default();
        hasher.write(format!("{place} {}", run.unwrap_or_default()).as_bytes());
        hasher.finish()
    };
    Evidence {
        job: place.as_ref().map(hash),
        // The first of several hosts may meet the others at its own loopback address.
        is_local: local_size.map_or(place.as_ref().is_some_and(is_loopback), |local| Some(local) == size),
        ..Evidence::default()
    }
}

/// Each group that the process is in, with its Python object. Gloo's recorder does not list them truly.
fn groups(python: &Surveyor) -> Option<Vec<(u64, Group)>> {
    let (heap, c10d) = (&python.heap, python.module(MODULE)?);
    let table = |name| heap.entries(heap.attribute(c10d, name)?);
    let (names, world) = (table("_pg_names")?, heap.attribute(c10d, "_world._default_pg")?);
    let names: rustc_hash::FxHashMap<_, _> = names.into_iter().collect();
    let group = |(object, ranks): (u64, u64)| {
        let members = match object == world {
            true => Members::all(u32::try_from(heap.body(ranks, 0)?).ok()?),
            false => {
                heap.entries(ranks)?.into_iter().map(|(rank, _)| heap.number::<u32>(rank)).collect::<Option<_>>()?
            }
        };
        let name = heap.string(*names.get(&object)?)?.to_string();
        Some((object, Group { name, members, is_world: object == world }))
    };
    Some(table("_pg_group_ranks")?.into_iter().filter_map(group).take(MOST_GROUPS).collect())
}

fn arguments(python: &Surveyor, tid: u32, call: &Frame, groups: &[(u64, Group)]) -> Arguments {
    let heap = &python.heap;
    let number = |name| heap.number::<u32>(heap.variable(call, name)?);
    let group = heap.variable(call, "group").and_then(|given| {
        let is_default = heap.is_named(given, "NoneType");
        groups.iter().find(|(object, group)| if is_default { group.is_world } else { *object == given })
    });
    let in_group = |name| group?.1.members.get(number(name)?);
    let ranks = || -> Option<_> {
        heap.items(heap.variable(call, "ranks")?)?.into_iter().map(|rank| heap.number::<u32>(rank)).collect()
    };
    let members = ranks().map(|mut ranks: Vec<u32>| {
        ranks.sort_unstable();
        ranks.into_iter().collect()
    });
    let peer = ["src", "dst"]
        .into_iter()
        .find_map(number)
        .or_else(|| ["group_src", "group_dst"].into_iter().find_map(in_group));
    Arguments { tid, group: group.map(|(_, group)| group.name.clone()), members, peer }
}
