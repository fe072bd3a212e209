//! The words for a thread that waits for a stream, in `dump` and `why`.

use model::gpu::{Step, Wait, site};

use super::{milliseconds, shortened};

/// `kernel gemm, unfinished for 3.0 s`.
pub fn work(step: &Step) -> String {
    let state = if step.oldest.not_started { "not started" } else { "unfinished" };
    let doubt = if step.oldest.order_uncertain { " (or one that another thread queued beside it)" } else { "" };
    format!("{}{doubt}, {state} for {}", shortened(&step.oldest.label()), milliseconds(step.stalled_ms))
}

pub fn launch_site(step: &Step) -> Option<String> {
    site(&step.oldest.frames).map(|site| shortened(&site))
}

/// It follows the thread's name.
pub fn sentence(wait: &Wait) -> String {
    let Some(last) = wait.steps.last() else { return "waits for the GPU".into() };
    let launched = launch_site(last).map_or(String::new(), |site| format!(", launched at {site}"));
    let streams: Vec<_> = wait.steps.iter().map(|step| step.stream.to_string()).collect();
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
