//! How far the members of each group have come.

use std::cmp::Reverse;

use analysis::groups::group_by;
use facts::{Group, Id, Operation, Reached};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::cast::Cast;
use crate::terminal::count;
use crate::why::narrator::peers;

const MOST_POSITIONS: usize = 12;
const MOST_ENDED: usize = 6;

/// One rank in one group.
struct Position<'d> {
    rank: Id,
    group: Option<&'d Group>,
    reached: Option<&'d Reached>,
    /// The oldest of its operations there that has not ended.
    pending: Option<&'d Operation>,
}

impl Position<'_> {
    fn text(&self) -> String {
        match (self.pending, self.reached) {
            (Some(operation), _) => {
                let number = operation.sequence.filter(|_| operation.legs().is_empty()).map(|it| format!(" #{it}"));
                let sizes = operation.sizes.as_ref().map(|sizes| format!(", {sizes}")).unwrap_or_default();
                format!("in {}{}{}{sizes}", operation.name, number.unwrap_or_default(), peers(operation))
            }
            (_, Some(Reached { called: called @ 1.., history, .. })) => {
                let name = history.iter().find(|it| it.0 == *called).map(|it| format!("{} ", it.1)).unwrap_or_default();
                format!("last called {name}#{called}")
            }
            (_, Some(_)) => "has called none".into(),
            _ => "in no collective".into(),
        }
    }
}

/// The groups whose members disagree come first, and then those with something unfinished.
pub fn groups(cast: &mut Cast) -> Vec<Value> {
    let graph = &cast.narrator.diagnosis.graph;
    let mut all = Vec::new();
    for job in &graph.jobs {
        let mut positions = Vec::new();
        for &rank in &job.principals {
            let (node, mut pending) = (&graph.nodes[rank], FxHashMap::default());
            let (log, own) = (graph.families[node.actor.family].log.as_deref(), node.part.as_ref());
            let logged = log.iter().flat_map(|log| &log.pending);
            // What only a stack tells of has no group, and adds nothing to a log.
            let own = own.map(|it| &it.operation).filter(|it| it.group.is_some() || logged.clone().next().is_none());
            for operation in logged.chain(own) {
                pending.entry(operation.group.as_deref()).or_insert(&**operation);
            }
            for reached in log.iter().flat_map(|log| &log.reached) {
                let group = Some(&*reached.group);
                positions.push(Position { rank, group, reached: Some(reached), pending: pending.remove(&group) });
            }
            positions.extend(pending.into_iter().map(|(group, it)| Position {
                rank,
                group,
                reached: None,
                pending: Some(it),
            }));
        }
        // Where only stacks tell, any rank may be the one that is missing.
        if positions.iter().all(|position| position.group.is_none()) && !positions.is_empty() {
            let outside = job.principals.iter().filter(|&&rank| graph.nodes[rank].part.is_none());
            positions.extend(outside.map(|&rank| Position { rank, group: None, reached: None, pending: None }));
        }
        all.extend(group_by(positions, |position| position.group).into_iter().map(|members| {
            let mut alike = group_by(members, Position::text);
            alike.sort_by_key(|same| Reverse(same.len()));
            alike
        }));
    }
    all.sort_by_key(|alike| Reverse((alike.len() > 1, alike.iter().any(|same| same[0].pending.is_some()))));
    all.iter().map(|alike| group(cast, alike)).collect()
}

fn group(cast: &mut Cast, alike: &[Vec<Position>]) -> Value {
    let (first, all) = (&alike[0][0], || alike.iter().flatten());
    let mut row = |same: Vec<&Position>, text: String| {
        let ids: Vec<_> = same.iter().map(|position| position.rank).collect();
        let ranks = cast.ranks(&ids);
        json!({"title": ranks, "what": text, "isPending": same[0].pending.is_some(), "members": cast.add_all(&ids)})
    };
    let (shown, rest) = alike.split_at(alike.len().min(MOST_POSITIONS));
    let mut rows: Vec<_> = shown.iter().map(|same| row(same.iter().collect(), same[0].text())).collect();
    rows.extend((!rest.is_empty()).then(|| row(rest.iter().flatten().collect(), "elsewhere".into())));

    let name = match first.group {
        Some(Group { label: Some(label), name, .. }) if label != name => format!("{label} ({name})"),
        Some(group) => group.name.to_string(),
        None => "Group not recorded".into(),
    };
    let members = first.group.and_then(|group| group.members.as_ref());
    let backend = all().find_map(|it| it.reached.and_then(|it| it.backend.as_ref()).or(it.pending?.backend.as_ref()));
    let facts = [backend.map(ToString::to_string), members.map(|members| count(members.len(), "rank"))];
    let history = all().filter_map(|it| Some(&it.reached?.history)).min_by_key(|it| it.iter().map(|it| it.0).max());
    let mut ended: Vec<_> = history.into_iter().flatten().collect();
    ended.sort();
    let ended =
        ended.iter().skip(ended.len().saturating_sub(MOST_ENDED)).map(|(number, name)| format!("{name} #{number}"));
    json!({
        "name": name,
        "facts": facts.into_iter().flatten().collect::<Vec<_>>().join(", "),
        "ended": ended.collect::<Vec<_>>().join(", "),
        "rows": rows,
        "unseen": members.map_or(0, |members| members.len().saturating_sub(all().count())),
    })
}
