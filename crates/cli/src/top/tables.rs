//! The rows of each of `top`'s views.

use std::cmp::Reverse;

use analysis::profile::{Block, CallTree};

/// The least share for which a call is listed.
const LEAST_CALL: f64 = 0.005;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum View {
    #[default]
    Functions,
    Calls,
    Threads,
}

pub struct Line {
    pub label: u32,
    pub own: u64,
    pub total: u64,
    pub indent: usize,
}

pub fn lines(tree: &CallTree, view: View, by_total: bool) -> Vec<Line> {
    let mut lines: Vec<Line> = match view {
        View::Calls => return calls(&tree.flame(LEAST_CALL)),
        View::Functions => {
            let functions = tree.functions().into_iter();
            functions
                .map(|found| Line { label: found.label, own: found.own.now, total: found.total.now, indent: 0 })
                .collect()
        }
        View::Threads => {
            let threads =
                tree.threads().map(|rows| (rows[0].thread_label, rows.iter().map(|row| row.weights.now).sum()));
            threads.map(|(label, total)| Line { label, own: total, total, indent: 0 }).collect()
        }
    };
    lines.sort_by_key(|line| (Reverse(if by_total { line.total } else { line.own }), Reverse(line.total)));
    lines
}

/// Each call before those that it makes, the heaviest first. Only a branch is indented, so that deep stacks fit.
fn calls(blocks: &[Block]) -> Vec<Line> {
    let (mut lines, mut pending) =
        (Vec::new(), lightest_first(blocks, 0).into_iter().map(|part| (part, 0)).collect::<Vec<_>>());
    while let Some((part, indent)) = pending.pop() {
        let Block { label, depth, weights, .. } = part[0];
        let callees = lightest_first(&part[1..], depth + 1);
        let inside: u64 = callees.iter().map(|callee| callee[0].weights.now).sum();
        lines.push(Line { label, own: weights.now - inside, total: weights.now, indent });
        let indent = indent + usize::from(callees.len() > 1 || depth == 0);
        pending.extend(callees.into_iter().map(|callee| (callee, indent)));
    }
    lines
}

/// The blocks at one depth, each with those inside it.
fn lightest_first(blocks: &[Block], depth: u32) -> Vec<&[Block]> {
    let mut parts: Vec<_> = blocks.chunk_by(|_, next| next.depth > depth).collect();
    parts.sort_by_key(|part| part[0].weights.now);
    parts
}
