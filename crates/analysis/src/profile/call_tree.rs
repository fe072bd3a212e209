//! A profile's stacks merged by the text of their frames, and beside them those of a profile to compare with.

use std::ops::{AddAssign, Range};

use facts::{Lexicon, Sampled};
use model::Name;
use model::profile::{Kind, Location, LocationId, Profile, StackId, Stacks, ThreadId};
use rustc_hash::FxHashMap;

use super::counterparts;

/// The text of a frame or a thread.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    pub text: Name,
    /// Absent for a thread.
    pub kind: Option<Kind>,
    /// The binary or source file, if all frames with this text agree on it.
    pub origin: Option<Name>,
    /// A native frame's file and line, in a tree that tells those apart.
    pub line: Option<(Name, u32)>,
}

/// The profile to compare with.
#[derive(Clone, Debug)]
pub struct Base {
    pub name: String,
    pub span_us: Range<u64>,
}

/// Which frames of one function are told apart.
#[derive(Clone, Copy, PartialEq)]
enum Grain {
    /// None, since an edit moves every line below it.
    Functions,
    PythonLines,
    AllLines,
}

/// Nodes are in preorder, with siblings in order of text. Node 0 is the empty stack, and has no label.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    pub label: u32,
    pub parent: u32,
    pub depth: u32,
    /// The first node after this one's descendants.
    pub end: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weights {
    pub now: u64,
    /// In the profile to compare with.
    pub base: u64,
}

impl AddAssign for Weights {
    fn add_assign(&mut self, other: Self) {
        self.now += other.now;
        self.base += other.base;
    }
}

/// The weight of one stack in the threads of one label.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub thread_label: u32,
    pub node: u32,
    pub weights: Weights,
}

/// One box of a flame graph. Threads are at depth 0.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub label: u32,
    pub depth: u32,
    /// The weight to its left.
    pub start: u64,
    pub weights: Weights,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionWeight {
    pub label: u32,
    /// As the innermost frame.
    pub own: Weights,
    /// Anywhere in the stack, a recursive function counting once.
    pub total: Weights,
}

pub struct CallTree {
    pub labels: Vec<Label>,
    pub nodes: Vec<Node>,
    /// In order of thread label, then of node.
    pub rows: Vec<Row>,
    pub total: Weights,
    pub base: Option<Base>,
    pub lexicon: Lexicon,
    interpreter: bool,
    /// For the profile and then the base: the label of each thread, and the node of each stack.
    thread_labels: Vec<Vec<u32>>,
    stack_nodes: Vec<Vec<u32>>,
}

impl CallTree {
    /// Without `interpreter`, CPython's own calls are left out wherever they only lead to other frames.
    pub fn new(profile: &Profile, base: Option<&Profile>, interpreter: bool, lexicon: Lexicon) -> Self {
        let grain = if base.is_some() { Grain::Functions } else { Grain::PythonLines };
        Self::with_grain(profile, base, interpreter, lexicon, grain)
    }

    /// The tree of the same profile with the lines of native frames told apart, if it has any and no base.
    pub fn by_line(&self, profile: &Profile) -> Option<Self> {
        let has_lines = profile.stacks.locations().iter().any(|location| native_line(location).is_some());
        (has_lines && !self.has_base())
            .then(|| Self::with_grain(profile, None, self.interpreter, self.lexicon, Grain::AllLines))
    }

    fn with_grain(
        profile: &Profile,
        base: Option<&Profile>,
        interpreter: bool,
        lexicon: Lexicon,
        grain: Grain,
    ) -> Self {
        let profiles: Vec<&Profile> = [Some(profile), base].into_iter().flatten().collect();
        let names = base.map_or_else(|| vec![profile.labels()], |it| counterparts::thread_labels([profile, it]).into());
        let mut labels = Labels { all: Vec::new(), ids: FxHashMap::default(), grain };
        // Only its tree of calls is used, with the ids of labels for those of locations.
        let mut merged = Stacks::default();
        let mut thread_labels = Vec::new();
        let mut merged_ids = Vec::new();
        for (profile, names) in profiles.iter().zip(names) {
            thread_labels.push(names.iter().map(|text| labels.id(text, None, None, None)).collect::<Vec<_>>());
            merged_ids.push(merge(profile, interpreter, lexicon, &mut labels, &mut merged));
        }
        let (nodes, positions) = in_preorder(&merged, &labels.all);
        let stack_nodes = merged_ids.iter().map(|ids| ids.iter().map(|id| positions[id.0 as usize]).collect());
        let total = Weights { now: profile.total(), base: base.map_or(0, Profile::total) };
        let mut tree = Self {
            labels: labels.all,
            nodes,
            rows: Vec::new(),
            total,
            base: base.map(|base| Base { name: base.source.clone(), span_us: base.span() }),
            lexicon,
            interpreter,
            thread_labels,
            stack_nodes: stack_nodes.collect(),
        };

        for (side, profile) in profiles.iter().enumerate() {
            for (thread, stack, weight) in profile.totals() {
                let weights =
                    if side == 0 { Weights { now: weight, base: 0 } } else { Weights { now: 0, base: weight } };
                let (thread_label, node) = (tree.thread_label(side, thread), tree.node(side, stack));
                tree.rows.push(Row { thread_label, node, weights });
            }
        }
        let order = alphabetical(&tree.labels);
        tree.rows.sort_unstable_by_key(|row| (order[row.thread_label as usize], row.node));
        tree.rows.dedup_by(|next, kept| {
            let same = (next.thread_label, next.node) == (kept.thread_label, kept.node);
            if same {
                kept.weights += next.weights;
            }
            same
        });
        tree
    }

    /// `side` is 0 for the profile and 1 for the base.
    pub fn thread_label(&self, side: usize, thread: ThreadId) -> u32 {
        self.thread_labels[side][thread.0 as usize]
    }

    pub fn node(&self, side: usize, stack: StackId) -> u32 {
        self.stack_nodes[side][stack.0 as usize]
    }

    pub fn has_base(&self) -> bool {
        self.base.is_some()
    }

    pub fn label(&self, id: u32) -> &Label {
        &self.labels[id as usize]
    }

    /// The labels of a node's frames, innermost first.
    pub fn labels_outwards(&self, node: u32) -> impl Iterator<Item = u32> + '_ {
        let ancestors = std::iter::successors(Some(node), |&node| Some(self.nodes[node as usize].parent));
        ancestors.take_while(|&node| node != 0).map(|node| self.nodes[node as usize].label)
    }

    /// A node's frames, outermost first.
    pub fn path(&self, node: u32) -> Vec<&Label> {
        let mut path: Vec<_> = self.labels_outwards(node).map(|label| self.label(label)).collect();
        path.reverse();
        path
    }

    pub fn children(&self, node: u32) -> impl Iterator<Item = u32> + '_ {
        let end = self.nodes[node as usize].end;
        let within = move |child: u32| (child < end).then_some(child);
        std::iter::successors(within(node + 1), move |&child| within(self.nodes[child as usize].end))
    }

    /// The share of the profile, from 0 to 1.
    pub fn share(&self, weights: Weights) -> f64 {
        weights.now as f64 / self.total.now.max(1) as f64
    }

    /// How much the share has grown since the base, from -1 to 1.
    pub fn growth(&self, weights: Weights) -> f64 {
        self.share(weights) - weights.base as f64 / self.total.base.max(1) as f64
    }

    /// The rows of each thread label.
    pub fn threads(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.thread_label == b.thread_label)
    }

    /// Each thread label, and its weight.
    pub fn thread_weights(&self) -> impl Iterator<Item = (u32, Weights)> {
        self.threads().map(|rows| {
            let mut sum = Weights::default();
            rows.iter().for_each(|row| sum += row.weights);
            (rows[0].thread_label, sum)
        })
    }

    /// The functions that only the base has, the heaviest first.
    pub fn vanished(&self) -> Vec<FunctionWeight> {
        let mut functions = self.functions();
        functions.retain(|function| function.total.now == 0);
        functions.sort_by_key(|function| std::cmp::Reverse(function.total.base));
        functions
    }

    /// The boxes that have at least this share, each followed by those inside it.
    pub fn flame(&self, least_share: f64) -> Vec<Block> {
        let least = ((self.total.now as f64 * least_share) as u64).max(1);
        let (mut blocks, mut left) = (Vec::new(), 0);
        for rows in self.threads() {
            let mut sums = vec![Weights::default()];
            for row in rows {
                let mut sum = row.weights;
                sum += sums[sums.len() - 1];
                sums.push(sum);
            }
            let mut node = 0;
            while let Some(found) = self.nodes.get(node as usize) {
                let [before, after] = [node, found.end].map(|at| sums[rows.partition_point(|row| row.node < at)]);
                let weights = Weights { now: after.now - before.now, base: after.base - before.base };
                if weights.now < least {
                    node = found.end;
                    continue;
                }
                let label = if node == 0 { rows[0].thread_label } else { found.label };
                blocks.push(Block { label, depth: found.depth, start: left + before.now, weights });
                node += 1;
            }
            left += sums[rows.len()].now;
        }
        blocks
    }

    /// Every function that has any weight.
    pub fn functions(&self) -> Vec<FunctionWeight> {
        let mut functions: Vec<_> =
            (0..self.labels.len() as u32).map(|label| FunctionWeight { label, ..Default::default() }).collect();
        let mut subtrees = vec![Weights::default(); self.nodes.len()];
        for row in self.rows.iter().filter(|row| row.node != 0) {
            subtrees[row.node as usize] += row.weights;
            functions[self.nodes[row.node as usize].label as usize].own += row.weights;
        }
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let weights = subtrees[index];
            subtrees[node.parent as usize] += weights;
        }
        let mut counted_until = vec![0; self.labels.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(1) {
            if index as u32 >= counted_until[node.label as usize] {
                counted_until[node.label as usize] = node.end;
                functions[node.label as usize].total += subtrees[index];
            }
        }
        functions.retain(|function| function.total != Weights::default());
        functions
    }
}

type Line = Option<(Name, u32)>;

fn native_line(location: &Location) -> Line {
    location.file.clone().zip(location.line).filter(|_| location.kind != Kind::Python)
}

struct Labels {
    all: Vec<Label>,
    ids: FxHashMap<(Name, bool, Line), u32>,
    grain: Grain,
}

impl Labels {
    fn of(&mut self, location: &Location) -> u32 {
        let (text, origin) = (location.label(), location.module.as_ref().or(location.file.as_ref()));
        let text = if self.grain == Grain::Functions { counterparts::without_line(&text) } else { (*text).into() };
        self.id(&text, Some(location.kind), origin, native_line(location).filter(|_| self.grain == Grain::AllLines))
    }

    fn id(&mut self, text: &str, kind: Option<Kind>, origin: Option<&Name>, line: Line) -> u32 {
        let id = *self.ids.entry((text.into(), kind.is_some(), line)).or_insert_with_key(|(text, _, line)| {
            self.all.push(Label { text: text.clone(), kind, origin: origin.cloned(), line: line.clone() });
            self.all.len() as u32 - 1
        });
        self.all[id as usize].origin.take_if(|known| origin.is_some_and(|origin| origin != known));
        id
    }
}

/// Adds the stacks that have weight to `merged`, and returns what each of the profile's stacks became.
fn merge(
    profile: &Profile,
    interpreter: bool,
    lexicon: Lexicon,
    labels: &mut Labels,
    merged: &mut Stacks,
) -> Vec<StackId> {
    let calls = profile.stacks.calls();
    let mut weighed = vec![false; calls.len() + 1];
    profile.totals().for_each(|(_, stack, _)| weighed[stack.0 as usize] = true);
    let mut needed = weighed.clone();
    for (index, (caller, _)) in calls.iter().enumerate().rev() {
        needed[caller.0 as usize] |= needed[index + 1];
    }
    let mut known = vec![None; profile.stacks.locations().len()];
    let mut index = 0;
    let ids = profile.stacks.derive(Merged::default(), |outer, id| {
        index += 1;
        if !needed[index] {
            return outer;
        }
        let location = profile.stacks.location(id);
        let (label, is_cpython, hidden) = *known[id.0 as usize].get_or_insert_with(|| {
            let role = if interpreter { Sampled::Other } else { (lexicon.location)(location) };
            let label = labels.of(location);
            (label, matches!(role, Sampled::Interpreter | Sampled::Glue), role == Sampled::Glue)
        });
        let caller = if matches!(location.kind, Kind::Python | Kind::Marker) { outer.for_python } else { outer.caller };
        let leaf = if hidden && !weighed[index] { caller } else { merged.call(caller, LocationId(label)) };
        Merged {
            leaf,
            caller: if hidden { caller } else { leaf },
            for_python: if is_cpython { outer.for_python } else { leaf },
        }
    });
    ids.into_iter().map(|ids| ids.leaf).collect()
}

/// What one stack becomes.
#[derive(Clone, Copy, Default)]
struct Merged {
    /// A hidden frame shows where it is innermost.
    leaf: StackId,
    caller: StackId,
    /// As the caller of a Python frame, without any of the interpreter's calls that led there.
    for_python: StackId,
}

/// Each label's place in order of text.
fn alphabetical(labels: &[Label]) -> Vec<u32> {
    let mut sorted: Vec<usize> = (0..labels.len()).collect();
    sorted.sort_by_key(|&id| (&labels[id].text, &labels[id].line));
    let mut order = vec![0; labels.len()];
    sorted.into_iter().zip(0..).for_each(|(id, place)| order[id] = place);
    order
}

/// The nodes, and where each merged stack is among them. It uses no recursion, as a stack may have any depth.
fn in_preorder(merged: &Stacks, labels: &[Label]) -> (Vec<Node>, Vec<u32>) {
    let (calls, order) = (merged.calls(), alphabetical(labels));
    let mut sizes = vec![1; calls.len() + 1];
    for (index, (caller, _)) in calls.iter().enumerate().rev() {
        sizes[caller.0 as usize] += sizes[index + 1];
    }
    // A caller's id is below its callees', so this order places every caller before them.
    let mut sorted: Vec<_> =
        calls.iter().zip(1..).map(|((caller, label), id)| (caller.0, order[label.0 as usize], id)).collect();
    sorted.sort_unstable();
    let mut nodes = vec![Node { end: sizes[0], ..Node::default() }; sizes.len()];
    let mut positions = vec![0; sizes.len()];
    for siblings in sorted.chunk_by(|a, b| a.0 == b.0) {
        let parent = positions[siblings[0].0 as usize];
        let (depth, mut position) = (nodes[parent as usize].depth + 1, parent + 1);
        for &(.., id) in siblings {
            let end = position + sizes[id];
            nodes[position as usize] = Node { label: calls[id - 1].1.0, parent, depth, end };
            positions[id] = std::mem::replace(&mut position, end);
        }
    }
    (nodes, positions)
}

#[cfg(test)]
mod tests {
    use model::profile::Sample;

    use super::*;

    fn profile(folded: &str) -> Profile {
        Profile::from_folded(folded.as_bytes()).unwrap()
    }

    #[test]
    fn boxes_lie_side_by_side_in_order_of_text() {
        let tree = CallTree::new(&profile("u;z 1\nt;b;c 2\nt;a 3\nt;b 4\nt 5"), None, true, runtimes::LEXICON);
        let blocks = tree.flame(0.1);
        let blocks: Vec<_> =
            blocks.iter().map(|b| (&*tree.label(b.label).text, b.depth, b.start, b.weights.now)).collect();
        assert_eq!(blocks[..4], [("t", 0, 0, 14), ("a", 1, 5, 3), ("b", 1, 8, 6), ("c", 2, 12, 2)]);
        assert_eq!(tree.flame(0.2).len(), 3);
    }

    #[test]
    fn recursion_counts_once_and_the_base_is_matched_by_text() {
        let tree =
            CallTree::new(&profile("t;f;g;f 3\nt;h;f 1"), Some(&profile("t;h 9\nt;f 1")), true, runtimes::LEXICON);
        let f = tree.functions().into_iter().find(|function| &*tree.label(function.label).text == "f").unwrap();
        assert_eq!((f.own, f.total), (Weights { now: 4, base: 1 }, Weights { now: 4, base: 1 }));
        assert_eq!(tree.growth(f.total), 0.9);
    }

    #[test]
    fn an_edit_that_moves_lines_changes_no_share() {
        let (now, base) = ("t;f (a.py:8) 3\nt;f (a.py:9) 3\nt;g (a.py:21) 4", "t;f (a.py:8) 2\nt;g (a.py:20) 6\nt;h 2");
        let tree = CallTree::new(&profile(now), Some(&profile(base)), true, runtimes::LEXICON);
        let functions = tree.functions().into_iter().map(|it| (&*tree.label(it.label).text, it.own.now, it.own.base));
        assert_eq!(functions.collect::<Vec<_>>(), [("f (a.py)", 6, 2), ("g (a.py)", 4, 6), ("h", 0, 2)]);
        assert_eq!(tree.vanished().len(), 1);
    }

    #[test]
    fn the_interpreter_s_calls_show_only_where_they_do_the_work() {
        let mut profile = profile("t 0");
        let frames = "start@libc run@python3 f@ import_name@python3 g@ python3+0x10@python3 builtin_sum@python3";
        let stack = frames.split(' ').fold(StackId::EMPTY, |stack, frame| {
            let (name, module) = frame.split_once('@').unwrap();
            let kind = if module.is_empty() { Kind::Python } else { Kind::Native };
            profile.stacks.push(stack, &Location { module: Some(module.into()), ..Location::new(kind, name) })
        });
        profile.add(Sample { time_us: 0, weight: 1, thread: ThreadId(0), stack });
        let tree = CallTree::new(&profile, None, false, runtimes::LEXICON);
        let path: Vec<_> = tree.path(tree.node(0, stack)).iter().map(|label| &*label.text).collect();
        assert_eq!(path, ["start", "f", "g", "builtin_sum"]);
        assert_eq!(CallTree::new(&profile, None, true, runtimes::LEXICON).flame(0.5).len(), 8);
    }

    #[test]
    fn a_very_deep_stack_needs_no_deep_recursion() {
        let tree = CallTree::new(&profile(&format!("t{} 1", ";f".repeat(200_000))), None, true, runtimes::LEXICON);
        assert_eq!(tree.flame(0.5).len(), 200_001);
    }
}
