//! The words for what a runtime has told of a hang: traps, signal handlers, deaths, connections and cures.

use std::time::Duration;

use analysis::why::{Cause, Finding, Verdict};
use facts::{Id, Loss, Nature, Rut, Trap};
use model::Death;

use super::narrator::Narrator;
use crate::terminal::{duration, size};
use crate::words;

const MOST_DEATHS: usize = 3;
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

fn signal(number: u32) -> String {
    let name = SIGNALS.get((number as usize).wrapping_sub(1));
    name.map_or_else(|| format!("signal {number}"), |name| format!("SIG{name}"))
}

pub fn death(death: &Death) -> String {
    match death.status {
        ..0 => format!("was killed by {}", signal(death.status.unsigned_abs())),
        status => format!("exited with status {status}"),
    }
}

impl Narrator<'_, '_> {
    pub(super) fn trapped(&self, id: Id) -> String {
        let awaited = self.awaited(id);
        match self.node(id).actor.trouble().trap {
            Some(Trap::LeftByFork { library: Some(library), .. }) => {
                format!("was forked, and waits for the threads of {library}, which stayed in its parent")
            }
            Some(Trap::LeftByFork { .. }) => {
                format!("was forked, and waits in {awaited} for a thread that stayed in its parent")
            }
            Some(Trap::HolderDied) => format!("waits for {awaited}, whose holder has died"),
            Some(Trap::SleeperDied) => format!("waits in {awaited} for a sleeper to wake, and the sleeper has died"),
            Some(Trap::WorkLost(loss)) => {
                let why = match loss {
                    Loss::WorkerReplaced => "a worker died and was replaced, and the work in its hands is lost",
                    Loss::WorkersKeepDying => "its workers have all died and been replaced during the watch",
                    Loss::CollectorEnded => "the pool's thread that collects results has died",
                    Loss::Unexplained => "every worker is idle, so the work is lost, as when a worker has died",
                };
                format!("waits in {awaited}, but {why}")
            }
            Some(Trap::Unscheduled { is_sure: true }) => {
                format!("waits in {awaited} for work that no worker runs: it has not been scheduled")
            }
            Some(Trap::Unscheduled { .. }) => {
                format!("waits in {awaited} for work that is on a node that was not read, or has not been scheduled")
            }
            Some(Trap::PeersMissing { arrived, size }) => {
                format!("waits in {awaited} for its peers, with {arrived} of {size} processes seen to have arrived")
            }
            Some(Trap::NobodyReleases) => {
                let is_lock = self.node(id).need.as_ref().is_some_and(|need| need.nature == Nature::Lock);
                let act = if is_lock { "unlock it" } else { "count it down" };
                format!("waits for {awaited}, and no {} is found that will {act}", self.noun(&[id]))
            }
            Some(Trap::DelaysSafepoint) => "does not stop for a safepoint, and holds up every thread that has".into(),
            None => format!("waits in {awaited}"),
        }
    }

    pub(super) fn in_rut(&self, id: Id) -> Option<String> {
        Some(match self.node(id).actor.trouble().rut? {
            Rut::OneCall(Some(noun), _) => format!("is busy in one call of {noun}, which may never return"),
            Rut::OneCall(None, _) => "is busy in one call, which may be long work or may never return".into(),
            Rut::Asks => "is busy in a loop in which no variable changes, as when it polls".into(),
        })
    }

    /// ` (sent 3 s ago, ...)`, for a thread that waits on one TCP connection.
    pub(super) fn traffic(&self, id: Id) -> String {
        let on = self.node(id).actor.thread.wait.as_ref().and_then(|wait| wait.on.as_ref());
        let Some(traffic) = on.and_then(|on| on.connection.as_ref()?.traffic) else { return String::new() };
        let ago = |verb, ms: Option<u32>| match ms {
            Some(ms) => format!("last byte {verb} {} ago", duration(Duration::from_millis(ms.into()))),
            None => format!("nothing {verb}"),
        };
        let (sent, received) = (ago("sent", traffic.sent_ms_ago), ago("received", traffic.received_ms_ago));
        let (unsent, unread) = (size(traffic.send_queue.into()), size(traffic.receive_queue.into()));
        format!("{sent}, {received}; {unsent} in the send queue, {unread} in the receive queue")
    }

    /// `, inside its handler of SIGTERM`.
    pub(super) fn in_handler(&self, finding: &Finding) -> String {
        let handler = finding.culprits.iter().find_map(|&id| self.node(id).actor.trouble().handler);
        handler.map_or_else(String::new, |handler| match handler.signal {
            Some(number) => format!(", inside the signal handler for {}", signal(number.into())),
            None => ", inside a signal handler".into(),
        })
    }

    /// The failed children of the culprit's process and of its ancestors.
    pub(super) fn deaths(&self, finding: &Finding) -> Vec<Death> {
        let graph = &self.diagnosis.graph;
        let culprit = self.node(finding.culprits[0]).actor.process;
        let parent = |process: &&model::Process| {
            graph.snapshot.processes.iter().find(|it| it.pid == process.parent && it.host == process.host)
        };
        let pids: Vec<_> = std::iter::successors(Some(culprit), parent).take(3).map(|it| it.pid).collect();
        let families = graph.snapshot.processes.iter().zip(&graph.families);
        let related = families.filter(|(process, _)| process.host == culprit.host && pids.contains(&process.pid));
        let mut deaths: Vec<_> = related.flat_map(|(_, family)| family.deaths.iter().copied()).collect();
        deaths.sort_unstable();
        deaths.dedup();
        deaths
    }

    /// Whole sentences that the headline has no room for.
    pub fn remarks(&self, finding: &Finding) -> Vec<String> {
        let mut remarks = Vec::new();
        for actor in finding.culprits.iter().take(2).map(|&id| &self.node(id).actor) {
            let Some(handler) = actor.trouble().handler else { continue };
            let roles = self.diagnosis.graph.roles.of(actor.process, actor.frames);
            let outer = || actor.frames.iter().zip(&*roles).skip(handler.interrupted);
            let (Some(own), Some((inner, _))) = (actor.frames.get(handler.frame), outer().next()) else { continue };
            let caller = outer().find(|(it, role)| **role == facts::Role::Own && it.is_python() == inner.is_python());
            let caller = caller.filter(|(frame, _)| !std::ptr::eq(*frame, inner));
            let caller = caller.map(|(frame, _)| format!(", called from {}", words::place(frame))).unwrap_or_default();
            let (own, inner) = (words::place(own), words::place(inner));
            remarks.push(format!(
                "The signal handler {own} interrupted {inner}{caller}, which cannot go on until it returns."
            ));
        }
        let asks = |id: &&Id| {
            let actor = &self.node(**id).actor;
            actor.asks_server || actor.wait.as_ref().is_some_and(|it| it.via == "socket" && it.nature == Nature::Output)
        };
        let asker = finding.culprits.iter().take(1).chain(finding.chain.iter().map(|step| &step[0])).find(asks);
        if let Some((id, traffic)) = asker.map(|&id| (id, self.traffic(id))).filter(|it| !it.1.is_empty()) {
            let object = self.node(id).actor.thread.wait.as_ref().and_then(|wait| wait.object.as_deref());
            remarks.push(format!("On {}: {traffic}.", object.unwrap_or("its connection")));
        }
        let first = &self.node(finding.culprits[0]).actor;
        if first.process.is_forked
            && !first.is_task()
            && matches!(finding.cause, Cause::Unwakeable | Cause::OwnerUnknown)
        {
            remarks.push(
                "Its process was forked, so it has its parent's locks and pools, and none of its other threads.".into(),
            );
        }
        if matches!(
            finding.cause,
            Cause::Trapped | Cause::Unwakeable | Cause::OwnerUnknown | Cause::RankMissing | Cause::Cycle | Cause::Polls
        ) {
            let deaths = self.deaths(finding);
            let told = deaths.iter().map(|it| format!("pid {} {}", it.pid, death(it)));
            remarks
                .extend((!deaths.is_empty()).then(|| format!("Died earlier: {}.", words::some_of(told, MOST_DEATHS))));
        }
        remarks
    }

    /// What usually helps.
    pub fn cure(&self, finding: &Finding) -> Option<&'static str> {
        let troubles = || finding.culprits.iter().map(|&id| self.node(id).actor.trouble());
        let own = troubles().filter(|it| it.trap.is_none() || finding.cause == Cause::Trapped).find_map(|it| it.cure);
        let of_cycle = || troubles().filter(|_| finding.cause == Cause::Cycle).find_map(|it| it.cycle_cure);
        own.or_else(of_cycle).filter(|_| finding.verdict >= Verdict::Unknown)
    }
}
