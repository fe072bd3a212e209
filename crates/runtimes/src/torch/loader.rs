//! The DataLoader worker that a thread waits for.

use model::python::{Awaited, Owner, PythonWait};
use python::{Frame, Surveyor};

const DATALOADER: &str = "/torch/utils/data/dataloader.py";

/// The wait of a multi-process iterator for its next batch. The owner's pid is as the process sees it.
pub fn batch_wait(python: &Surveyor, frames: &[&Frame]) -> Option<PythonWait> {
    let heap = &python.heap;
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
    Some(PythonWait { name, owner: worker().map(Owner::Process), ..PythonWait::new(Awaited::Batch, Some(iterator)) })
}
