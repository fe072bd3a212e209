//! `report --json`: the summary for a script.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use analysis::profile::{CallTree, Ranks, Weights};
use model::profile::{Kind, Measure, Profile, Unit};
use serde::Serialize;
use serde_json::{Number, Value, json};

use super::words;

#[derive(Serialize)]
pub struct Document<'a> {
    title: String,
    /// What every amount counts.
    measure: &'a Measure,
    total: Number,
    seconds: Option<f64>,
    from_ms: Option<f64>,
    to_ms: Option<f64>,
    /// Absent where the file does not tell.
    complete_share: Option<f64>,
    lost: Option<u64>,
    base: Option<Value>,
    threads: Vec<Thread<'a>>,
    functions: Vec<Function<'a>>,
    ranks: Vec<Value>,
    straggler: Option<Value>,
    #[serde(flatten)]
    slow: crate::slow::Fields,
    gaps: &'a BTreeMap<String, u64>,
    notices: &'a [String],
}

#[derive(Serialize)]
struct Total {
    total: Number,
    share: f64,
}

#[derive(Serialize)]
struct Thread<'a> {
    name: &'a str,
    #[serde(flatten)]
    now: Total,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Total>,
}

#[derive(Serialize)]
struct Amounts {
    #[serde(rename = "self")]
    own: Number,
    self_share: f64,
    #[serde(flatten)]
    total: Total,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    kind: Option<Kind>,
    /// Its binary or source file.
    origin: Option<&'a str>,
    #[serde(flatten)]
    now: Amounts,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Amounts>,
}

fn number(measure: &Measure, weight: u64) -> Number {
    let fraction = Number::from_f64(weight as f64 / 10f64.powi(measure.decimals.into()));
    fraction.filter(|_| measure.decimals > 0).unwrap_or(weight.into())
}

impl<'a> Document<'a> {
    pub fn new(profile: &'a Profile, tree: &'a CallTree) -> Self {
        let (measure, quality) = (&profile.measure, &profile.quality);
        let total = |weight, of: u64| Total { total: number(measure, weight), share: weight as f64 / of.max(1) as f64 };
        let amounts = |own, all, of| {
            let Total { total: own, share: self_share } = total(own, of);
            Amounts { own, self_share, total: total(all, of) }
        };
        let mut threads: Vec<_> = tree.thread_weights().collect();
        threads.sort_by_key(|(_, weights)| Reverse(weights.now));
        let threads = threads.into_iter().map(|(label, Weights { now, base })| Thread {
            name: &tree.label(label).text,
            now: total(now, tree.total.now),
            base: tree.has_base().then(|| total(base, tree.total.base)),
        });
        let mut functions = tree.functions();
        functions.sort_by_key(|function| Reverse((function.own.now, function.total.now)));
        let functions = functions.into_iter().map(|function| Function {
            name: &tree.label(function.label).text,
            kind: tree.label(function.label).kind,
            origin: tree.label(function.label).origin.as_deref(),
            now: amounts(function.own.now, function.total.now, tree.total.now),
            base: tree.has_base().then(|| amounts(function.own.base, function.total.base, tree.total.base)),
        });
        let ranks = Ranks::compare(profile, tree);
        let times = ranks.iter().flat_map(|ranks| &ranks.times).map(|time| {
            json!({"rank": time.rank, "hosts": time.hosts, "working": time.working.round(), "waiting": time.waiting.round()})
        });
        let (span, truncated) = (Some(profile.span()).filter(|span| !span.is_empty()), profile.truncated());
        let is_known = !quality.is_imported && profile.total() > 0;
        Self {
            title: words::title(profile),
            measure,
            total: number(measure, profile.total()),
            seconds: measure.nanoseconds().map(|each| profile.total() as f64 * each as f64 / 1e9),
            from_ms: span.as_ref().map(|span| span.start as f64 / 1e3),
            to_ms: span.map(|span| span.end as f64 / 1e3),
            complete_share: is_known.then(|| 1.0 - truncated as f64 / profile.total() as f64),
            lost: (!quality.is_imported && measure.unit != Unit::Bytes).then_some(quality.lost),
            base: tree.base.as_ref().map(|base| json!({"name": base.name, "total": number(measure, tree.total.base)})),
            threads: threads.collect(),
            functions: functions.collect(),
            ranks: times.collect(),
            straggler: ranks.as_ref().and_then(|ranks| straggler(profile, tree, ranks)),
            slow: crate::slow::Fields::new(crate::slow::of(profile, tree).as_ref()),
            gaps: &quality.gaps,
            notices: &quality.notices,
        }
    }
}

fn straggler(profile: &Profile, tree: &CallTree, ranks: &Ranks) -> Option<Value> {
    let found = ranks.straggler.as_ref()?;
    let losses = found.losses.iter().map(|loss| {
        let path: Vec<_> = tree.path(loss.node).into_iter().map(|label| &label.text).collect();
        json!({"path": path, "total": loss.weight.round(), "others": loss.others.round()})
    });
    Some(json!({
        "rank": found.time.rank,
        "summary": words::verdict(profile, tree, ranks).first(),
        "extra": found.extra().round(),
        "losses": losses.collect::<Vec<_>>(),
        "remainder": found.remainder().round(),
    }))
}
