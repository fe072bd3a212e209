//! What bottlenecks add to a JSON document.

use analysis::slow::{Bottleneck, Kind, Slowness, Spot};
use model::Name;
use model::profile::{self, Location};
use serde::Serialize;

use super::sentences::sentence;

/// To be flattened into the document.
#[derive(Default, Serialize)]
pub struct Fields {
    bottlenecks: Vec<Row>,
    /// Absent if the job was not sampled.
    sampling: Option<Sampling>,
}

#[derive(Serialize)]
struct Row {
    kind: Kind,
    share: f64,
    summary: String,
    #[serde(flatten)]
    blamed: Place,
    object: Option<Name>,
    evidence: &'static str,
    waiter: Option<Place>,
    beyond: Option<Place>,
}

#[derive(Serialize)]
struct Place {
    pid: u32,
    tid: u32,
    host: String,
    rank: Option<u32>,
    frames: Vec<Frame>,
}

/// The fields of a dump's frame that a profile keeps.
#[derive(Serialize)]
struct Frame {
    kind: profile::Kind,
    function: Name,
    module: Option<Name>,
    file: Option<Name>,
    line: Option<u32>,
}

#[derive(Serialize)]
struct Sampling {
    duration_ms: u128,
    idle_share: f64,
    unexplained_share: f64,
    steps: Option<u64>,
    step_ms: Option<f64>,
    /// What the steps were counted by: a variable, or `collectives`.
    step_counter: Option<Name>,
    /// Present if the steps were too few to judge by.
    wanted_duration_s: Option<u64>,
    notices: Vec<String>,
}

impl Fields {
    pub fn new(slow: Option<&Slowness>) -> Self {
        let Some(slow) = slow else { return Self::default() };
        let row = |it: &Bottleneck| Row {
            kind: it.kind,
            share: rounded(it.share),
            summary: sentence(slow, it),
            blamed: place(&it.blamed),
            object: it.object.clone(),
            evidence: if it.is_inferred { "inferred" } else { "read" },
            waiter: it.waiter.as_ref().map(place),
            beyond: it.beyond.as_ref().map(|beyond| place(&beyond.0)),
        };
        let steps = slow.steps.as_ref();
        let sampling = Sampling {
            duration_ms: slow.sampled.as_millis(),
            idle_share: rounded(slow.idle),
            unexplained_share: rounded(slow.unexplained),
            steps: steps.map(|steps| steps.count),
            step_ms: steps.and_then(|steps| steps.each()).map(|each| rounded(each.as_secs_f64() * 1e3)),
            step_counter: steps.map(|steps| steps.counter.clone().unwrap_or("collectives".into())),
            wanted_duration_s: steps.and_then(|steps| steps.wanted()).map(|wanted| wanted.as_secs()),
            notices: slow.notices.clone(),
        };
        Self { bottlenecks: slow.bottlenecks.iter().map(row).collect(), sampling: Some(sampling) }
    }
}

fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

fn place(Spot { who, frames, .. }: &Spot) -> Place {
    let frame = |it: &Location| Frame {
        kind: it.kind,
        function: it.name.clone(),
        module: it.module.clone().or((it.kind == profile::Kind::Python).then(|| "[python]".into())),
        file: it.file.clone(),
        line: it.line,
    };
    let frames = frames.iter().filter(|it| matches!(it.kind, profile::Kind::Native | profile::Kind::Python));
    Place { pid: who.pid, tid: who.tid, host: who.host.clone(), rank: who.rank, frames: frames.map(frame).collect() }
}
