//! `gpu calls --json`: a document for each intercepted call.

use model::gpu::{Call, CallStack, Outcome, site};
use serde_json::{Value, json};

/// A call's fields are null where it has none such.
pub fn document(pid: u32, call: &Call, stack: Option<&CallStack>) -> Value {
    let is_launch = call.grid != [0; 3];
    json!({
        "pid": pid,
        "tid": call.tid,
        "time_us": call.start_ns / 1000,
        "duration_ns": call.end_ns.saturating_sub(call.start_ns),
        "name": call.name,
        "result": call.result,
        "kind": call.kind,
        "subject": call.subject,
        "stream": (call.stream != 0).then_some(call.stream),
        "bytes": (call.bytes != 0).then_some(call.bytes),
        "address": (call.address != 0).then(|| format!("{:#x}", call.address)),
        "grid": is_launch.then_some(call.grid),
        "block": is_launch.then_some(call.block),
        "shared_bytes": is_launch.then_some(call.shared_bytes),
        "captured": call.outcome == Outcome::Captured,
        "site": stack.and_then(|stack| site(&stack.frames)),
    })
}
