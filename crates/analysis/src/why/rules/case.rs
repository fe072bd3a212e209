//! What a rule is given, and what it gives.

use facts::{Actor, BySignal, Id, Nature, Pose, Urgency};
use rustc_hash::FxHashSet;

use crate::motion::Advance;
use crate::why::graph::{Graph, Node};
use crate::why::meeting::Timing;
use crate::why::verdict::{Cause, Verdict};

pub type Rule = (&'static str, for<'a> fn(&Case<'_, 'a>) -> Option<Ruling<'a>>);

pub enum Ruling<'a> {
    Finds(Verdict, Cause<'a>),
    Harmless,
}

pub fn stuck(cause: Cause) -> Ruling {
    Ruling::Finds(Verdict::Stuck, cause)
}

pub fn unknown(cause: Cause) -> Ruling {
    Ruling::Finds(Verdict::Unknown, cause)
}

pub fn stuck_if(is_sure: bool, cause: Cause) -> Ruling {
    if is_sure { stuck(cause) } else { unknown(cause) }
}

/// What holds for the whole snapshot, worked out once.
pub struct Circumstances {
    pub is_anything_moving: bool,
    /// Some thread waits for a client, a terminal or the like.
    pub is_serving: bool,
    /// For each process: whether a thread of it works, whether one gets on at all, and whether one can be given work
    /// from outside.
    pub is_busy: Vec<bool>,
    pub is_awake: Vec<bool>,
    pub is_listening: Vec<bool>,
    /// And whether each of its threads either sleeps without end, or waits without end for another of them.
    pub is_asleep_for_good: Vec<bool>,
    /// The main tasks, and those that they await.
    pub led_tasks: FxHashSet<Id>,
}

impl Circumstances {
    pub fn of(graph: &Graph) -> Self {
        use crate::motion::Activity::{Ticking, Working};
        let listens = |node: &Node| node.actor.listens.is_some() && !node.actor.is_runtimes() && node.part.is_none();
        let any = |test: &dyn Fn(&Node) -> bool| {
            (0..graph.families.len()).map(|it| graph.members(it).any(|id| test(&graph.nodes[id]))).collect::<Vec<_>>()
        };
        Self {
            is_anything_moving: graph.advance() == Advance::Clear,
            is_serving: graph
                .nodes
                .iter()
                .any(|it| listens(it) && !it.actor.asks_server && !it.actor.process.is_outside),
            is_asleep_for_good: any(&|node| {
                let is_inner = |wait: &facts::Wait| wait.reach == facts::Reach::Process && wait.parties.is_empty();
                let waits =
                    node.need.is_some() && !node.has_timeout() && node.actor.wait.as_ref().is_some_and(is_inner);
                !waits && node.actor.sleep_ms() != Some(u64::MAX)
            })
            .into_iter()
            .map(|may_move: bool| !may_move)
            .collect(),
            led_tasks: led_tasks(graph),
            is_busy: any(&|node| node.is_busy()),
            is_awake: any(&|node| {
                matches!(node.activity, Working | Ticking) && node.actor.purpose != facts::Purpose::Housekeeping
            }),
            is_listening: any(&|node| listens(node) && !node.actor.asks_server),
        }
    }
}

fn led_tasks(graph: &Graph) -> FxHashSet<Id> {
    let is_task = |id: &Id| graph.nodes[*id].actor.is_task();
    let mut pending: Vec<_> =
        (0..graph.nodes.len()).filter(is_task).filter(|&id| graph.nodes[id].actor.is_lead).collect();
    let mut found = FxHashSet::from_iter(pending.iter().copied());
    while let Some(id) = pending.pop() {
        let awaited = graph.nodes[id].need.iter().flat_map(|need| need.targets.iter().copied());
        pending.extend(awaited.filter(is_task).filter(|&id| found.insert(id)));
    }
    found
}

/// An actor that waits for nobody whom we can see.
pub struct Case<'g, 'a> {
    pub graph: &'g Graph<'a>,
    pub all: &'g Circumstances,
    pub id: Id,
    pub node: &'g Node<'a>,
    pub actor: &'g Actor<'a>,
    /// The most urgent of the waits that end here.
    pub demand: Option<Urgency>,
    /// The most telling of the waits between ranks that end here, its own included.
    pub timing: Option<Timing>,
    /// It is a main thread or a main task, or one of those waits for it.
    pub holds_up_lead: bool,
    /// The farthest of those that wait for it with a request.
    pub asker: Option<&'g Node<'a>>,
    /// Whether its process, or one that waits for it, has a signal handler that could end a wait, if that is known.
    has_handlers: Option<bool>,
    direct: &'g [Id],
}

impl<'g, 'a> Case<'g, 'a> {
    /// `direct` are those that wait for the root itself, and `held_up` all whose waits lead to it.
    pub fn new(graph: &'g Graph<'a>, all: &'g Circumstances, root: Id, direct: &'g [Id], held_up: &[Id]) -> Self {
        let parts = held_up.iter().chain([&root]).filter_map(|&id| graph.nodes[id].part.as_ref());
        let (node, demand) = (&graph.nodes[root], held_up.iter().filter_map(|&id| graph.demand(id)).max());
        let pressing =
            || held_up.iter().filter(|&&id| graph.demand(id) > Some(Urgency::Work)).map(|&id| &graph.nodes[id]);
        let handlers = |node: &Node| graph.families[node.actor.family].has_handlers;
        Self {
            timing: parts.map(|part| part.timing).max(),
            holds_up_lead: node.actor.is_lead || pressing().any(|node| node.actor.is_lead),
            asker: pressing().rfind(|node| node.need.as_ref().is_some_and(|need| need.nature == Nature::Reply)),
            has_handlers: pressing().map(handlers).find(|&has| has == Some(true)).unwrap_or(handlers(node)),
            actor: &node.actor,
            id: root,
            graph,
            all,
            node,
            demand,
            direct,
        }
    }

    /// Those that wait for it directly.
    pub fn waiters(&self) -> impl Iterator<Item = &'g Node<'a>> {
        self.direct.iter().map(|&id| &self.graph.nodes[id])
    }

    /// Those among them that should not have to wait long. A parent that waits for its end is none.
    pub fn pressing_waiters(&self) -> impl Iterator<Item = &'g Node<'a>> {
        self.waiters().filter(|it| it.need.as_ref().is_some_and(|need| need.nature.urgency() == Urgency::Prompt))
    }

    /// Of what it waits for itself.
    pub fn nature(&self) -> Option<Nature> {
        self.node.need.as_ref().map(|need| need.nature)
    }

    pub fn is_needed_now(&self) -> bool {
        self.demand == Some(Urgency::Prompt)
    }

    /// A signal handler may post a semaphore or write to a pipe, and many programs end that way.
    pub fn may_wait_for_signal(&self) -> bool {
        let Some(wait) = self.actor.wait.as_ref().filter(|wait| wait.nature != Nature::Handover) else { return false };
        let is_passive = self.actor.is_task() || matches!(self.actor.pose, Pose::Parked | Pose::Polls);
        is_passive
            && match wait.by_signal {
                BySignal::Maybe => wait.nature != Nature::Lock,
                BySignal::ThroughHandler => self.has_handlers != Some(false) || !self.holds_up_lead,
                BySignal::Never => false,
            }
    }

    pub fn has_handler_for_it(&self) -> bool {
        self.has_handlers == Some(true) && self.may_wait_for_signal()
    }

    pub fn is_long(&self) -> bool {
        self.timing == Some(Timing::Long)
    }
}
