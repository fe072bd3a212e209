//! What PyTorch's frames say about sampled time.

use facts::{Meaning, Purport};
use model::profile::{Kind, Location};

use super::calls::waits_for_ranks;
use super::threads::{HELPING_LOOPS, HOUSEKEEPING_LOOPS, MONITORS};
use crate::runtime::starts_with_any;

const FUNCTIONS: [(&str, &str, Meaning); 7] = [
    ("/torch/utils/data/dataloader.py", "_get_data", Meaning::Call(Purport::Batch)),
    ("/torch/utils/data/dataloader.py", "_try_get_data", Meaning::Call(Purport::Batch)),
    ("/torch/utils/data/_utils/worker.py", "_worker_loop", Meaning::LoaderWorker),
    ("/torch/utils/data/_utils/fetch.py", "fetch", Meaning::Loading),
    ("/torch/utils/data/_utils/pin_memory.py", "_pin_memory_loop", Meaning::Housekeeping),
    ("/torch/multiprocessing/spawn.py", "join", Meaning::Call(Purport::Reap)),
    ("/torch/cuda/__init__.py", "synchronize", Meaning::Call(Purport::DeviceWait)),
];

pub fn meaning(location: &Location) -> Option<Meaning> {
    let name = &*location.name;
    if location.kind == Kind::Python {
        let file = location.file.as_deref()?;
        let is = |end: &str, function: &str| name == function && file.ends_with(end);
        return match FUNCTIONS.iter().find(|(end, function, _)| is(end, function)) {
            Some(known) => Some(known.2),
            None if MONITORS.iter().any(|(end, function)| is(end, function)) => Some(Meaning::Housekeeping),
            None => waits_for_ranks(file, name).then_some(Meaning::Call(Purport::Collective)),
        };
    }
    let method = name.strip_prefix("c10d::").and_then(|rest| rest.split('(').next()?.rsplit_once("::"));
    Some(match method {
        _ if starts_with_any(name, &HOUSEKEEPING_LOOPS) => Meaning::Housekeeping,
        _ if starts_with_any(name, &HELPING_LOOPS) => Meaning::Helper,
        Some((class, "wait" | "synchronize")) if class.contains("Work") => Meaning::Call(Purport::Collective),
        Some((_, "finalize_backward" | "sync_bucket_indices")) => Meaning::Call(Purport::Collective),
        // A device's part of a backward pass runs on a thread of the engine, while the caller waits.
        _ if name.starts_with("torch::autograd::ReadyQueue::pop") => Meaning::Call(Purport::Join),
        _ if starts_with_any(name, &["c10d::", "gloo::"]) => Meaning::Plumbing,
        _ => return None,
    })
}
