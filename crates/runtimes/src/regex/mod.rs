//! Regular expressions. With backtracking, one call can take longer than anyone will wait.

use facts::{Facts, Role, Rut};
use model::{Frame, Process, RuntimeRecord};

use crate::runtime::{Runtime, Target, function, native_part, records, starts_with_any};

const NAME: &str = "regex";
const NOUN: &str = "a regular expression";
const CURE: &str = "a pattern with one repetition inside another, like (a+)+, backtracks without end: rewrite it";
/// How the names begin of the functions that match, in Python, the C library, C++ and PCRE.
const MATCHERS: [&str; 10] = [
    "sre_",
    "_sre_",
    "regexec",
    "__regexec",
    "re_search",
    "std::__detail::_Executor",
    "bool std::__detail::__regex_algo",
    "pcre2_match",
    "pcre_exec",
    "onig_search",
];

pub struct Regex;

impl Runtime for Regex {
    /// A stripped Python names none of its functions, but the pattern is on the caller's stack of values.
    fn read(&self, target: &Target, _: &mut Process) -> Option<RuntimeRecord> {
        let python = target.python.filter(|_| target.is_repeated)?;
        let heap = &python.heap;
        let is_pattern = |it: u64| ["re.Pattern", "_regex.Pattern"].iter().any(|name| heap.is_named(it, name));
        let has_pattern =
            |frame| heap.stack_room(frame).into_iter().flatten().filter_map(|it| heap.receiver(it)).any(is_pattern);
        let stacks = python.stacks().filter(|(thread, _)| thread.futex.is_none());
        let matching = stacks.filter(|(_, frames)| frames.first().is_some_and(|frame| has_pattern(frame)));
        let tids: Vec<_> = matching.map(|(thread, _)| thread.tid).collect();
        RuntimeRecord::new(NAME, &tids, Vec::new()).filter(|_| !tids.is_empty())
    }

    fn explain(&self, facts: &mut Facts) {
        for actor in facts.actors.iter_mut().filter(|actor| actor.thread.state == 'R' && !actor.is_task()) {
            let (native, is_python) = (native_part(actor.frames), actor.frames.iter().any(Frame::is_python));
            let call = native.iter().rposition(is_matcher);
            let has_pattern = || {
                let tids = records::<Vec<u32>>(actor.process, NAME).map(|records| records.0).unwrap_or_default();
                let is_interpreters = |frame: &Frame| frame.function.is_none() || frame.module.starts_with("_regex");
                tids.contains(&actor.thread.tid) && native.iter().take(3).any(is_interpreters)
            };
            let depth = match actor.trouble().rut {
                Some(Rut::OneCall(_, depth)) if call.is_some() || has_pattern() => depth,
                None if !is_python && call.is_some() => call.map_or(0, |call| call + 1),
                _ => continue,
            };
            let trouble = actor.trouble_mut();
            (trouble.rut, trouble.cure) = (Some(Rut::OneCall(Some(NOUN), depth)), Some(CURE));
        }
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        frame.module.starts_with("libpcre").then_some(Role::Plumbing)
    }
}

fn is_matcher(frame: &Frame) -> bool {
    starts_with_any(function(frame), &MATCHERS)
}
