//! The files that the Flight Recorder writes, one for each rank, as pickles or as JSON.

mod error;
mod json;
mod pickle;
mod tree;

use std::borrow::Cow;

pub use error::Error;
use facts::Members;
use model::{End, Frame, Process, RuntimeRecord, Stack, Thread};
use rustc_hash::{FxHashMap, FxHashSet};
use tree::Node;

use super::evidence::{Entry, Evidence, Group, RUNTIME, Tensor};
use super::logs::WORLD_LABEL;
use super::ring::{self, Head, MOST_DIMENSIONS, MOST_FRAMES, MOST_TENSORS};

/// In bytes. A dump of the usual 2,000 entries has about a million.
pub const LARGEST: u64 = 256 << 20;
/// Of a longer dump, the newest are used.
const MOST_ENTRIES: usize = 1 << 16;
const MOST_GROUPS: usize = 4096;
const MOST_LISTED: usize = 64 << 20;
const LONGEST_NAME: usize = 1024;
/// The most bytes of lists of ranks that are kept to recognise them by.
const MOST_REMEMBERED: usize = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Whether a file that starts so is a pickle or JSON.
pub fn may_be_one(start: &[u8]) -> bool {
    start.first() == Some(&pickle::PROTOCOL) || as_text(start).starts_with(b"{")
}

fn as_text(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes).trim_ascii_start()
}

/// PyTorch ends a file's name with the rank. People add an extension or a host, and then say `rank`.
fn rank_in(file_name: &str) -> Option<u32> {
    let name = file_name.to_lowercase();
    let numbers = |text: &str| -> Vec<Option<u32>> {
        text.split(|it: char| !it.is_ascii_digit()).filter(|run| !run.is_empty()).map(|run| run.parse().ok()).collect()
    };
    let named = name.rsplit_once("rank").and_then(|(_, rest)| numbers(rest).first().copied());
    named.or_else(|| numbers(&name).pop())?
}

/// Reads dumps. The lists of ranks and the stacks that repeat from file to file are worked out and kept once.
#[derive(Default)]
pub struct Reader {
    members: FxHashMap<Box<str>, Members>,
    remembered: usize,
    stacks: FxHashSet<Stack>,
}

impl Reader {
    /// The rank that wrote the file at `written_ms`, as a process with one thread that stands where it waits.
    pub fn read(&mut self, bytes: &[u8], file_name: &str, written_ms: u64) -> Result<Process, Error> {
        if bytes.len() as u64 > LARGEST {
            return Err(Error::TOO_LONG);
        }
        let is_pickle = bytes.first() == Some(&pickle::PROTOCOL);
        let tree = if is_pickle { pickle::parse(bytes)? } else { json::parse(as_text(bytes))? };
        let root = tree.root();
        let (config, entries) = (root.get("pg_config"), root.get("entries"));
        let version =
            root.get("version").and_then(name).filter(|_| config.or(entries).is_some()).ok_or(Error::Foreign)?;
        if !matches!(version.split('.').next(), Some("1" | "2")) {
            return Err(Error::Newer(version.into()));
        }
        let rank = rank_in(file_name).ok_or(Error::NoRank)?;
        let entries: Vec<_> = match entries {
            Some(list) if list.is_list() => {
                list.items().skip(list.items().len().saturating_sub(MOST_ENTRIES)).collect()
            }
            Some(_) => return Err(Error::Corrupt("its entries are no list".into())),
            None if is_pickle => return Err(Error::NoEntries),
            // JSON leaves out an empty list.
            None => Vec::new(),
        };
        let head = |(index, entry): (usize, &Node<'_>)| Error::Corrupt(format!("entry {index} lacks {}", lack(*entry)));
        let heads = entries.iter().enumerate().map(|(at, entry)| head_of(*entry).ok_or_else(|| head((at, entry))));
        let heads: Vec<_> = heads.collect::<Result<_, _>>()?;

        let mut stacks = Vec::new();
        let ring = ring::summarise(&heads, |at, entry: &mut Entry, with_frames| {
            entry.tensors = tensors(entries[at]);
            if let Some(stack) = with_frames.then(|| self.stack(entries[at])).flatten() {
                entry.stack = Some(stacks.len());
                stacks.push(stack);
            }
        });
        let groups = self.groups(config)?;
        let waiting = ring.entries.iter().find(|entry| Some(entry.id) == ring.oldest_pending);
        let frames = waiting.and_then(|entry| stacks.get(entry.stack?)).cloned().unwrap_or_default();
        let end = End::Stopped("a dump holds only the calls of unfinished collectives".into());
        let world_size = groups.iter().find(|group| group.is_world).map(|group| group.members.len() as u32);
        let evidence = Evidence { has_joined: true, groups, rings: vec![ring], ..Evidence::default() };
        Ok(Process {
            rank: Some(rank),
            name: file_name.into(),
            taken_at_ms: written_ms,
            threads: vec![Thread { frames, end, ..Thread::default() }],
            records: RuntimeRecord::new(RUNTIME, &evidence, stacks).into_iter().collect(),
            world_size,
            ..Process::default()
        })
    }

    fn groups(&mut self, config: Option<Node>) -> Result<Vec<Group>, Error> {
        // A short pickle can name one long text many times.
        let (mut groups, mut budget) = (Vec::new(), MOST_LISTED);
        for (key, group) in config.into_iter().flat_map(Node::pairs).take(MOST_GROUPS) {
            let Some((name, ranks)) = name(key).zip(group.get("ranks").and_then(Node::text)) else { continue };
            budget = budget.checked_sub(ranks.len()).ok_or(Error::TooLarge("over 64 MiB of lists of ranks"))?;
            let members = self.members(ranks).ok_or_else(|| Error::Corrupt(format!("the ranks of group {name}")))?;
            // Gloo files every group under no name, so only a list that is the whole job can be told from the rest.
            let is_world = group.get("desc").and_then(Node::text) == Some(WORLD_LABEL);
            if !members.is_empty() && !name.is_empty() {
                groups.push(Group { name: name.into(), members, is_world });
            } else if members.len() > 1 && members == Members::all(members.len() as u32) {
                groups.push(Group { name: String::new(), members, is_world: true });
            }
        }
        Ok(groups)
    }

    /// From `[0, 1, 2]`.
    fn members(&mut self, text: &str) -> Option<Members> {
        if let Some(known) = self.members.get(text) {
            return Some(known.clone());
        }
        let ranks = text.trim().strip_prefix('[')?.strip_suffix(']')?.split_terminator(',');
        let members: Members = ranks.map(|rank| rank.trim_ascii().parse().ok()).collect::<Option<_>>()?;
        self.remembered = self.remembered.saturating_add(text.len());
        if self.remembered <= MOST_REMEMBERED {
            self.members.insert(text.into(), members.clone());
        }
        Some(members)
    }

    fn stack(&mut self, entry: Node) -> Option<Stack> {
        let frame = |frame: Node| {
            let line = frame.get("line").and_then(Node::integer).and_then(|line| line.try_into().ok());
            let file = name(frame.get("filename")?)?;
            // With TORCH_FR_CPP_STACK, native frames stand among them.
            let is_python = file.ends_with(".py") || file.starts_with('<');
            is_python.then_some(Frame::python(name(frame.get("name")?)?.into(), file.into(), line))
        };
        let stack: Stack = entry.get("frames")?.items().take(MOST_FRAMES).filter_map(frame).collect();
        let shared = self.stacks.get(&stack).cloned().unwrap_or(stack);
        self.stacks.insert(shared.clone());
        Some(shared).filter(|stack| !stack.is_empty())
    }
}

fn name(node: Node<'_>) -> Option<&str> {
    node.text().filter(|text| text.len() <= LONGEST_NAME)
}

fn number(entry: Node, key: &str) -> Option<u64> {
    entry.get(key)?.integer()?.try_into().ok()
}

/// Version 1 has one count for collectives and transfers, and knows a group by its id alone.
fn head_of(entry: Node<'_>) -> Option<Head<'_>> {
    let group_id = number(entry, "pg_id").unwrap_or(0);
    let mut names = entry.get("process_group").into_iter().flat_map(Node::items).map(name);
    let name = name(entry.get("profiling_name")?)?;
    Some(Head {
        id: number(entry, "record_id")?,
        group: names.next().map_or_else(|| Some(group_id.to_string().into()), |name| name.map(Cow::from))?,
        label: names.next().flatten().unwrap_or_default().into(),
        collectives: number(entry, "collective_seq_id").or_else(|| number(entry, "seq_id"))?,
        transfers: number(entry, "p2p_seq_id").unwrap_or(0),
        is_transfer: number(entry, "is_p2p").map_or(name.contains(' '), |flag| flag != 0),
        created_ns: number(entry, "time_created_ns").unwrap_or(0),
        timeout_ms: number(entry, "timeout_ms").unwrap_or(0),
        is_retired: number(entry, "retired").unwrap_or(0) != 0,
        is_completed: entry.get("state")?.text()? == "completed",
        name: name.into(),
        group_id,
    })
}

/// Why [`head_of`] gave nothing.
fn lack(entry: Node) -> &'static str {
    let texts = ["profiling_name", "state"].into_iter().find(|key| entry.get(key).and_then(name).is_none());
    texts.or(number(entry, "record_id").is_none().then_some("record_id")).unwrap_or("its group or its number")
}

fn tensors(entry: Node) -> Vec<Tensor> {
    let list = |key| entry.get(key).into_iter().flat_map(Node::items).take(MOST_TENSORS);
    let has_inputs = list("input_sizes").next().is_some();
    let (sizes, types) = if has_inputs { ("input_sizes", "input_dtypes") } else { ("output_sizes", "output_dtypes") };
    let mut types = list(types).map(|kind| name(kind).filter(|name| name.len() <= 32).unwrap_or_default());
    let sizes_of = |tensor: Node| tensor.items().take(MOST_DIMENSIONS).filter_map(Node::integer).collect();
    list(sizes).map(|tensor| (types.next().unwrap_or_default().into(), sizes_of(tensor))).collect()
}

#[cfg(test)]
mod tests;
