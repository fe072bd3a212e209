//! What the names of Java's library and of the machine say.

use facts::{Nature, Purport, Role};
use model::Frame;

use super::tables::LIBRARY;
use super::{method, sites};
use crate::runtime::{function, starts_with_any};

pub const LAUNCHER: &str = "libjli.so";
/// Those that may be waited for while they record no owner.
pub const LOCKS: [&str; 2] = ["ReentrantLock", "StampedLock"];
const STANDARD: [&str; 5] = ["java.", "javax.", "jdk.", "sun.", "com.sun."];
const HOUSEKEEPING: [&str; 4] = [
    "java.lang.ref.Reference$ReferenceHandler.run",
    "java.lang.ref.Finalizer$FinalizerThread.run",
    "jdk.internal.ref.CleanerImpl.run",
    "java.lang.VirtualThread.unblockVirtualThreads",
];
const AT_SAFEPOINT: [&str; 4] = [
    "SafepointSynchronize::block",
    "SafepointSynchronize::begin",
    "VMThread::execute",
    "VMThread::wait_until_executed",
];

pub fn is_standard(name: &str) -> bool {
    starts_with_any(name, &STANDARD)
}

pub fn role(module: &str, name: &str) -> Option<Role> {
    Some(match module {
        method::MODULE if name.contains("$$Lambda") || name.starts_with("java.lang.invoke.") => Role::Glue,
        method::MODULE if is_standard(name) => Role::Standard,
        method::MODULE => Role::Own,
        sites::STUBS => Role::Glue,
        LIBRARY | LAUNCHER => Role::Interpreter,
        "libjava.so" | "libnio.so" | "libnet.so" => Role::Plumbing,
        _ => return None,
    })
}

pub fn purport(name: &str) -> Option<Purport> {
    let concurrent = name.strip_prefix("java.util.concurrent.").and_then(|name| name.rsplit_once('.'));
    match concurrent {
        _ if name.starts_with("ObjectMonitor::enter") => Some(Purport::Lock),
        _ if name == "java.lang.Thread.join" => Some(Purport::Join),
        Some((class, "lock" | "lockInterruptibly")) if class.starts_with("locks.") => Some(Purport::Lock),
        Some(("FutureTask" | "CompletableFuture", "get" | "join")) => Some(Purport::Join),
        Some((_, "take")) => Some(Purport::Take),
        Some((_, "put")) => Some(Purport::Put),
        _ => None,
    }
}

pub fn is_housekeeping(name: &str) -> bool {
    HOUSEKEEPING.contains(&name)
}

/// The library's calls that a thread is in, up to the one that its program made.
fn calls(frames: &[Frame]) -> impl Iterator<Item = &str> {
    frames.iter().filter(|frame| frame.is_managed()).map(function).take_while(|name| is_standard(name))
}

fn natives(frames: &[Frame]) -> impl Iterator<Item = &str> {
    frames.iter().take_while(|frame| !frame.is_managed()).map(function)
}

pub fn is_in(frames: &[Frame], call: &str) -> bool {
    calls(frames).any(|name| name.starts_with(call))
}

pub fn is_writer(frames: &[Frame]) -> bool {
    calls(frames).any(|name| name.contains("$WriteLock."))
}

pub fn awaits_class(frames: &[Frame]) -> bool {
    natives(frames).any(|name| name.starts_with("InstanceKlass::initialize_impl"))
}

pub fn awaits_safepoint(frames: &[Frame]) -> bool {
    natives(frames).any(|name| starts_with_any(name, &AT_SAFEPOINT))
}

/// For a thread that is parked on something with no owner: the call, what kind of wait it is, and its name in JSON.
pub fn unowned_wait(frames: &[Frame]) -> Option<(String, Nature, &'static str)> {
    let calls: Vec<_> = calls(frames).collect();
    starts_with_any(calls.first()?, &["java.lang.Object.wait", "jdk.internal.misc.Unsafe.park"]).then_some(())?;
    let is_programs = frames.iter().filter(|frame| frame.is_managed()).count() > calls.len();
    let is_named = |name: &&&str| {
        is_programs
            || !starts_with_any(name, &["java.lang.Thread.", "java.lang.invoke."])
                && !name.contains(".run")
                && !name.contains("$$")
    };
    let call = calls.iter().rev().find(is_named)?;
    let short = call.rsplitn(3, '.').take(2).collect::<Vec<_>>();
    let (method, class) = (short[0], short.get(1)?.rsplit('$').next()?);
    let (nature, via) = match (class, method) {
        _ if !is_programs => (Nature::Signal, "condition"),
        (
            _,
            "take" | "takeFirst" | "takeLast" | "poll" | "pollFirst" | "pollLast" | "remove" | "park" | "parkNanos",
        ) => (Nature::Signal, "condition"),
        ("Object" | "ConditionObject" | "Semaphore", _) => (Nature::Handover, "condition"),
        (_, "get" | "join" | "invoke" | "invokeAll" | "invokeAny") => (Nature::Completion, "future"),
        _ => (Nature::Completion, "condition"),
    };
    Some((format!("{}.{method}", if class == "ConditionObject" { "Condition" } else { class }), nature, via))
}
