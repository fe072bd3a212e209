//! Why a culprit is one.

use std::time::Duration;

use analysis::motion::Activity;
use analysis::why::{Cause, Finding, Verdict};
use facts::{Id, Kind, Nature, Party, Pose, Reach};

use super::narrator::Narrator;
use crate::terminal::duration;

impl Narrator<'_, '_> {
    /// What it holds or holds up, and why it does not act.
    pub fn reason(&self, finding: &Finding, id: Id) -> String {
        let is_held = |waiter: &Id| {
            let node = self.node(*waiter);
            node.next == Some(id)
                && node.need.as_ref().is_some_and(|it| matches!(it.nature, Nature::Lock | Nature::Latch))
        };
        // Only a cycle's members, and the first culprit, have anyone waiting for them.
        let is_awaited = finding.cause == Cause::Cycle || finding.culprits.first() == Some(&id);
        match finding.culprits.iter().chain(&finding.waiters).copied().take_while(|_| is_awaited).find(is_held) {
            Some(waiter) => format!("holds {} and {}", self.awaited(waiter), self.state(finding, id)),
            None => self.state(finding, id),
        }
    }

    fn blocked(&self, id: Id) -> String {
        let node = self.node(id);
        let (actor, wait) = (&node.actor, node.actor.thread.wait.as_ref());
        let is_lock = actor.wait.as_ref().is_some_and(|wait| wait.nature == Nature::Lock);
        let is_unnamed = actor.thread.python.as_ref().is_none_or(|python| python.wait.is_none());
        let is_explained = actor.wait.as_ref().is_some_and(|wait| {
            actor.thread.managed.is_some() && wait.via != "socket" && wait.via != "pipe"
                || matches!(wait.via, "future" | "task" | "lock" | "collective")
                || (wait.via == "condition" && actor.what.noun.starts_with(char::is_uppercase))
        });
        match wait.map(|wait| (&wait.object, wait.timeout_ms, &wait.on, &wait.syscall)) {
            _ if actor.is_task() && actor.sleep_ms() == Some(u64::MAX) => "sleeps for ever".into(),
            _ if actor.is_task() && actor.sleep_ms() > Some(0) => {
                format!("sleeps for {}", duration(Duration::from_millis(actor.sleep_ms().unwrap_or(0))))
            }
            _ if node.part.is_some() || actor.is_task() || is_explained => format!("waits in {}", self.awaited(id)),
            Some((None, Some(_), None, _)) if node.activity != Activity::Still => "only wakes to sleep again".into(),
            Some((None, Some(ms), None, _)) => format!("sleeps for up to {}", duration(Duration::from_millis(ms))),
            Some((Some(object), .., Some(call))) if !is_lock => format!("waits in {call} on {object}"),
            _ if actor.pose == Pose::Parked && is_unnamed && actor.device.is_none() => {
                format!("waits on a {}", self.awaited(id))
            }
            _ => format!("waits in {}", self.awaited(id)),
        }
    }

    pub fn state(&self, finding: &Finding, id: Id) -> String {
        let node = self.node(id);
        let (actor, awaited, blocked) = (&node.actor, self.awaited(id), || self.blocked(id));
        let is_first = Some(&id) == finding.culprits.first();
        // Further absent ranks are culprits for reasons of their own.
        let is_further = !is_first
            && finding.waiters.first().is_some_and(|&first| self.node(first).rank().is_some())
            && node.actor.process.pid != self.node(finding.culprits[0]).actor.process.pid
            && node.part.is_none()
            && finding.cause != Cause::Cycle;
        let has_both_ends = actor.wait.as_ref().is_some_and(|wait| wait.parties == [Party::Process(actor.process.pid)]);
        match &finding.cause {
            _ if matches!(actor.kind, Kind::Missing(_)) || finding.cause == Cause::Departs => {
                let blame = self.blame(finding).filter(|blame| blame.meeting.standing_of(id).is_some());
                let own = |blame| self.standing(&super::ranks::Blame { followed: id, ..blame }, false);
                blame.map_or_else(|| if awaited.is_empty() { "was not read".into() } else { blocked() }, own)
            }
            _ if !actor.process.was_read() && node.part.is_none() => {
                "has no collective unfinished; a dump does not show what it does instead".into()
            }
            _ if is_further && actor.thread.wait.is_none() => "is running, outside the collective".into(),
            _ if is_further => format!("{}, outside the collective", blocked()),
            Cause::Cycle => {
                format!("waits for {}, through {awaited}", node.next.map(|it| self.name(it)).unwrap_or_default())
            }
            Cause::Busy | Cause::InRut if finding.verdict == Verdict::Unknown => {
                self.in_rut(id).unwrap_or_else(|| "is busy in one function: slow, or in an endless loop".into())
            }
            Cause::Trapped => self.trapped(id),
            Cause::Polls if actor.wait.is_some() => format!("waits in {awaited} again and again, and nothing comes"),
            Cause::Polls if actor.what.name.is_some() => {
                format!("only sleeps and wakes, with {awaited} in hand, which exists and names no holder")
            }
            Cause::Polls => "only sleeps and wakes at one place: it polls or backs off, or paces light work".into(),
            Cause::Busy | Cause::InRut => "is busy".into(),
            Cause::Creeping => format!("wakes now and then in {awaited}, and may only be slow"),
            Cause::HasBusySibling => format!("{} while another thread works", blocked()),
            Cause::Blocked | Cause::Unwakeable if has_both_ends => {
                format!("{}, whose other end only its own process has", blocked())
            }
            Cause::Unwakeable if matches!(actor.kind, Kind::Routine { .. }) => {
                format!("{}, with no {} or timer left that can reach it", blocked(), self.noun(&[id]))
            }
            Cause::Unwakeable if actor.is_task() => {
                format!("{}, with no task, timer or thread left to wake it", blocked())
            }
            Cause::Unwakeable if actor.blocks_tasks_of.is_some() => {
                format!("blocks its event loop: it {}, which only that loop is left to end", blocked())
            }
            Cause::Unwakeable
                if actor.wait.as_ref().is_some_and(|wait| wait.reach == Reach::Few)
                    && node.need.is_some()
                    && self.diagnosis.graph.siblings(id).len() > 1 =>
            {
                format!("{}, with no thread left that can reach it", blocked())
            }
            Cause::Unwakeable => format!("{}, with no thread left to wake it", blocked()),
            Cause::NotUnderstood => format!("{}, which may or may not be a wait for work", blocked()),
            Cause::Server => format!("{}: a server that is slow to answer, or has no work for it", blocked()),
            Cause::Serving => format!("{}, and its process listens for requests", blocked()),
            Cause::BlocksTasks(scheduler) => format!("blocks its {scheduler} event loop: it {}", blocked()),
            Cause::Blocked | Cause::AllEntered | Cause::Departs | Cause::RankMissing | Cause::OnlyDumped => blocked(),
            Cause::Stopped if actor.thread.state == 't' => "is stopped by a debugger or a tracer".into(),
            Cause::Stopped => "is stopped by a signal, until it gets SIGCONT".into(),
            Cause::Uninterruptible => {
                let function = actor.thread.wait.as_ref().and_then(|wait| wait.kernel_stack.first());
                let function = function.map(|name| format!(", in the kernel's {name}"));
                format!("{} and cannot be interrupted{}", blocked(), function.unwrap_or_default())
            }
            Cause::Spins => {
                "spins, waiting for a value that does not change; who should change it cannot be known".into()
            }
            Cause::Exited => "has exited".into(),
            Cause::OwnerGone(Some(pid)) if actor.sleep_ms().is_some() => {
                format!("keeps trying for {awaited}, whose holder, pid {pid}, has exited")
            }
            Cause::OwnerGone(Some(tid)) => {
                format!("waits for {awaited}, whose owner, thread {tid}, has exited or was left behind by a fork")
            }
            Cause::OwnerGone(None) => {
                format!("waits for {awaited}, whose owner has exited or was left behind by a fork")
            }
            Cause::OwnerUnknown => format!("waits for {awaited}, whose owner cannot be known"),
            Cause::PoolAsleep(pool) => format!("sleeps while {} has work queued", pool.name),
            Cause::Gpu | Cause::GpuFailed => {
                actor.thread.gpu_wait.as_deref().map(crate::gpu::wait::sentence).unwrap_or_default()
            }
            Cause::GpuUnseen if actor.thread.gpu_wait.as_deref().is_some_and(|wait| wait.doubt.is_some()) => {
                actor.thread.gpu_wait.as_deref().map(crate::gpu::wait::sentence).unwrap_or_default()
            }
            Cause::GpuUnseen => {
                let cure =
                    if actor.process.gpu.is_none() { "; under `stallscope run` the kernel would be named" } else { "" };
                format!("waits for the GPU in {}{cure}", actor.what.noun)
            }
            Cause::Unread => "is running, and its stack could not be read".into(),
        }
    }
}
