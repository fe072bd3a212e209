//! Who spends some time, and where.

use model::profile::{StackId, ThreadId};

use super::bottleneck::{Kind, Spot, Who};
use super::cast::{Cast, Part, summed};
use super::states::State;

const CALLS_SHOWN: usize = 3;
const LINES_SHOWN: usize = 3;
const LEAST_LINE: f64 = 0.08;
const MOST_FRAMES: usize = 1000;

pub fn kind_of(state: State) -> Option<Kind> {
    Some(match state {
        State::Computes | State::Faults => Kind::Compute,
        State::Queued => Kind::CpuQueue,
        State::Collects => Kind::Gc,
        State::Pages => Kind::Paging,
        State::Disk => Kind::Disk,
        State::Server => Kind::Network,
        State::Gil => Kind::Gil,
        State::Lock => Kind::Lock,
        State::Collective | State::Barrier => Kind::Straggler,
        State::Device => Kind::GpuWait,
        State::Sleeps => Kind::Sleep,
        State::Batch | State::Data | State::Room | State::Signal => Kind::Input,
        State::Join | State::Reap | State::Results | State::Idle | State::Unknown => return None,
    })
}

/// Nothing if there are no parts.
pub fn of(cast: &Cast, parts: &[Part]) -> Option<Spot> {
    let kind = |part: &Part| kind_of(cast.state(part.stack));
    // On a busy machine all work queues too, and the work is the news.
    let telling = |part: &Part| part.weight / if kind(part) == Some(Kind::CpuQueue) { 4.0 } else { 1.0 };
    let doing = summed(parts.iter().map(|part| (kind(part), telling(part)))).first()?.0;
    let threads = summed(parts.iter().map(|part| (part.thread, part.weight)));
    let path_of = |part: &Part| cast.states.of(part.stack).path();
    let typical = || parts.iter().filter(|part| kind(part) == doing);
    let paths = summed(typical().map(|part| (path_of(part), part.weight)));
    // A stack that lacks its frames is shown only if there is little else.
    let named = paths.iter().find(|path| path.0 != StackId::EMPTY && path.1 >= paths[0].1 / 8.0);
    let path = named.or(paths.first())?.0;
    let stack = summed(typical().filter(|part| path_of(part) == path).map(|part| (part.stack, part.weight))).first()?.0;

    let (stacks, total) = (&cast.profile.stacks, parts.iter().map(|part| part.weight).sum::<f64>());
    let lines =
        summed(parts.iter().filter_map(|part| Some((cast.states.calls(path_of(part)).next()?, part.weight / total))));
    let lines =
        lines.into_iter().take(LINES_SHOWN).enumerate().filter(|(place, line)| *place == 0 || line.1 >= LEAST_LINE);
    let many = || threads.iter().take_while(|thread| thread.1 >= threads[0].1 / 5.0);
    Some(Spot {
        who: who(cast, threads[0].0),
        threads: many().count(),
        are_processes: many().all(|thread| cast.is_main(thread.0)),
        frames: stacks.frames(stack).take(MOST_FRAMES).map(|id| stacks.location(id).clone()).collect(),
        path: cast.states.calls(path).take(CALLS_SHOWN).map(|id| stacks.location(id).clone()).collect(),
        lines: lines.map(|(_, (id, part))| (stacks.location(id).clone(), part)).collect(),
        is_idle: cast.state(stack) == State::Idle,
        doing: doing.map(|kind| (kind, cast.object(stack))),
    })
}

fn who(cast: &Cast, id: ThreadId) -> Who {
    let process = cast.process(id);
    let parent = cast.process_beside(id, process.parent).map(|parent| &cast.profile.processes[parent]);
    let is_wrapped = |lead| cast.member(lead).share(State::Reap) > 0.9 || !cast.member(lead).is_programs();
    let is_worker = parent.is_some_and(|parent| parent.rank == process.rank)
        && !cast.process_beside(id, process.parent).and_then(|parent| cast.lead(parent)).is_some_and(is_wrapped);
    Who {
        host: process.host.clone(),
        pid: process.pid,
        tid: cast.profile.thread(id).tid,
        rank: process.rank,
        is_rank: process.rank.is_some() && !is_worker,
        label: cast.labels[id.0 as usize].clone(),
    }
}
