//! The summary that ends `gpu trace`.

use std::io::{self, Write};

use analysis::gpu::{activity, totals};
use model::gpu::{Call, Outcome, SHORT_KERNEL_NS, Trace, WorkKind, site};

use super::{heading, nanoseconds, shortened};
use crate::terminal::{CAUTION, FAINT, STRONG, Text, count};

const MOST_KERNELS: usize = 10;
const MOST_GAPS: usize = 3;
const SHORTEST_GAP_NS: u64 = 10_000;

pub fn write(out: &mut dyn Write, trace: &Trace) -> io::Result<()> {
    let with = |test: fn(Outcome) -> bool| trace.calls.iter().filter(move |call| test(call.outcome));
    let ended = with(|outcome| matches!(outcome, Outcome::Ran(_) | Outcome::Untimed(0)));
    let kernels = count(ended.filter(|call| call.kind == Some(WorkKind::Kernel)).count(), "kernel");
    let (calls, length) = (count(trace.calls.len(), "call"), nanoseconds(trace.duration_ns));
    heading(out, &trace.process, &format!("{kernels} and {calls} in {length}; {} dropped", trace.dropped))?;
    let from = |call: &Call| {
        let site = trace.stack_of(call).and_then(|stack| site(&stack.frames));
        site.map_or(String::new(), |site| format!("  {FAINT}from {}{FAINT:#}", Text(&shortened(&site))))
    };

    let totals = totals(trace);
    let all_ns = totals.iter().map(|total| total.time_ns as f64).sum::<f64>().max(1.0);
    if !totals.is_empty() {
        writeln!(
            out,
            "\n{STRONG}Top kernels and copies{STRONG:#}\n{FAINT}   share   GPU time     runs       mean{FAINT:#}"
        )?;
    }
    for total in totals.iter().take(MOST_KERNELS) {
        let time = |time_ns| format!("{}{}", if total.approximate { "~" } else { "" }, nanoseconds(time_ns));
        let (share, mean) = (100.0 * total.time_ns as f64 / all_ns, time(total.time_ns / total.runs));
        let (name, from) = (shortened(total.name), from(total.longest));
        writeln!(out, "  {share:5.1}% {:>10} {:8} {mean:>10}  {}{from}", time(total.time_ns), total.runs, Text(&name))?;
    }
    if totals.len() > MOST_KERNELS {
        writeln!(out, "  {FAINT}and {} more{FAINT:#}", totals.len() - MOST_KERNELS)?;
    }
    if totals.iter().take(MOST_KERNELS).any(|total| total.approximate) {
        let short = nanoseconds(SHORT_KERNEL_NS);
        writeln!(
            out,
            "  {FAINT}~ approximate: events time work under {short}, or that two threads queue at once, only roughly{FAINT:#}"
        )?;
    }

    for (device, activity) in activity(trace) {
        let (busy, idle) = (nanoseconds(activity.busy_ns), nanoseconds(activity.idle_ns));
        let share = 100.0 * activity.idle_ns as f64 / (activity.busy_ns as f64 + activity.idle_ns as f64).max(1.0);
        let gaps = count(activity.gaps.len(), "gap");
        writeln!(
            out,
            "\n{STRONG}Idle gaps{STRONG:#} on GPU {device}: busy for {busy}, idle for {idle} ({share:.0}%) in {gaps}"
        )?;
        for gap in activity.gaps.iter().take(MOST_GAPS).filter(|gap| gap.length_ns >= SHORTEST_GAP_NS) {
            let (length, at, next) =
                (nanoseconds(gap.length_ns), nanoseconds(gap.start_ns), shortened(gap.next.work_name()));
            writeln!(out, "  {length:>10} at {at}, before {}{}", Text(&next), from(gap.next))?;
        }
    }

    if let Some(first) = with(|outcome| outcome == Outcome::Unfinished).next() {
        let (number, name) = (with(|outcome| outcome == Outcome::Unfinished).count(), shortened(first.work_name()));
        writeln!(
            out,
            "\n{CAUTION}Not seen to end: {number}, first {} on stream {}{CAUTION:#}{}",
            Text(&name),
            first.stream,
            from(first)
        )?;
    }
    for (number, remark) in [
        (with(|outcome| outcome == Outcome::Untracked).count(), "Queued, and not followed by the probe"),
        (with(|outcome| outcome == Outcome::Untimed(0)).count(), "Ended without times"),
        (with(|outcome| matches!(outcome, Outcome::Untimed(error) if error != 0)).count(), "Failed, or never ran"),
    ] {
        if number > 0 {
            writeln!(out, "\n{CAUTION}{remark}: {number}{CAUTION:#}")?;
        }
    }
    Ok(())
}
