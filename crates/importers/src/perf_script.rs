//! The text of `perf script`: a line for each sample, and under it a line for each frame, innermost first.

use std::io::BufRead;
use std::ops::Range;

use model::profile::{
    Kind, Lines, Location, LocationId, Measure, Process, ProcessId, Profile, Sample, StackId, Thread, ThreadId, Unit,
};
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::frames::{check_size, file_name, location, new_profile};

/// `COMM PID/TID [CPU] TIME: PERIOD EVENT: REST`, of which `-F` may leave any part out.
#[derive(Default)]
struct Heading<'a> {
    name: &'a str,
    pid: Option<u32>,
    tid: u32,
    time_us: Option<u64>,
    period: Option<u64>,
    event: &'a str,
    rest: &'a str,
}

fn is_digits(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

fn time_us(word: &str) -> Option<u64> {
    let word = word.strip_suffix(':')?;
    word.split_once('.').filter(|(whole, part)| is_digits(whole) && is_digits(part))?;
    Some((word.parse::<f64>().ok()? * 1e6).round() as u64)
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

fn last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once(char::is_whitespace).unwrap_or(("", text))
}

/// A thread that has exited is -1.
fn ids(word: &str) -> Option<(Option<u32>, u32)> {
    let id = |text: &str| text.parse::<i32>().ok().map(|id| id.max(0) as u32);
    match word.split_once('/') {
        Some((pid, tid)) => Some((Some(id(pid)?), id(tid)?)),
        None => Some((None, id(word)?)),
    }
}

/// The text before and after the first word that passes the test, and that word.
fn around(line: &str, test: impl Fn(&str) -> bool) -> Option<(&str, &str, &str)> {
    let word = line.split_whitespace().take(24).find(|word| test(word))?;
    let at = word.as_ptr().addr() - line.as_ptr().addr();
    Some((&line[..at], word, &line[at + word.len()..]))
}

impl<'a> Heading<'a> {
    fn timed(line: &'a str) -> Option<Self> {
        let (before, time, mut rest) = around(line, |word| time_us(word).is_some())?;
        let mut heading = Self { time_us: time_us(time), ..Self::thread(before) };
        let (period, after) = first_word(rest);
        if is_digits(period)
            // With no event after it, a number is an address unless it stands alone or before one.
            && (first_word(after).0.ends_with(':') || after.trim().is_empty() || is_address(first_word(after).0))
        {
            (heading.period, rest) = (period.parse().ok(), after);
        }
        match first_word(rest) {
            (event, after) if event.ends_with(':') || event.starts_with("PERF_RECORD_") => {
                (heading.event, heading.rest) = (event.trim_end_matches(':'), after);
            }
            _ => heading.rest = rest,
        }
        Some(heading)
    }

    fn untimed(line: &'a str) -> Self {
        let Some((before, event, rest)) = around(line, |word| word.ends_with(':')) else { return Self::thread(line) };
        let (outer, period) = last_word(before);
        let has_period = is_digits(period) && (ids(last_word(outer).1).is_some() || outer.trim_end().ends_with(']'));
        let thread = Self::thread(if has_period { outer } else { before });
        Self { period: period.parse().ok().filter(|_| has_period), event: event.trim_end_matches(':'), rest, ..thread }
    }

    /// A thread's name may hold spaces and digits, so the fields are taken off its end.
    fn thread(mut text: &'a str) -> Self {
        let (outer, cpu) = last_word(text);
        if cpu.strip_prefix('[').and_then(|cpu| cpu.strip_suffix(']')).is_some_and(is_digits) {
            text = outer;
        }
        let (outer, word) = last_word(text);
        match ids(word) {
            Some((pid, tid)) => Self { name: outer.trim(), pid, tid, ..Self::default() },
            None => Self { name: text.trim(), ..Self::default() },
        }
    }
}

fn is_address(word: &str) -> bool {
    word.len() <= 16 && u64::from_str_radix(word, 16).is_ok()
}

/// What follows the address in `ADDRESS SYMBOL+OFFSET (FILE)`, and whether that is the kernel's.
fn frame_text(line: &str) -> Option<(&str, bool)> {
    let (address, text) = first_word(line);
    is_address(address).then(|| (text.trim(), address.len() == 16 && address.starts_with("ffff")))
}

fn frame(text: &str, is_kernel: bool) -> Location {
    // A C++ name has brackets too, but never these starts after a space.
    let opening = [" (/", " ([", " (inlined)"].iter().filter_map(|mark| text.rfind(mark)).max();
    let opening =
        opening.or_else(|| text.rfind(" (").filter(|&at| text[at..].contains('.') || text[..at].contains("+0x")));
    let (symbol, path) = match opening.filter(|_| text.ends_with(')')) {
        Some(at) => (&text[..at], &text[at + 2..text.len() - 1]),
        None => text.strip_prefix('(').and_then(|it| it.strip_suffix(')')).map_or((text, ""), |path| ("", path)),
    };
    let symbol = symbol.rsplit_once("+0x").filter(|(_, offset)| is_address(offset)).map_or(symbol, |(name, _)| name);
    let module = Some(file_name(path.trim_end_matches(" (deleted)"))).filter(|name| !matches!(*name, "" | "inlined"));
    // CPython's `-X perf` names a function `py::NAME:FILE`.
    if let Some((name, file)) = symbol.strip_prefix("py::").and_then(|rest| rest.split_once(':')) {
        return Location { kind: Kind::Python, ..location(name, Some(file), None) };
    }
    let name = match (symbol, module) {
        ("" | "[unknown]", Some(module)) => format!("[{}]", module.trim_matches(['[', ']'])),
        ("", None) => "[unknown]".into(),
        _ => symbol.into(),
    };
    let found = if is_kernel { Location::new(Kind::Kernel, name + "_[k]") } else { Location::new(Kind::Native, name) };
    Location { module: module.map(Into::into), ..found }
}

pub fn is_start(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    let mut lines = start.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let is_frame = |line: &str| line.starts_with(['\t', ' ']) && !line.contains(';') && frame_text(line).is_some();
    let ends_in_count = |line: &str| last_word(line).1.parse::<f64>().is_ok();
    match (lines.next(), lines.next()) {
        (None, _) => start.starts_with("# ========"),
        (Some(first), _) if Heading::timed(first).is_some() => !first.contains(';') || !ends_in_count(first),
        (_, second) => second.is_some_and(|line| is_frame(line) && !ends_in_count(line)),
    }
}

/// A hybrid processor counts one event under a name for each kind of core.
fn plain_event(event: &str) -> &str {
    let event = ["cpu_core/", "cpu_atom/"].iter().find_map(|unit| event.strip_prefix(unit)).unwrap_or(event);
    event.split('/').next().filter(|name| *name != "cpu").unwrap_or(event)
}

struct Reader {
    profile: Profile,
    event: Option<String>,
    /// Each weighs its period.
    samples: Vec<Sample>,
    /// The frames of the last sample, while it lasts.
    frames: Option<Vec<LocationId>>,
    /// The frame on the sample's own line, which counts if none is under it.
    own_frame: Option<LocationId>,
    has_periods: bool,
    locations: [FxHashMap<String, LocationId>; 2],
    processes: FxHashMap<Option<u32>, ProcessId>,
    threads: FxHashMap<(u32, String), ThreadId>,
}

/// Of several events, the first is read.
pub fn read(input: impl BufRead, window: &Range<u64>) -> Result<Profile, Error> {
    let (event, samples, frames, own_frame, has_periods, locations, processes, threads) = Default::default();
    let profile = new_profile(Measure::samples("samples", None));
    let mut reader = Reader { profile, event, samples, frames, own_frame, has_periods, locations, processes, threads };
    let (mut lines, mut is_timed) = (Lines::new(input), None);
    while let Some((number, line)) = lines.next_line()? {
        let heading = if line.starts_with('\t') { None } else { Heading::timed(&line) };
        match heading {
            Some(heading) => {
                is_timed = Some(true);
                reader.begin(&heading)?;
            }
            None if line.trim().is_empty() || line.starts_with('#') => {}
            // What is no frame is a line of source, or the registers.
            None if line.starts_with(char::is_whitespace) => {
                let location = reader.location(&line);
                reader.frames.iter_mut().for_each(|frames| frames.extend(location));
            }
            None if !*is_timed.get_or_insert(false) => reader.begin(&Heading::untimed(&line))?,
            None => reader.profile.quality.notice(format!("line {number} is no sample of perf's, and is left out")),
        }
    }
    reader.finish(window, is_timed == Some(true))
}

impl Reader {
    fn location(&mut self, line: &str) -> Option<LocationId> {
        let (text, is_kernel) = frame_text(line)?;
        let known = &mut self.locations[usize::from(is_kernel)];
        let found = known.get(text).copied();
        found.or_else(|| {
            Some(*known.entry(text.into()).or_insert(self.profile.stacks.location_id(&frame(text, is_kernel))))
        })
    }

    fn begin(&mut self, heading: &Heading) -> Result<(), Error> {
        self.end()?;
        let event = plain_event(heading.event);
        if event.starts_with("PERF_RECORD_") {
            return Ok(());
        } else if *self.event.get_or_insert_with(|| event.into()) != event {
            self.profile.quality.notice(format!("only the first event is shown; the samples of {event} are left out"));
            return Ok(());
        }
        let thread = *self.threads.entry((heading.tid, heading.name.into())).or_insert_with(|| {
            let new = || Process { pid: heading.pid.unwrap_or(0), name: heading.name.into(), ..Process::default() };
            let process = *self.processes.entry(heading.pid).or_insert_with(|| self.profile.add_process(new()));
            let name = if heading.name.is_empty() { "[unnamed thread]" } else { heading.name };
            self.profile.add_thread(Thread::named(process, heading.tid, name))
        });
        let (time_us, weight) = (heading.time_us.unwrap_or(0), heading.period.unwrap_or(1));
        self.samples.push(Sample { time_us, weight, thread, stack: StackId::EMPTY });
        self.has_periods |= heading.period.is_some();
        (self.frames, self.own_frame) = (Some(Vec::new()), self.location(heading.rest));
        Ok(())
    }

    fn end(&mut self) -> Result<(), Error> {
        if let Some((frames, sample)) = self.frames.take().zip(self.samples.last_mut()) {
            let frames = frames.iter().rev().chain(self.own_frame.iter().filter(|_| frames.is_empty()));
            sample.stack = frames.fold(StackId::EMPTY, |stack, &frame| self.profile.stacks.call(stack, frame));
        }
        check_size(&self.profile)
    }

    /// As in `perf report`, a sample weighs its period, which perf varies to keep to a rate.
    fn finish(mut self, window: &Range<u64>, is_timed: bool) -> Result<Profile, Error> {
        self.end()?;
        let period =
            self.samples.first().ok_or(Error::Foreign("the text of `perf script`, with no sample in it"))?.weight;
        let is_even = self.samples.iter().all(|sample| sample.weight == period);
        let event = self.event.unwrap_or_default();
        let is_clock = self.has_periods && (event.starts_with("cpu-clock") || event.starts_with("task-clock"));
        self.profile.measure = match (is_clock, is_even) {
            (true, true) => Measure::samples("CPU time", Some(period)),
            (true, false) => Measure::new("CPU time", Unit::Nanoseconds),
            (false, true) => Measure::samples("samples", None),
            (false, false) => Measure::new(if event.is_empty() { "events" } else { &event }, Unit::Events),
        };
        if is_timed {
            self.profile.window = window.clone();
        }
        let first_us = self.samples.iter().map(|sample| sample.time_us).min().unwrap_or(0);
        for sample in self.samples {
            let weight = if is_even { 1 } else { sample.weight };
            self.profile.add(Sample { time_us: sample.time_us - first_us, weight, ..sample });
        }
        Ok(self.profile)
    }
}
