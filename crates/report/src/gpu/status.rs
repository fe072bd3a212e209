//! `gpu status` as text.

use std::io::{self, Write};

use model::gpu::{Device, Status, Stream, Work, site};
use model::profile::Process;

use super::{heading, milliseconds, shortened, wait, write_frames};
use crate::terminal::{ALARM, CALM, CAUTION, FAINT, STRONG, Text, count, size};

/// A stream that has finished nothing for this long is shown as an alarm.
const LONG_MS: u64 = 1000;

pub fn write(out: &mut dyn Write, process: &Process, status: &Status, devices: &[Device]) -> io::Result<()> {
    let busy = status.streams.iter().filter(|stream| stream.pending > 0).count();
    heading(out, process, &format!("{}, {busy} with unfinished work", count(status.streams.len(), "stream")))?;
    if let Some(stale_ms) = status.stale_ms {
        let age = milliseconds(stale_ms);
        writeln!(
            out,
            "{CAUTION}The process is stopped or exiting, or its runtime does not answer: this is as of {age} ago.{CAUTION:#}"
        )?;
    }
    for fault in &status.faults {
        writeln!(out, "{ALARM}{}, and its context runs nothing more.{ALARM:#}", Text(&wait::error(fault)))?;
    }
    for stream in &status.streams {
        write_stream(out, stream)?;
    }
    if !status.calls.is_empty() {
        writeln!(out, "\n{STRONG}Threads in GPU calls{STRONG:#}")?;
    }
    for call in &status.calls {
        let stream = call.stream.map_or(String::new(), |id| format!(" on stream {id}"));
        writeln!(out, "  {} in {}{stream} for {}", call.tid, call.name, milliseconds(call.age_ms))?;
    }
    if !devices.is_empty() {
        writeln!(out, "\n{STRONG}Devices{STRONG:#} {FAINT}(as NVML numbers them){FAINT:#}")?;
    }
    for device in devices {
        let memory = device.memory_used_bytes.zip(device.memory_total_bytes);
        let figures = [
            device.busy_percent.map(|percent| format!(", {percent}% busy")),
            memory.map(|(used, total)| format!(", {} of {}", size(used), size(total))),
            device.temperature_c.map(|degrees| format!(", {degrees} °C")),
            device.power_mw.map(|power| format!(", {} W", power / 1000)),
        ];
        writeln!(
            out,
            "  {} {}{}",
            device.index,
            Text(&device.name),
            figures.into_iter().flatten().collect::<String>()
        )?;
    }
    if !status.requests.is_empty() {
        writeln!(out, "\n{STRONG}Requests{STRONG:#}")?;
    }
    for request in &status.requests {
        let left = request.remaining_ms.map_or(String::new(), |left| format!(", {} left", milliseconds(left)));
        let (id, kind, age) = (request.id, &request.kind, milliseconds(request.age_ms));
        writeln!(out, "  #{id} {kind} for process {}, {age} old{left}", request.client_pid)?;
    }
    write_probe(out, status)
}

fn write_stream(out: &mut dyn Write, stream: &Stream) -> io::Result<()> {
    let Stream { id, description, device, handle, pending, finished, .. } = stream;
    write!(out, "\n{STRONG}Stream {id}{STRONG:#} {FAINT}({description} {handle:#x}, GPU {device}){FAINT:#}: ")?;
    let stalled = milliseconds(stream.stalled_ms);
    match pending {
        0 if stream.failed > 0 => write!(out, "{ALARM}{} failed or never ran{ALARM:#}", stream.failed)?,
        0 => write!(out, "{CALM}idle{CALM:#}")?,
        _ if stream.doubt().is_some() => write!(out, "{pending} not seen to end")?,
        _ if stream.stalled_ms >= LONG_MS => {
            write!(out, "{ALARM}{pending} pending, none has ended for {stalled}{ALARM:#}")?
        }
        _ => write!(out, "{pending} pending")?,
    }
    writeln!(out, "; {finished} finished")?;
    if let Some(error) = stream.error {
        writeln!(out, "  {ALARM}The runtime reported error {error} for work on this stream.{ALARM:#}")?;
    }
    if let Some(doubt) = stream.doubt() {
        writeln!(out, "  {CAUTION}They may have ended: {}.{CAUTION:#}", wait::doubt(doubt))?;
    }
    if stream.untracked > 0 {
        writeln!(out, "  {CAUTION}{} more were queued that the probe did not follow.{CAUTION:#}", stream.untracked)?;
    }
    let line = |out: &mut dyn Write, state: &str, work: &Work| {
        let from = site(&work.frames).map_or(String::new(), |site| format!("  from {}", shortened(&site)));
        let (age, label) = (milliseconds(work.age_ms), shortened(&work.label()));
        writeln!(out, "  {FAINT}{state:8}{age:>11} ago  {}{}{FAINT:#}", Text(&label), Text(&from))
    };
    stream.recent.iter().try_for_each(|work| line(out, "finished", work))?;
    stream.failed_work.iter().try_for_each(|work| line(out, "failed", work))?;
    if let Some(oldest) = &stream.oldest {
        let (age, label) = (milliseconds(oldest.age_ms), shortened(&oldest.label()));
        let state = match stream.behind_stream {
            Some(other) => format!(", behind stream {other} by the default stream's order"),
            None => if oldest.not_started { ", not started" } else { "" }.into(),
        };
        writeln!(
            out,
            "  {STRONG}oldest  {age:>11} ago  {}{STRONG:#}{state}, from thread {}",
            Text(&label),
            oldest.tid
        )?;
        write_frames(out, 29, &oldest.frames, 4)?;
        if let Some(others) = wait::alternatives(oldest) {
            writeln!(out, "{:29}{CAUTION}{others}{CAUTION:#}", "")?;
        }
    }
    stream.queued.iter().try_for_each(|work| line(out, "queued", work))?;
    match pending.saturating_sub(stream.queued.len() as u64 + 1) {
        0 => Ok(()),
        more => writeln!(out, "  {FAINT}and {more} more{FAINT:#}"),
    }
}

fn write_probe(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    const UNSEEN_WORK: [&str; 5] = ["cuLaunch", "cuMemcpy", "cuMemset", "cuMemAlloc", "cuMemFree"];
    if let Some(path) = &status.failure_snapshot {
        writeln!(out, "\n{CAUTION}An allocation has failed. The snapshot of that moment is {}{CAUTION:#}", Text(path))?;
    }
    let events = &status.events;
    let oldest = events.oldest_age_ms.map_or(String::new(), |age| format!(" (the oldest for {})", milliseconds(age)));
    let poller = if events.poller_asleep { "asleep" } else { "awake" };
    writeln!(
        out,
        "\n{FAINT}Events: {} pending{oldest}, {} free; the poller is {poller}.{FAINT:#}",
        events.pending, events.free
    )?;
    let mut names: Vec<_> = status.unknown_entry_points.iter().map(|entry| entry.name.as_str()).collect();
    names.dedup();
    if names.is_empty() {
        return Ok(());
    }
    let all = count(names.len(), "driver function");
    names.sort_by_key(|name| !UNSEEN_WORK.iter().any(|start| name.starts_with(start)));
    let rest = if names.len() > 4 { ", … (--json lists all)" } else { "" };
    names.truncate(4);
    writeln!(out, "{FAINT}Looked up and not intercepted, {all}: {}{rest}{FAINT:#}", Text(&names.join(", ")))
}
