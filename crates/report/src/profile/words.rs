//! The sentences that every view of a profile shares. They hold names from the target, so escape them.

use std::ops::Range;
use std::time::Duration;

use analysis::profile::{Base, CallTree, Label, Ranks, Straggler};
use model::profile::{Kind, Measure, Profile, Unit};

use crate::terminal::{count, duration, size};

/// A weight as time, bytes or samples.
pub fn amount(measure: &Measure, weight: u64) -> String {
    match (measure.nanoseconds(), measure.unit) {
        (Some(each), _) => duration(Duration::from_nanos(weight.saturating_mul(each))),
        (None, Unit::Bytes) => size(weight),
        (None, Unit::Events) => format!("{} {}", measure.number(weight), measure.subject),
        (None, _) if measure.decimals > 0 => format!("{} samples", measure.number(weight)),
        (None, _) => count(weight as usize, "sample"),
    }
}

/// The same, with every byte where it is rounded.
pub fn exact_amount(measure: &Measure, weight: u64) -> String {
    let amount = amount(measure, weight);
    if measure.unit == Unit::Bytes && weight >= 1024 { format!("{amount} = {weight} bytes") } else { amount }
}

/// ` over 10.0 s`, ` from 2.0 s to 5.0 s`, or nothing.
fn times(span: Range<u64>) -> String {
    let time = |us| duration(Duration::from_micros(us));
    match span {
        span if span.is_empty() => String::new(),
        span if span.start == 0 => format!(" over {}", time(span.end)),
        span => format!(" from {} to {}", time(span.start), time(span.end)),
    }
}

/// `Compared with old.data: 19.8 s over 10.0 s`.
pub fn base(measure: &Measure, tree: &CallTree) -> Option<String> {
    let Base { name, span_us } = tree.base.as_ref()?;
    let name = if name.is_empty() { "the base" } else { name };
    Some(format!("Compared with {name}: {}{}", exact_amount(measure, tree.total.base), times(span_us.clone())))
}

/// `Only in the base: f (2.0 s), g (1.0 s) and 3 more`.
pub fn vanished(measure: &Measure, tree: &CallTree, most: usize) -> Option<String> {
    let functions = tree.has_base().then(|| tree.vanished()).filter(|functions| !functions.is_empty())?;
    let each = functions.iter().take(most).map(|function| {
        format!("{} ({})", shortened(&tree.label(function.label).text, 40), amount(measure, function.total.base))
    });
    let rest = if functions.len() > most { format!(" and {} more", functions.len() - most) } else { String::new() };
    Some(format!("Only in the base: {}{rest}", each.collect::<Vec<_>>().join(", ")))
}

/// `CPU time of python train.py`.
pub fn title(profile: &Profile) -> String {
    const LONGEST: usize = 80;
    let mut subject = profile.measure.subject.chars();
    let subject: String = subject.next().into_iter().flat_map(char::to_uppercase).chain(subject).collect();
    let earliest =
        || Some(profile.process_of(profile.timeline().samples().iter().min_by_key(|sample| sample.time_us)?.thread));
    let first = profile.processes.iter().find(|process| !process.command.is_empty()).or_else(earliest);
    let Some(first) = first.filter(|process| !process.name.is_empty()) else { return subject };
    let program = first.command.first().map_or(&*first.name, |title| without_folders(title));
    let command = first.command.iter().skip(1).fold(program.to_owned(), |line, word| line + " " + word);
    format!("{subject} of {}", shortened(&command, LONGEST))
}

/// A server may put a whole sentence, with paths in it, in the place of its program's path.
pub fn without_folders(title: &str) -> &str {
    let path = title.split(' ').next().unwrap_or(title);
    title[path.rfind('/').map_or(0, |slash| slash + 1)..].trim_end()
}

pub fn shortened(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some(_) => text.chars().take(longest.saturating_sub(1)).chain(['…']).collect(),
        None => text.into(),
    }
}

/// `19.8 s in 1980 samples at 99 Hz over 10.0 s, 2 threads`.
pub fn extent(profile: &Profile) -> String {
    let mut text = exact_amount(&profile.measure, profile.total());
    if let (Unit::Samples, Some(period)) = (profile.measure.unit, profile.measure.nanoseconds()) {
        text += &format!(" in {} at {:.0} Hz", count(profile.total() as usize, "sample"), 1e9 / period as f64);
    }
    text += &times(profile.span());
    let threads: rustc_hash::FxHashSet<_> = profile.totals().map(|(thread, ..)| thread).collect();
    let processes =
        threads.iter().map(|&thread| profile.process_of(thread)).map(|process| (&process.host, process.pid));
    text += &format!(", {}", count(threads.len(), "thread"));
    match processes.collect::<rustc_hash::FxHashSet<_>>().len() {
        0 | 1 => text,
        processes => format!("{text} in {}", count(processes, "process")),
    }
}

/// `99.8% of stacks complete, 0 samples lost`. It never rounds up to 100%.
pub fn completeness(total: u64, truncated: u64, lost: u64) -> String {
    let permille = u128::from(total - truncated) * 1000 / u128::from(total.max(1));
    format!("{}.{}% of stacks complete, {} lost", permille / 10, permille % 10, count(lost as usize, "sample"))
}

/// That of a profile. Another tool's file does not tell, unless it marks stacks as we do.
pub fn completeness_of(profile: &Profile) -> Option<String> {
    let (total, truncated) = (profile.total(), profile.truncated());
    match profile.quality.is_imported {
        false => Some(completeness(total, truncated, profile.quality.lost)),
        true if truncated == 0 => None,
        true => Some(format!("{:.1}% of stacks are marked as truncated", 100.0 * truncated as f64 / total as f64)),
    }
}

/// What stacks lacked, commonest first.
pub fn gaps(quality: &model::profile::Quality) -> Vec<String> {
    const MOST: usize = 8;
    let mut gaps: Vec<_> = quality.gaps.iter().collect();
    gaps.sort_by_key(|&(_, samples)| std::cmp::Reverse(samples));
    let lines = gaps.iter().take(MOST).map(|&(gap, &samples)| format!("{}: {gap}", count(samples as usize, "sample")));
    lines.chain((gaps.len() > MOST).then(|| format!("and {}", count(gaps.len() - MOST, "rarer gap")))).collect()
}

/// The verdict on ranks, and then one line for each place where the straggler loses time.
pub fn verdict(profile: &Profile, tree: &CallTree, ranks: &Ranks) -> Vec<String> {
    let Some(straggler @ Straggler { time, others_working, others_waiting, losses }) = &ranks.straggler else {
        return vec![format!("No straggler: none of the {} ranks stands out.", ranks.times.len())];
    };
    let amount = |weight: f64| amount(&profile.measure, weight as u64);
    let hosts: Vec<&str> = time.hosts.iter().map(String::as_str).filter(|host| !host.is_empty()).collect();
    let place = if hosts.is_empty() { String::new() } else { format!(" on {}", hosts.join(", ")) };
    let mut lines = vec![format!(
        "Straggler: rank {}{place}. It works for {} and waits {} for {}; a typical rank works for {} and waits for {}.",
        time.rank,
        amount(time.working),
        if ranks.in_collectives { "in collectives" } else { "on locks, pipes and sockets" },
        amount(time.waiting),
        amount(*others_working),
        amount(*others_waiting),
    )];
    lines.extend(losses.iter().map(|loss| {
        let (extra, path) = (amount(loss.weight - loss.others), telling_frames(&tree.path(loss.node)));
        format!("It loses {extra} in {path} ({} against {})", amount(loss.weight), amount(loss.others))
    }));
    let (extra, remainder) = (amount(straggler.extra()), straggler.remainder());
    // What it does not wait, it may spend where a profile of CPU or GPU time does not look.
    let unseen = straggler.extra() - (time.working - others_working).max(0.0);
    let (is_notable, wall) = (|part: f64| part >= 0.02 * straggler.extra(), "`stallscope record --mode wall`");
    if losses.is_empty() {
        lines.push(format!("No one frame here holds its extra {extra}; {wall} shows all of its time."));
    } else if is_notable(remainder) {
        let place = match unseen > remainder / 2.0 {
            true => "mostly not in this profile",
            false => "spread over smaller places",
        };
        lines.push(format!("The other {} of its extra {extra} is {place}.", amount(remainder)));
    } else if is_notable(-remainder) {
        lines.push(format!("It makes up {} elsewhere, which leaves {extra}.", amount(-remainder)));
    }
    lines
}

/// The last few frames, and the last few of Python however much native code follows them.
fn telling_frames(path: &[&Label]) -> String {
    let last_python = (0..path.len()).rev().filter(|&index| path[index].kind == Some(Kind::Python)).take(4);
    let mut shown: Vec<usize> = last_python.collect();
    shown.extend(path.len().saturating_sub(if shown.is_empty() { 6 } else { 2 })..path.len());
    shown.sort_unstable();
    shown.dedup();
    let (mut parts, mut next) = (Vec::new(), 0);
    for index in shown {
        parts.extend((index > next).then(|| "…".into()));
        parts.push(shortened(&path[index].text, 80));
        next = index + 1;
    }
    parts.join(" > ")
}
