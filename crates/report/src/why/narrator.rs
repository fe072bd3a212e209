//! What to call an actor, and what it waits in.

use analysis::motion::Activity;
use analysis::why::{Diagnosis, Node};
use facts::{Id, Kind, Operation};

use crate::words;

pub struct Narrator<'d, 'a> {
    pub diagnosis: &'d Diagnosis<'a>,
    has_processes: bool,
    pub has_hosts: bool,
}

impl<'d, 'a> Narrator<'d, 'a> {
    pub fn new(diagnosis: &'d Diagnosis<'a>) -> Self {
        let processes = &diagnosis.graph.snapshot.processes;
        let has_hosts = processes.iter().any(|process| process.host != processes[0].host);
        Self { diagnosis, has_processes: processes.len() > 1, has_hosts }
    }

    pub fn node(&self, id: Id) -> &'d Node<'a> {
        &self.diagnosis.graph.nodes[id]
    }

    pub fn is_process(&self, id: Id) -> bool {
        self.has_processes && self.node(id).actor.is_main() && self.node(id).actor.kind == Kind::Thread
    }

    /// ` on gpu07`, if there are several hosts and this one's is known.
    pub fn on_host(&self, id: Id) -> String {
        let actor = &self.node(id).actor;
        let is_known = self.has_hosts && actor.process.was_read() && !matches!(actor.kind, Kind::Missing(_));
        if is_known { format!(" on {}", actor.process.host) } else { String::new() }
    }

    pub fn name(&self, id: Id) -> String {
        self.name_without_host(id) + &self.on_host(id)
    }

    pub fn name_without_host(&self, id: Id) -> String {
        let node = self.node(id);
        let (process, thread) = (node.actor.process, node.actor.thread);
        match node.actor.kind {
            Kind::Task { name, .. } => format!("task \"{name}\""),
            Kind::Routine { noun, id, .. } if self.has_processes => format!("{noun} {id} of pid {}", process.pid),
            Kind::Routine { noun, id, .. } => format!("{noun} {id}"),
            _ if node.is_rank => words::numbered("rank", node.rank()),
            _ if self.is_process(id) => format!("pid {} \"{}\"", process.pid, process.name),
            _ => format!("thread {} \"{}\"", thread.tid, thread.given_name().unwrap_or(&thread.name)),
        }
    }

    /// What the actor waits for or in, in a word or two.
    pub fn awaited(&self, id: Id) -> String {
        let node = self.node(id);
        let (actor, what) = (&node.actor, &node.actor.what);
        match (&node.part, what.name) {
            (Some(part), _) => in_a_row(&part.operation),
            _ if matches!(actor.kind, Kind::Missing(_)) => String::new(),
            _ if !actor.process.was_read() => "in no collective".into(),
            _ if (actor.is_stopped() || actor.has_exited()) && node.need.is_none() => {
                words::state(actor.thread.state).into()
            }
            (_, Some(name)) => format!("{} {name}", what.noun),
            _ if node.activity == Activity::Spinning && actor.wait.is_none() => "spinning".into(),
            _ if what.noun.is_empty() => words::state(actor.thread.state).into(),
            _ => what.noun.to_string(),
        }
    }

    /// `gpu07 did not answer`.
    pub fn failures(&self) -> String {
        let failures = &self.diagnosis.graph.snapshot.failures;
        let pids = words::numbered("pid", failures.iter().filter_map(|failure| failure.pid));
        let places = words::some_of(failures.iter().filter(|it| it.pid.is_none()).map(|it| it.host.clone()), 3);
        let processes = &self.diagnosis.graph.snapshot.processes;
        let is_shown = |it: &model::Failure| processes.iter().any(|one| Some(one.pid) == it.pid && one.host == it.host);
        let extent = if failures.iter().all(is_shown) { " in full" } else { "" };
        format!("{} could not be read{extent}", if places.is_empty() { pids } else { places })
    }
}

/// What the program calls the group, or else its name.
pub fn group_of(operation: &Operation) -> Option<&str> {
    operation.group.as_ref().map(|group| &**group.label.as_ref().unwrap_or(&group.name))
}

/// ` from rank 2`, ` with ranks 1,3`, or nothing for a collective.
pub fn peers(operation: &Operation) -> String {
    let legs = operation.legs();
    let way = match (legs.iter().any(|leg| leg.is_send), legs.iter().any(|leg| !leg.is_send)) {
        (false, false) => return String::new(),
        (true, false) => "to",
        (false, true) => "from",
        (true, true) => "with",
    };
    format!(" {way} {}", words::numbered("rank", legs.iter().map(|leg| leg.peer)))
}

/// `all_reduce (gloo) #4 in tensor`.
fn in_a_row(operation: &Operation) -> String {
    let backend = operation.backend.as_deref().filter(|backend| !operation.name.starts_with(backend));
    let backend = backend.map(|backend| format!(" ({backend})")).unwrap_or_default();
    let place = match (operation.sequence, group_of(operation)) {
        (Some(number), Some(group)) if operation.legs().is_empty() => format!(" #{number} in {group}"),
        _ => peers(operation),
    };
    format!("{}{backend}{place}", operation.name)
}
