//! The actors that the page can show, each with its stack and evidence. A text that many share is stored once.

use std::cmp::Reverse;
use std::io::{self, Write};

use analysis::groups::group_by;
use analysis::motion::Activity;
use analysis::why::{Cause, Finding, Verdict};
use facts::{ByStack, Id, Kind};
use model::{End, Process, Stack};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use crate::stack::{self, Layout};
use crate::terminal::{count, duration};
use crate::why::json::is_only_unread;
use crate::why::narrator::Narrator;
use crate::why::rows::own_frame;
use crate::{dump, words};

/// Of a job with more threads, the page has those that matter, and a few of each kind.
const ALL_THREADS_UP_TO: usize = 20_000;
const EXAMPLES: usize = 20;
/// Of the threads of a culprit's process.
const MOST_SIBLINGS: usize = 300;
const MOST_KINDS: usize = 500;
/// Wording a culprit's reason takes as long as its finding is large.
const MOST_REASONS: usize = 64;

/// What the terminal would show, with its styles.
pub fn styled(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut text = Vec::new();
    write(&mut text).expect("a Vec takes every write");
    String::from_utf8_lossy(&text).into_owned()
}

/// Whether the page may call its culprits that.
pub fn blames(finding: &Finding) -> bool {
    finding.verdict >= Verdict::Unknown && finding.cause != Cause::AllEntered
}

/// A column for each field of the actors. Every number but `next` and `process` is a place in `texts`.
#[derive(Default, Serialize)]
pub struct Columns {
    texts: Vec<String>,
    name: Vec<u32>,
    what: Vec<u32>,
    place: Vec<u32>,
    /// Lines of a term, a tab and a sentence.
    evidence: Vec<u32>,
    stack: Vec<u32>,
    /// Where it called the operation that it waits in, if its stack does not show that.
    call: Vec<u32>,
    /// Who it is, by its ids.
    identity: Vec<u32>,
    process: Vec<Option<usize>>,
    next: Vec<Option<u32>>,
}

pub struct Cast<'n, 'd, 'a> {
    pub narrator: &'n Narrator<'d, 'a>,
    members: Vec<Id>,
    places: FxHashMap<Id, u32>,
    texts: FxHashMap<String, u32>,
    stacks: ByStack<u32>,
}

impl<'n, 'd, 'a> Cast<'n, 'd, 'a> {
    pub fn new(narrator: &'n Narrator<'d, 'a>) -> Self {
        let (members, places, texts, stacks) = Default::default();
        Self { narrator, members, places, texts, stacks }
    }

    /// The actor's number on the page.
    pub fn add(&mut self, id: Id) -> u32 {
        *self.places.entry(id).or_insert_with(|| {
            self.members.push(id);
            self.members.len() as u32 - 1
        })
    }

    /// `ranks 0,1,3`, with their number if there are many.
    pub fn ranks(&self, ids: &[Id]) -> String {
        let ranks = ids.iter().filter_map(|&id| self.narrator.node(id).rank());
        if ids.len() > 8 {
            format!("{} ranks: {}", ids.len(), words::ranges(ranks))
        } else {
            words::numbered("rank", ranks)
        }
    }

    pub fn add_all(&mut self, ids: &[Id]) -> Vec<u32> {
        ids.iter().map(|&id| self.add(id)).collect()
    }

    /// Where in the program it is.
    pub fn place(&self, id: Id) -> String {
        let is_missing = matches!(self.narrator.node(id).actor.kind, Kind::Missing(_));
        own_frame(self.narrator, id).filter(|_| !is_missing).map(words::place).unwrap_or_default()
    }

    /// Every thread that was read, by what it does and where, the rarest first.
    pub fn alike_threads(&mut self) -> Vec<Value> {
        let (narrator, threads) = (self.narrator, self.narrator.threads());
        let read = (0..threads).filter(|&id| narrator.node(id).actor.process.was_read());
        let doing = |id: Id| match &narrator.node(id) {
            node if node.part.is_none() && node.actor.what.name.is_some() => node.actor.what.noun.to_string(),
            _ => narrator.awaited(id),
        };
        let mut kinds = group_by(read, |&id| (doing(id), self.place(id)));
        kinds.sort_by_key(|same| (Reverse(narrator.node(same[0]).is_busy()), same.len()));
        let rest = kinds.split_off(kinds.len().min(MOST_KINDS)).concat();
        let mut kind = |ids: &[Id], is_alike: bool| {
            let shown = &ids[..if threads > ALL_THREADS_UP_TO { ids.len().min(EXAMPLES) } else { ids.len() }];
            let (what, place) = if is_alike { (doing(ids[0]), self.place(ids[0])) } else { Default::default() };
            let what = if is_alike { what } else { "in other places".into() };
            json!({"count": ids.len(), "what": what, "place": place, "members": self.add_all(shown)})
        };
        let mut all: Vec<_> = kinds.iter().map(|same| kind(same, true)).collect();
        all.extend((!rest.is_empty()).then(|| kind(&rest, false)));
        all
    }

    pub fn finish(mut self) -> Columns {
        let (narrator, mut columns, mut reasons) = (self.narrator, Columns::default(), FxHashMap::default());
        let culprits = narrator.diagnosis.findings.iter().filter(|finding| blames(finding));
        for (finding, &id) in culprits.flat_map(|it| it.culprits.iter().map(move |id| (it, id))).take(MOST_REASONS) {
            let term = match finding.cause {
                Cause::OwnerGone(_) => "Held up",
                Cause::Cycle => "In the cycle",
                _ if is_only_unread(narrator.node(id)) => "Suspect",
                _ => "Culprit",
            };
            reasons.entry(id).or_insert_with(|| (term, narrator.reason(finding, id)));
            let is_read = !matches!(narrator.node(id).actor.kind, Kind::Missing(_));
            let siblings = narrator.diagnosis.graph.siblings(id).take(if is_read { MOST_SIBLINGS } else { 0 });
            siblings.for_each(|sibling| _ = self.add(sibling));
        }
        // Whom an actor waits for joins the cast too, so the list grows as it is walked.
        while let Some(&id) = self.members.get(columns.name.len()) {
            let (node, actor) = (narrator.node(id), &narrator.node(id).actor);
            let is_read = actor.process.was_read() && !matches!(actor.kind, Kind::Missing(_));
            let is_seen = is_read && actor.kind != Kind::Queue;
            let none = Stack::default();
            let is_elsewhere = |frames: &&Stack| {
                !is_seen || node.part.as_ref().is_some_and(|it| it.operation.is_queued) && !frames.is_empty()
            };
            let call = node.part.as_ref().map(|part| &part.operation.frames).filter(is_elsewhere);
            columns.name.push(self.text(narrator.name(id)));
            columns.what.push(self.text(narrator.awaited(id)));
            columns.place.push(self.text(self.place(id)));
            columns.evidence.push(self.text(evidence(narrator, id, reasons.get(&id), is_seen)));
            columns.stack.push(self.stack(actor.process, if is_seen { actor.frames } else { &none }));
            columns.call.push(self.stack(actor.process, call.unwrap_or(&none)));
            let own = match actor.kind {
                facts::Kind::Routine { noun, id, .. } => format!("{noun} {id}"),
                _ => format!("thread {}", actor.thread.tid),
            };
            let identity = format!("pid {}, {own}, on {}", actor.process.pid, actor.process.host);
            columns.identity.push(self.text(if is_read { identity } else { String::new() }));
            columns.process.push(is_read.then_some(actor.family));
            columns.next.push(node.next.map(|next| self.add(next)));
        }
        columns.texts = vec![String::new(); self.texts.len()];
        self.texts.into_iter().for_each(|(text, id)| columns.texts[id as usize] = text);
        columns
    }

    fn text(&mut self, text: String) -> u32 {
        intern(&mut self.texts, text)
    }

    fn stack(&mut self, process: &Process, frames: &Stack) -> u32 {
        let roles = &self.narrator.diagnosis.graph.roles;
        let write = |out: &mut dyn Write| stack::write(frames, &roles.of(process, frames), Layout::default(), out);
        match frames.is_empty() {
            true => self.text(String::new()),
            false => *self.stacks.get(frames, || intern(&mut self.texts, styled(|out| write(out).map(drop)))),
        }
    }
}

fn intern(texts: &mut FxHashMap<String, u32>, text: String) -> u32 {
    let next = texts.len() as u32;
    *texts.entry(text).or_insert(next)
}

fn evidence(narrator: &Narrator, id: Id, reason: Option<&(&str, String)>, is_seen: bool) -> String {
    let (node, mut lines) = (narrator.node(id), String::new());
    let mut add = |term: &str, text: &str| lines += &format!("{term}\t{}\n", crate::terminal::Text(text));
    reason.into_iter().for_each(|(term, reason)| add(term, reason));
    if let (Some(need), Some(_)) = (&node.need, node.next) {
        let how = match need.is_inferred {
            true => "inferred, not read",
            false => "read from the job",
        };
        add("Wait", &format!("{}; {how}", need.via));
    }
    if let Some(part) = &node.part {
        part.operation.sizes.iter().for_each(|sizes| add("Sizes", sizes));
        if let Some(meeting) = part.meeting.as_ref().filter(|_| part.operation.is_collective()) {
            add("Entered", &count(meeting.entered, "rank"));
        }
        if let Some(seconds @ 1..) = part.operation.age_ms.map(|age| age / 1000) {
            add("Called", &format!("{} before", duration(std::time::Duration::from_secs(seconds))));
        }
    }
    if !is_seen {
        return lines;
    }
    let thread = node.actor.thread;
    if node.actor.kind == Kind::Thread {
        let wait = thread.wait.as_ref();
        let call = wait.and_then(|wait| wait.syscall.as_ref()).map(|call| format!(" in {call}")).unwrap_or_default();
        let object = wait.and_then(|wait| wait.object.as_ref()).map(|it| format!(" on {it}")).unwrap_or_default();
        add("State", &format!("{}{call}{object}", words::state(thread.state)));
        add("In the watch", activity(node.activity));
        dump::remarks(&[thread]).iter().for_each(|remark| add("Seen", remark));
        let counters = thread.python.iter().flat_map(|python| &python.counters);
        counters.for_each(|it| add("Counter", &format!("{}={} in {}", it.name, it.value, it.function)));
        if let End::Stopped(reason) = &thread.end {
            add("Stack cut", reason);
        }
    }
    lines
}

fn activity(activity: Activity) -> &'static str {
    match activity {
        Activity::Unwatched => "it was seen only once",
        Activity::Still => "it never ran",
        Activity::Polling => "it woke only to wait again",
        Activity::BusyWaiting => "it kept a processor busy in a call that only waits",
        Activity::Ticking => "it woke and did a little",
        Activity::Spinning => "it spun in a loop that only waits",
        Activity::Working => "it worked",
    }
}
