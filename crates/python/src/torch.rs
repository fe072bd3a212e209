//! PyTorch: the rank, the collective that a thread is in, and the DataLoader worker that it waits for.

use model::Name;
use model::python::{Awaited, Owner, PythonWait};

use crate::Frame;
use crate::survey::Surveyor;

const C10D: &str = "/torch/distributed/distributed_c10d.py";
const DATALOADER: &str = "/torch/utils/data/dataloader.py";

/// How the names begin of the functions in `torch.distributed` that wait for other ranks.
const COLLECTIVES: [&str; 16] = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "_all_gather",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "gather",
    "init_process_group",
    "monitored_barrier",
    "new_group",
    "recv",
    "reduce",
    "_reduce_scatter",
    "scatter",
    "send",
];

/// The collective that the program called; it may be made of others.
pub(crate) fn collective(frames: &[&Frame]) -> Option<Name> {
    let mut calls =
        frames.iter().rev().filter(|frame| frame.code.file.ends_with(C10D)).map(|frame| &frame.code.function);
    calls.find(|function| COLLECTIVES.iter().any(|start| function.starts_with(start))).cloned()
}

impl Surveyor<'_> {
    /// The wait of a multi-process iterator for its next batch. The owner's pid is as the process sees it.
    pub fn batch_wait(&self, frames: &[&Frame]) -> Option<PythonWait> {
        let heap = &self.heap;
        let iterator = heap.variable(frames.iter().find(|frame| frame.is(DATALOADER, "_get_data"))?, "self")?;
        let field = |name| heap.attribute(iterator, name);
        let due: u64 = heap.number(field("_rcvd_idx")?)?;
        let worker = || {
            let tasks = heap.entries(field("_task_info")?)?;
            let task = tasks.iter().find(|(index, _)| heap.number(*index) == Some(due))?.1;
            let index: usize = heap.number(*heap.items(task)?.first()?)?;
            heap.number(heap.attribute(*heap.items(field("_workers")?)?.get(index)?, "_popen.pid")?)
        };
        let name = Some(format!("batch {due}"));
        Some(PythonWait {
            name,
            owner: worker().map(Owner::Process),
            ..PythonWait::new(Awaited::Batch, Some(iterator))
        })
    }

    /// The rank and the world size of the default process group, or of the one being set up.
    pub fn torch_rank(&self) -> Option<(u32, u32)> {
        let heap = &self.heap;
        let c10d = self.module("torch.distributed.distributed_c10d")?;
        let established = || {
            let group = heap.attribute(c10d, "_world._default_pg")?;
            let members = heap.entries(heap.attribute(c10d, "_pg_group_ranks")?)?;
            let size = u32::try_from(heap.body(members.iter().find(|entry| entry.0 == group)?.1, 0)?).ok()?;
            Some((self.rank_in_group(group, size).or_else(|| self.rank_in_excepthook())?, size))
        };
        let starting = || {
            let is_start = |frame: &&&Frame| frame.is(C10D, "init_process_group");
            let frame = self.stacks().find_map(|(_, frames)| frames.iter().find(is_start).copied())?;
            Some((heap.number(heap.variable(frame, "rank")?)?, heap.number(heap.variable(frame, "world_size")?)?))
        };
        established().or_else(starting).filter(|(rank, size)| rank < size)
    }

    /// A `c10d::ProcessGroup` holds a vtable, reference counts, the store, the rank and the size.
    /// The size, known from Python, confirms the layout.
    fn rank_in_group(&self, group: u64, size: u32) -> Option<u32> {
        let native = self.heap.body(group, 0)?;
        // The counts take one word or two, depending on the release.
        let rank_at = |offset| {
            let pair = self.heap.word(native, offset)?;
            (pair >> 32 == u64::from(size)).then_some(pair as u32)
        };
        rank_at(24).or_else(|| rank_at(32))
    }

    /// `init_process_group` installs a hook that writes `[rank2]` before each line of a traceback.
    fn rank_in_excepthook(&self) -> Option<u32> {
        let heap = &self.heap;
        let hook = heap.get(self.sys?, "excepthook").filter(|&hook| heap.is_named(hook, "function"))?;
        heap.items(heap.pointer(hook, heap.layout.function_closure)?)?.into_iter().find_map(|cell| {
            heap.string(heap.through_cell(cell)?)?.strip_prefix("[rank")?.strip_suffix(']')?.parse().ok()
        })
    }
}
