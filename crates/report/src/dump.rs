//! A snapshot as text.

use std::io::{self, Write};
use std::time::Duration;

use analysis::groups::{self, Departure, ProcessGroup};
use facts::{Role, Roles};
use model::python::Gil;
use model::{End, Process, Snapshot, Thread};

use crate::stack::{self, Layout};
use crate::terminal::{ALARM, CAUTION, FAINT, STRONG, Text, count, duration};
use crate::{routines, words};

const LONGEST_COMMAND: usize = 160;
const MOST_NAMES: usize = 3;
const KERNEL_FRAMES: usize = 4;

pub fn write(snapshot: &Snapshot, roles: &Roles, all: bool, out: &mut dyn Write) -> io::Result<()> {
    let has_hosts = snapshot.processes.iter().any(|process| process.host != snapshot.processes[0].host);
    let mut hidden = 0;
    for (index, group) in groups::processes(&snapshot.processes, !all, roles).iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        heading(group, has_hosts, all, out)?;
        let process = group.processes[0];
        let layout = Layout { all, departure: group.departure.as_ref().map(|departure| departure.own) };
        for threads in groups::threads(process, roles) {
            for threads in threads.chunks(if all { 1 } else { threads.len() }) {
                hidden += thread_group(process, threads, roles, layout, out)?;
            }
        }
        tasks(process, roles, layout, out)?;
        routines::write(process, roles, layout, out)?;
    }
    if hidden > 0 {
        let is_pythons = snapshot.processes.iter().all(|process| process.threads.iter().all(|it| it.managed.is_none()));
        let (noun, owner) =
            if is_pythons { ("native frame", "Python interpreter") } else { ("frame", "virtual machine") };
        writeln!(out, "\n{FAINT}{} of the {owner} left out (--all).{FAINT:#}", count(hidden, noun))?;
    }
    Ok(())
}

/// `none paused`, `2 paused for up to 80 µs`.
pub(crate) fn pauses<'a>(threads: impl Iterator<Item = &'a Thread>) -> String {
    let times: Vec<_> = threads.map(|thread| thread.paused_us).filter(|&time| time > 0).collect();
    match times.iter().max() {
        Some(&longest) => format!("{} paused for up to {}", times.len(), duration(Duration::from_micros(longest))),
        None => "none paused".into(),
    }
}

fn heading(group: &ProcessGroup, has_hosts: bool, all: bool, out: &mut dyn Write) -> io::Result<()> {
    let (processes, first) = (&group.processes, group.processes[0]);
    let mut facts = Vec::new();
    facts.extend(first.rank.map(|_| words::numbered("rank", processes.iter().filter_map(|process| process.rank))));
    facts.extend(
        has_hosts.then(|| format!("on {}", words::some_of(processes.iter().map(|p| p.host.clone()), MOST_NAMES))),
    );
    facts.extend(first.python.as_ref().map(|python| format!("Python {}", python.version)));
    facts.extend(first.runtimes.iter().cloned());
    let facts = if facts.is_empty() { String::new() } else { format!(" ({})", facts.join(", ")) };
    let noun = if processes.len() == 1 { "Process" } else { "Processes" };
    let pids = words::ranges(processes.iter().map(|process| process.pid));
    let title = if first.was_read() { format!("{noun} {pids}") } else { "Dump".into() };
    writeln!(out, "{STRONG}{title}{}:{STRONG:#} {}", Text(&facts), Text(&command(first, all)))?;

    let states = groups::group_by(&first.threads, |thread| thread.state);
    let states: Vec<_> = states.iter().map(|same| format!("{} {}", same.len(), words::state(same[0].state))).collect();
    let states = if states.is_empty() { "none is in those states".into() } else { states.join(", ") };
    let each =
        if processes.len() > 1 { format!(" each, all alike and shown for pid {}", first.pid) } else { String::new() };
    let pauses = pauses(processes.iter().flat_map(|process| &process.threads));
    writeln!(out, "{}{each}: {states}; {pauses}", count(first.threads.len(), "thread"))?;

    if let Some(Departure { usual_ranks, own, usual }) = &group.departure {
        let others = words::numbered("rank", usual_ranks.iter().copied());
        let (own, usual) = (words::place(own), words::place(usual));
        writeln!(out, "{ALARM}Departs from {others}{ALARM:#} at {}; they are at {}", Text(&own), Text(&usual))?;
    }
    let notices = groups::group_by(processes.iter().flat_map(|process| &process.notices), |notice| *notice);
    notices.iter().try_for_each(|same| writeln!(out, "{CAUTION}note:{CAUTION:#} {}", Text(same[0])))
}

fn command(process: &Process, all: bool) -> String {
    let command = process.command.join(" ");
    let command = if command.trim().is_empty() { &process.name } else { command.trim() };
    match command.char_indices().nth(LONGEST_COMMAND).filter(|_| !all) {
        Some((end, _)) => format!("{}…", &command[..end]),
        None => command.into(),
    }
}

/// Returns how many frames it left out.
fn thread_group(
    process: &Process,
    threads: &[&Thread],
    roles: &Roles,
    layout: Layout,
    out: &mut dyn Write,
) -> io::Result<usize> {
    let first = threads[0];
    let name = |thread: &&Thread| match thread.given_name() {
        Some(name) if thread.name.is_empty() || thread.managed.is_some() => format!("\"{name}\""),
        Some(name) if *name != thread.name => format!("\"{name}\" ({})", thread.name),
        // A core file has no names.
        None if thread.name.is_empty() => "unnamed".into(),
        _ => format!("\"{}\"", thread.name),
    };
    let names = words::some_of(threads.iter().map(name), MOST_NAMES);
    let tids = words::ranges(threads.iter().map(|thread| thread.tid));
    match threads.len() {
        1 => write!(out, "\n{STRONG}Thread {tids} {}{STRONG:#}", Text(&names))?,
        many => write!(out, "\n{STRONG}{many} threads {}{STRONG:#} {FAINT}({tids}){FAINT:#}", Text(&names))?,
    }
    let style = if matches!(first.state, 'D' | 'T' | 't') { ALARM } else { anstyle::Style::new() };
    write!(out, ": {style}{} ({}){style:#}", words::state(first.state), Text(&first.state.to_string()))?;
    let waits = || threads.iter().filter_map(|thread| thread.wait.as_ref());
    if let Some(call) = waits().next().and_then(|wait| wait.syscall.as_ref()) {
        let objects = words::some_of(waits().filter_map(|wait| wait.object.clone()), MOST_NAMES);
        write!(out, " in {}{}{}", Text(call), if objects.is_empty() { "" } else { " on " }, Text(&objects))?;
    }
    writeln!(out)?;

    for remark in remarks(threads) {
        writeln!(out, "  {CAUTION}{}{CAUTION:#}", Text(&remark))?;
    }
    if let Some(kernel) = waits().map(|wait| &wait.kernel_stack).find(|stack| !stack.is_empty()) {
        let in_full = layout.all || first.state == 'D';
        let is_telling = |name: &&str| layout.all || (roles.lexicon.kernel_function)(name) != Role::Glue;
        let names = kernel.iter().map(|name| &**name).filter(is_telling);
        let names: Vec<_> = names.take(if in_full { usize::MAX } else { KERNEL_FRAMES }).collect();
        if !names.is_empty() {
            writeln!(out, "    {FAINT}kernel: {}{FAINT:#}", Text(&names.join(" ← ")))?;
        }
    }
    let hidden = stack::write(&first.frames, &roles.of(process, &first.frames), layout, out)?;
    if let End::Stopped(reason) = &first.end {
        let verdict = if first.frames.is_empty() { "no stack" } else { "incomplete" };
        writeln!(out, "    {CAUTION}[{verdict}: {}]{CAUTION:#}", Text(reason))?;
    }
    Ok(hidden)
}

pub(crate) fn remarks(threads: &[&Thread]) -> Vec<String> {
    let first = threads[0];
    let mut remarks = Vec::new();
    remarks.extend(first.gpu_runtime.as_ref().map(|module| match model::gpu::is_probe(module) {
        true => "started by the GPU probe".into(),
        false => format!("started by the GPU runtime ({module})"),
    }));
    remarks.extend(first.gpu_wait.as_deref().map(crate::gpu::wait::sentence));
    let python = first.python.as_ref();
    let python_waits = threads.iter().filter_map(|thread| thread.python.as_ref()?.wait.as_ref());
    let python_waits = words::some_of(python_waits.map(words::python_wait), MOST_NAMES);
    match python.and_then(|python| python.gil) {
        Some(Gil::Holds) => remarks.push("holds the GIL".into()),
        Some(Gil::Waits) => remarks.push("waits for the GIL".into()),
        None => {}
    }
    let lock = first.wait.as_ref().and_then(|wait| words::lock(wait.on.as_ref()?));
    let managed = first.managed.as_ref().and_then(|managed| managed.waits_for.clone());
    remarks.extend(managed.or(lock).map(|lock| format!("waits for {lock}")));
    remarks.extend((!python_waits.is_empty()).then(|| format!("waits in {python_waits}")));
    if threads.iter().any(|thread| thread.paused_us > 0) {
        remarks.push(match threads {
            [one] => format!("paused for {}", duration(Duration::from_micros(one.paused_us))),
            _ => pauses(threads.iter().copied()),
        });
    }
    remarks
}

fn tasks(process: &Process, roles: &Roles, layout: Layout, out: &mut dyn Write) -> io::Result<()> {
    let tasks = process.python.iter().flat_map(|python| &python.tasks);
    for same in groups::group_by(tasks, |task| &task.frames) {
        for same in same.chunks(if layout.all { 1 } else { same.len() }) {
            let quoted = |name: &String| format!("\"{name}\"");
            let names = words::some_of(same.iter().map(|task| quoted(&task.name)), MOST_NAMES);
            let title = if same.len() == 1 { "asyncio task".into() } else { count(same.len(), "asyncio task") };
            let awaited = words::some_of(same.iter().flat_map(|task| &task.awaits).map(quoted), MOST_NAMES);
            let awaited = if awaited.is_empty() { awaited } else { format!(", awaiting {awaited}") };
            writeln!(out, "\n{STRONG}{title} {}{STRONG:#}: suspended{}", Text(&names), Text(&awaited))?;
            stack::write(&same[0].frames, &roles.of(process, &same[0].frames), layout, out)?;
        }
    }
    Ok(())
}
