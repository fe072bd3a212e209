//! What a rule is given, and what it gives.

use facts::{Actor, Id, Urgency};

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
}

impl Circumstances {
    pub fn of(graph: &Graph) -> Self {
        use crate::motion::Activity::{Ticking, Working};
        let listens = |node: &Node| node.actor.listens.is_some() && !node.actor.is_runtimes() && node.part.is_none();
        let any = |test: &dyn Fn(&Node) -> bool| {
            graph.families.iter().map(|family| graph.nodes[family.threads.clone()].iter().any(test)).collect()
        };
        Self {
            is_anything_moving: graph.advance() == Advance::Clear,
            is_serving: graph.nodes.iter().any(|node| listens(node) && !node.actor.asks_server),
            is_busy: any(&|node| node.is_busy()),
            is_awake: any(&|node| {
                matches!(node.activity, Working | Ticking) && node.actor.purpose != facts::Purpose::Housekeeping
            }),
            is_listening: any(&|node| listens(node) && !node.actor.asks_server),
        }
    }
}

/// An actor that waits for nobody whom we can see.
pub struct Case<'g, 'a> {
    pub graph: &'g Graph<'a>,
    pub all: &'g Circumstances,
    pub node: &'g Node<'a>,
    pub actor: &'g Actor<'a>,
    /// The most urgent of the waits that end here.
    pub demand: Option<Urgency>,
    /// The most telling of the waits between ranks that end here, its own included.
    pub timing: Option<Timing>,
    direct: &'g [Id],
}

impl<'g, 'a> Case<'g, 'a> {
    /// `direct` are those that wait for the root itself, and `held_up` all whose waits lead to it.
    pub fn new(graph: &'g Graph<'a>, all: &'g Circumstances, root: Id, direct: &'g [Id], held_up: &[Id]) -> Self {
        let parts = held_up.iter().chain([&root]).filter_map(|&id| graph.nodes[id].part.as_ref());
        let (node, demand) = (&graph.nodes[root], held_up.iter().filter_map(|&id| graph.demand(id)).max());
        Self { graph, all, node, actor: &node.actor, demand, timing: parts.map(|part| part.timing).max(), direct }
    }

    /// Those that wait for it directly.
    pub fn waiters(&self) -> impl Iterator<Item = &'g Node<'a>> {
        self.direct.iter().map(|&id| &self.graph.nodes[id])
    }

    /// Those among them that should not have to wait long. A parent that waits for its end is none.
    pub fn pressing_waiters(&self) -> impl Iterator<Item = &'g Node<'a>> {
        self.waiters().filter(|it| it.need.as_ref().is_some_and(|need| need.nature.urgency() == Urgency::Prompt))
    }

    pub fn is_needed_now(&self) -> bool {
        self.demand == Some(Urgency::Prompt)
    }

    pub fn is_long(&self) -> bool {
        self.timing == Some(Timing::Long)
    }
}
