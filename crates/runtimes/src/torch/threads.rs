//! The threads that PyTorch starts. Most of them wake throughout a hang.

use facts::{Actor, ByStack, Facts, Nature, Party, Pose, Purpose, Wait, What};
use model::Frame;

use crate::runtime::{function, is_function, starts_with_any};

/// How the names begin that PyTorch gives its threads.
const HOUSEKEEPERS: [&str; 2] = ["pt_nccl_", "pt_tcpstore"];
const HELPERS: [&str; 2] = ["pt_gloo_", "gloo_"];
pub const AUTOGRAD: &str = "pt_autograd";

/// The same by their loops, for releases that do not name them, and for core files.
pub const HOUSEKEEPING_LOOPS: [&str; 6] = [
    "c10d::ProcessGroupNCCL::Watchdog::",
    "c10d::ProcessGroupNCCL::HeartbeatMonitor::",
    "c10d::ProcessGroupNCCL::ncclCommWatchdog",
    "c10d::nccl2::ProcessGroupNCCL::timeoutWatchdog",
    "c10d::detail::LibUVStoreDaemon::run",
    "c10d::detail::TCPStoreMasterDaemon::run",
];
pub const HELPING_LOOPS: [&str; 2] = ["c10d::ProcessGroupGloo::runLoop", "gloo::transport::tcp::Loop::run"];
/// Python loops that only look after others: torchrun's agent, its timers and log tails, and the compiler's pool.
pub const MONITORS: [(&str, &str); 5] = [
    ("/torch/distributed/elastic/agent/server/api.py", "_invoke_run"),
    ("/torch/distributed/elastic/rendezvous/utils.py", "_run"),
    ("/torch/distributed/elastic/multiprocessing/tail_log.py", "tail_logfile"),
    ("/torch/distributed/elastic/timer/file_based_local_timer.py", "_watchdog_loop"),
    ("/torch/_inductor/compile_worker/utils.py", "run"),
];

#[derive(Clone, Copy)]
struct Marks {
    purpose: Option<Purpose>,
    is_nccls: bool,
    /// It rests in the autograd engine itself, and not in something that the engine called.
    rests_in_engine: bool,
}

pub fn explain(facts: &mut Facts) {
    let mut known = ByStack::default();
    for family in &mut facts.families {
        let actors = &mut facts.actors[family.threads.clone()];
        let (mut callers, mut at_work) = (Vec::new(), Vec::new());
        for (index, actor) in actors.iter_mut().enumerate() {
            let (name, marks) = (&actor.thread.name, *known.get(actor.frames, || marks(actor.frames)));
            actor.purpose = match () {
                _ if starts_with_any(name, &HOUSEKEEPERS) => Purpose::Housekeeping,
                _ if starts_with_any(name, &HELPERS) => Purpose::Helper,
                _ => marks.purpose.unwrap_or(actor.purpose),
            };
            if marks.is_nccls || name.starts_with("pt_nccl_") {
                family.device_backend = Some("NCCL");
            }
            match (name.starts_with(AUTOGRAD), marks.rests_in_engine && actor.pose == Pose::Parked) {
                (true, false) => at_work.push(Party::Thread(actor.thread.tid)),
                (false, true) => callers.push(index),
                _ => {}
            }
        }
        callers.into_iter().filter(|_| !at_work.is_empty()).for_each(|at| wait_for_backward(&mut actors[at], &at_work));
    }
}

/// A device's part of a backward pass runs on a thread of the engine, while the caller waits.
fn wait_for_backward<'a>(caller: &mut Actor<'a>, workers: &[Party<'a>]) {
    caller.what = What::new("backward", None);
    caller.wait = Some(Wait { is_inferred: true, ..Wait::new(Nature::Completion, "future", workers.iter().copied()) });
}

fn marks(frames: &[Frame]) -> Marks {
    let is_in = |loops: &[&str]| frames.iter().any(|frame| starts_with_any(function(frame), loops));
    let monitors = frames.iter().any(|frame| MONITORS.iter().any(|(file, name)| is_function(frame, file, name)));
    let is_torchs = |frame: &&Frame| frame.is_python() || starts_with_any(function(frame), &["torch::", "c10d::"]);
    Marks {
        purpose: match () {
            _ if monitors || is_in(&HOUSEKEEPING_LOOPS) => Some(Purpose::Housekeeping),
            _ => is_in(&HELPING_LOOPS).then_some(Purpose::Helper),
        },
        is_nccls: is_in(&HOUSEKEEPING_LOOPS[..4]),
        rests_in_engine: frames.iter().find(is_torchs).is_some_and(|frame| {
            starts_with_any(function(frame), &["torch::autograd::ReadyQueue::pop", "torch::autograd::Engine::"])
        }),
    }
}
