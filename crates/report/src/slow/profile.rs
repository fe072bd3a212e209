//! The bottlenecks that head a report on a wall recording.

use analysis::profile::CallTree;
use analysis::slow::{Kind, Slowness, analyse};
use model::profile::Profile;

use super::sentences::{headline, name, notes, percent, sentence, without_bottleneck};

/// Nothing for another kind of profile, or for a comparison.
pub fn of(profile: &Profile, tree: &CallTree) -> Option<Slowness> {
    (!tree.has_base()).then(|| analyse(profile, tree.lexicon.meaning))?
}

pub fn has_straggler(slow: Option<&Slowness>) -> bool {
    slow.is_some_and(|slow| slow.bottlenecks.iter().any(|it| it.kind == Kind::Straggler))
}

pub fn title(slow: &Slowness) -> String {
    match headline(slow) {
        Some(headline) => format!("Slow: {headline}"),
        None => format!("Bottlenecks: {}", without_bottleneck(slow)),
    }
}

/// The title, the rows and the notes, as plain lines.
pub fn lines(slow: &Slowness) -> Vec<String> {
    let rows =
        slow.bottlenecks.iter().map(|it| format!("{} {}: {}", percent(it.share), name(it.kind), sentence(slow, it)));
    [title(slow)].into_iter().chain(rows).chain(notes(slow).into_iter().map(|note| note.0)).collect()
}
