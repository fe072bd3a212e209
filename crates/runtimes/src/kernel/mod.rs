//! Linux: sleeps, pipes, sockets, children and locks on files.

mod connections;
mod time;

use facts::{Actor, Facts, Listens, Nature, Party, Pose, Reach, Role, Sampled, Wait, What};
use model::profile::{Kind, Location};
use model::{Blocker, Frame, Holder, Process, Via};

use crate::blocker;
use crate::runtime::{Runtime, starts_with_any};

/// How the names begin of the kernel's functions that every system call goes through.
const ENTRIES: [&str; 10] = [
    "entry_",
    "do_syscall_",
    "x64_sys_call",
    "__x64_sys_",
    "__do_sys_",
    "el0t_64_sync",
    "el0_svc",
    "do_el0_svc",
    "invoke_syscall",
    "__arm64_sys_",
];
/// Calls that end when something comes, from whomever.
const LISTENING: [&str; 9] = [
    "accept",
    "accept4",
    "rt_sigtimedwait",
    "io_uring_enter",
    "io_getevents",
    "io_pgetevents",
    "msgrcv",
    "mq_timedreceive",
    "recvmmsg",
];
const ON_ONE_CHANNEL: [&str; 5] = ["read", "readv", "recvfrom", "recvmsg", "write"];
/// How the descriptions begin of descriptors that deliver a user's input or an event, and no data at rest.
const EVENT_SOURCES: [&str; 10] = [
    "/dev/pts/",
    "/dev/tty",
    "/dev/console",
    "/dev/ptmx",
    "/dev/fuse",
    "eventfd",
    "signalfd",
    "timerfd",
    "inotify",
    "fanotify",
];
const WAITS_FOR_A_PEER: [&str; 7] = ["futex", "poll", "select", "recv", "pipe", "socket", "semop"];

pub struct Kernel;

impl Runtime for Kernel {
    fn explain(&self, facts: &mut Facts) {
        facts.actors.iter_mut().for_each(explain);
        for (process, family) in facts.snapshot.processes.iter().zip(&mut facts.families) {
            family.deaths.extend(&process.failed_children);
        }
        connections::explain(facts);
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        (&*frame.module == "[vdso]").then_some(Role::Plumbing)
    }

    fn sampled(&self, location: &Location) -> Option<Sampled> {
        let is_for_peer = location.kind == Kind::Wait && WAITS_FOR_A_PEER.iter().any(|it| location.name.contains(it));
        is_for_peer.then_some(Sampled::WaitForPeer)
    }

    fn meaning(&self, location: &Location) -> Option<facts::Meaning> {
        time::meaning(location)
    }
}

pub fn role_of_function(name: &str) -> Role {
    if starts_with_any(name, &ENTRIES) { Role::Glue } else { Role::Plumbing }
}

fn explain(actor: &mut Actor) {
    let thread = actor.thread;
    let Some(wait) = &thread.wait else { return };
    let (call, on) = (wait.syscall.as_deref().unwrap_or_default(), wait.on.as_ref());
    actor.what = What::new(call, None);
    if let Some(on) = on.filter(|on| on.is_retried) {
        actor.pose = Pose::Sleeps(wait.timeout_ms.unwrap_or(u64::MAX));
        return retry(actor, on);
    }
    actor.pose = match (call, on.map(|on| on.via)) {
        (_, Some(Via::Poll)) => Pose::Polls,
        ("pause", None) => Pose::Sleeps(u64::MAX),
        ("nanosleep" | "clock_nanosleep" | "select" | "pselect6" | "poll" | "ppoll", None) => {
            Pose::Sleeps(wait.timeout_ms.unwrap_or(u64::MAX))
        }
        ("open" | "openat" | "openat2", _) => Pose::Opens,
        ("rt_sigsuspend", _) => Pose::Suspended,
        _ => Pose::Other,
    };
    let is_for_outside = on.is_some_and(|on| on.holders.contains(&Holder::Outside));
    let is_for_event = call == "read" && wait.object.as_ref().is_some_and(|it| starts_with_any(it, &EVENT_SOURCES));
    actor.listens = match () {
        _ if LISTENING.contains(&call) || is_for_event => Some(Listens::ForAnyone),
        _ if ON_ONE_CHANNEL.contains(&call) => is_for_outside.then_some(Listens::OnOneChannel),
        _ => is_for_outside.then_some(Listens::ForAnyone),
    };
    actor.asks_server = call == "connect" || on.is_some_and(|on| on.on_server);

    let Some(on) = blocker::of(thread) else { return };
    let (nature, via) = match on.via {
        Via::FileLock => (Nature::Lock, "file-lock"),
        Via::PipeRead => (Nature::Input, "pipe"),
        Via::PipeWrite => (Nature::Output, "pipe"),
        Via::SocketRead => (Nature::Input, "socket"),
        Via::SocketWrite => (Nature::Output, "socket"),
        Via::Poll => (Nature::Input, "poll"),
        // A parent is inside vfork only for a moment.
        Via::Child if thread.state == 'D' => (Nature::Delivery, "child"),
        Via::Child => (Nature::Completion, "child"),
        _ => return,
    };
    actor.what = match on.via {
        Via::FileLock => What::new("file lock", on.name.as_deref()),
        Via::Poll => What::new(call, None),
        _ => What::new(format!("{call}({via})"), None),
    };
    actor.wait = Some(Wait { reach: Reach::Anyone, ..Wait::new(nature, via, blocker::parties(on)) });
}

fn retry<'a>(actor: &mut Actor<'a>, on: &'a Blocker) {
    actor.what = What::new("lock file", on.name.as_deref());
    let wait = Wait::new(Nature::Lock, "file-lock", blocker::parties(on));
    if matches!(wait.parties[..], [Party::Gone(_)] | [Party::Outside]) {
        actor.trouble_mut().cure =
            Some("if no process is using the lock file, a killed one has left it behind: remove it");
    }
    // Nothing shows that a file which names no holder is a lock at all.
    if wait.parties != [Party::Outside] {
        actor.wait = Some(Wait { reach: Reach::Anyone, is_inferred: true, ..wait });
    }
}
