//! `gpu trace --json`: the summary of a trace.

use analysis::gpu::{activity, totals};
use model::gpu::{Call, Outcome, Trace, site};
use serde_json::{Value, json};

const MOST_GAPS: usize = 10;

/// `file` is where the trace itself went, if it could be written.
pub fn document(trace: &Trace, file: Option<&str>) -> Value {
    let with = |outcome| trace.calls.iter().filter(|call| call.outcome == outcome).count();
    let site = |call: &Call| trace.stack_of(call).and_then(|stack| site(&stack.frames));
    let kernels = totals(trace).into_iter().map(|total| {
        json!({
            "name": total.name,
            "kind": total.longest.kind,
            "runs": total.runs,
            "time_ns": total.time_ns,
            "approximate": total.approximate,
            "site": site(total.longest),
        })
    });
    let devices = activity(trace).into_iter().map(|(device, activity)| {
        let gaps = activity.gaps.iter().take(MOST_GAPS).map(|gap| {
            let (before, site) = (gap.next.work_name(), site(gap.next));
            json!({"start_ns": gap.start_ns, "length_ns": gap.length_ns, "before": before, "site": site})
        });
        let gaps: Vec<_> = gaps.collect();
        json!({"device": device, "busy_ns": activity.busy_ns, "idle_ns": activity.idle_ns, "longest_gaps": gaps})
    });
    json!({
        "process": trace.process,
        "file": file,
        "duration_ns": trace.duration_ns,
        "calls": trace.calls.len(),
        "dropped": trace.dropped,
        "unfinished": with(Outcome::Unfinished),
        "untracked": with(Outcome::Untracked),
        "kernels": kernels.collect::<Vec<_>>(),
        "devices": devices.collect::<Vec<_>>(),
        "notices": trace.notices,
    })
}
