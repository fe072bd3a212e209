//! What a frame and a thread are called in a comparison, where an edit has moved lines and a new run has other ids.

use std::borrow::Cow;

use model::Name;
use model::profile::Profile;
use rustc_hash::FxHashSet;

/// `f (a.py)` for `f (a.py:12)`, and likewise for the other ways in which tools put a line after a file.
pub fn without_line(label: &str) -> Cow<'_, str> {
    let (text, closing) = label.strip_suffix(')').map_or((label, ""), |text| (text, ")"));
    let is_line = |line: &str| !line.is_empty() && line.bytes().all(|byte| byte.is_ascii_digit());
    let is_file = |before: &str| before.contains('.') || before.ends_with('>');
    match text.rsplit_once(':') {
        Some((before, line)) if is_line(line) && is_file(before) && !label.starts_with('[') => {
            format!("{before}{closing}").into()
        }
        _ => label.into(),
    }
}

/// `thread N` for `thread 4242` or `thread 0x7F3A`.
fn without_ids(label: &str) -> Name {
    let words = label.split_inclusive(|letter: char| !letter.is_ascii_alphanumeric()).map(|piece| {
        let word = piece.trim_end_matches(|letter: char| !letter.is_ascii_alphanumeric());
        let is_id = word.parse::<u64>().is_ok() || word.starts_with("0x");
        if is_id { Cow::Owned(format!("N{}", &piece[word.len()..])) } else { piece.into() }
    });
    words.collect::<String>().into()
}

/// The label of each thread, in the profile and in the base.
pub fn thread_labels(sides: [&Profile; 2]) -> [Vec<Name>; 2] {
    let mut labels = sides.map(Profile::labels);
    let lone = |labels: &[Vec<Name>; 2]| {
        let sets = labels.each_ref().map(|side| side.iter().cloned().collect::<FxHashSet<_>>());
        [&sets[0] - &sets[1], &sets[1] - &sets[0]]
    };
    let alone = lone(&labels);
    let forms = alone.each_ref().map(|side| side.iter().map(|label| without_ids(label)).collect::<FxHashSet<_>>());
    for (side, labels) in labels.iter_mut().enumerate() {
        for label in labels.iter_mut().filter(|label| alone[side].contains(*label)) {
            *label = Some(without_ids(label)).filter(|form| forms[1 - side].contains(form)).unwrap_or(label.clone());
        }
    }

    // A program's first thread has its name, and the new build may have another.
    let alone = lone(&labels);
    let firsts = [0, 1].map(|side| {
        let (profile, is_only) = (sides[side], labels[side].iter().all(|label| *label == labels[side][0]));
        let firsts = profile.threads.iter().zip(&labels[side]).filter(|(thread, label)| {
            let is_first = thread.tid != 0 && thread.tid == profile.processes[thread.process.0 as usize].pid;
            (is_only || is_first) && alone[side].contains(*label)
        });
        Vec::from_iter(firsts.map(|(_, label)| label.clone()).collect::<FxHashSet<_>>())
    });
    if let ([now], [base]) = (&firsts[0][..], &firsts[1][..]) {
        let both: Name = format!("{base} → {now}").into();
        labels.iter_mut().flatten().filter(|label| *label == now || *label == base).for_each(|it| *it = both.clone());
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_is_dropped() {
        let labels =
            ["f (a.py:12)", "f (<string>:1)", "f - a.rb:3", "[waiting: read 1.2.3.4:80]", "nccl:2", "a::b(int)"];
        let expected = ["f (a.py)", "f (<string>)", "f - a.rb", labels[3], labels[4], labels[5]];
        assert_eq!(labels.map(without_line), expected);
    }

    #[test]
    fn threads_are_matched_across_ids_and_a_program_s_new_name() {
        let matched = |now: &str, base: &str| {
            let sides = [now, base].map(|text| Profile::from_folded(text.as_bytes()).unwrap());
            thread_labels(sides.each_ref()).map(|labels| labels.join(","))
        };
        let (now, base) = ("io-1;f 1\nThread 0x7A \"m\";f 1\nnew 3;f 1", "io-1;f 1\nThread 0x9B \"m\";f 1\nold;f 1");
        assert_eq!(matched(now, base), ["io-1,Thread N \"m\",new 3", "io-1,Thread N \"m\",old"]);
        assert_eq!(matched("new;f 1", "old;f 1"), ["old → new"; 2]);
    }
}
