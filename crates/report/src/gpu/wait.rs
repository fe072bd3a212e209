//! The words for a thread that waits for a stream, in `dump` and `why`.

use model::gpu::{Doubt, Fault, Step, Wait, Work, site};

use super::{milliseconds, shortened};

/// `kernel gemm, unfinished for 3.0 s`.
pub fn work(step: &Step) -> String {
    let state = if step.oldest.not_started { "not started" } else { "unfinished" };
    let others = alternatives(&step.oldest).map_or(String::new(), |others| format!(" ({others})"));
    format!("{}{others}, {state} for {}", shortened(&step.oldest.label()), milliseconds(step.stalled_ms))
}

/// What else may be holding up the stream whose oldest work this is.
pub(super) fn alternatives(oldest: &Work) -> Option<String> {
    let others = [
        (oldest.or_next > 0).then(|| format!("or any of the next {}, which share its marker", oldest.or_next)),
        oldest.order_uncertain.then(|| "or one that another thread queued beside it".into()),
        oldest.after_unseen.then(|| "or something before it that the probe did not follow".into()),
    ];
    others.into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
}

pub fn doubt(doubt: Doubt) -> String {
    match doubt {
        Doubt::Stale { stream, age_ms } => {
            format!("the last answer about stream {stream} is {} old", milliseconds(age_ms))
        }
        Doubt::Unmarked { stream } => format!("the last work on stream {stream} has no marker"),
    }
}

pub fn error(fault: &Fault) -> String {
    format!("GPU {} failed with error {} ({})", fault.device, fault.error, fault.name)
}

fn fault(fault: &Fault) -> String {
    const MOST_NAMED: usize = 3;
    let named = fault.work.iter().take(MOST_NAMED).map(|work| {
        let launched = site(&work.frames).map_or(String::new(), |site| format!(", launched at {}", shortened(&site)));
        shortened(&work.label()) + &launched
    });
    let mut named: Vec<_> = named.collect();
    if let more @ 1.. = fault.in_flight.saturating_sub(named.len() as u64) {
        named.push(format!("{more} more"));
    }
    match named.is_empty() {
        true => format!("{}, with none of the work that the probe follows in flight", error(fault)),
        false => format!("{}; in flight: {}", error(fault), named.join("; ")),
    }
}

pub fn launch_site(step: &Step) -> Option<String> {
    site(&step.oldest.frames).map(|site| shortened(&site))
}

/// It follows the thread's name.
pub fn sentence(wait: &Wait) -> String {
    let Some(last) = wait.steps.last() else {
        let call = wait.call.as_deref().unwrap_or("the GPU runtime");
        let lasted = wait.call_ms.map_or(String::new(), |time| format!(" for {}", milliseconds(time)));
        return match (&wait.fault, wait.doubt) {
            (Some(found), _) => format!("has lost its CUDA context: {}", fault(found)),
            (_, Some(found)) => {
                format!("has been in {call}{lasted}; what is unfinished is not known, as {}", doubt(found))
            }
            _ => "waits for the GPU".into(),
        };
    };
    let launched = launch_site(last).map_or(String::new(), |site| format!(", launched at {site}"));
    let how = |step: &Step| if step.implicit { " (by the default stream's order)" } else { "" };
    let streams: Vec<_> = wait.steps.iter().map(|step| format!("{}{}", step.stream, how(step))).collect();
    let (stream, mut work) = (streams.join(", which waits for stream "), work(last));
    if last.has_precedent() {
        work += &format!(" (earlier work took up to {})", milliseconds(last.longest_stall_ms));
    }
    match &wait.call {
        Some(call) if wait.inferred => format!("is in {call}, presumably behind stream {stream}: {work}{launched}"),
        Some(call) => format!("waits in {call} for stream {stream}: {work}{launched}"),
        None => format!("has work on stream {stream}: {work}{launched}"),
    }
}
