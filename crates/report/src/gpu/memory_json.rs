//! A memory snapshot as JSON. Each stack is encoded once, however many allocations share it.

use std::io::{self, Write};

use analysis::gpu::{Holding, growth, holdings};
use model::SCHEMA;
use model::gpu::{Allocation, MemorySnapshot};
use serde::Serialize;
use serde_json::json;

struct Writer<'a> {
    out: &'a mut dyn Write,
    /// The last fields of an object that has each stack.
    endings: Vec<String>,
    buffer: Vec<u8>,
}

impl Writer<'_> {
    fn list<T: Serialize>(&mut self, name: &str, items: impl Iterator<Item = (T, u32)>) -> io::Result<()> {
        write!(self.out, ",\n\"{name}\":[")?;
        for (index, (item, stack)) in items.enumerate() {
            self.buffer.clear();
            self.buffer.extend(if index == 0 { &b"\n"[..] } else { b",\n" });
            serde_json::to_writer(&mut self.buffer, &item)?;
            self.buffer.pop();
            self.out.write_all(&self.buffer)?;
            self.out
                .write_all(self.endings.get(stack as usize).map_or(",\"frames\":[]}", String::as_str).as_bytes())?;
        }
        write!(self.out, "]")
    }
}

pub fn write(out: &mut dyn Write, snapshot: &MemorySnapshot) -> io::Result<()> {
    let history = snapshot.history.as_ref();
    let mut head = json!({
        "schema": SCHEMA,
        "process": snapshot.process,
        "taken_at_ms": snapshot.taken_at_ms,
        "live_bytes": snapshot.live_bytes(),
        "reserved_bytes": snapshot.devices.iter().map(|device| device.reserved_bytes).fold(0, u64::saturating_add),
        "peak_bytes": snapshot.peak_bytes,
        "devices": snapshot.devices,
        "overflow": {"allocations": snapshot.overflow.0, "bytes": snapshot.overflow.1},
        "failure_count": snapshot.failure.map_or(0, |(_, count)| count),
        "duration_ms": history.map(|history| history.duration_ms),
        "dropped": history.map_or(0, |history| history.dropped),
        "notices": snapshot.notices,
    })
    .to_string();
    head.pop();
    out.write_all(head.as_bytes())?;

    let endings = snapshot.stacks.iter().map(|stack| {
        let truncated = if stack.complete { "" } else { ",\"truncated\":true" };
        Ok(format!("{truncated},\"frames\":{}}}", serde_json::to_string(&stack.frames)?))
    });
    let mut writer = Writer { out, endings: endings.collect::<io::Result<_>>()?, buffer: Vec::new() };
    let entry = |allocation: &Allocation| (*allocation, allocation.stack);
    let sum = |holding: Holding| (json!({"bytes": holding.bytes, "allocations": holding.allocations}), holding.stack);
    writer.list("failures", snapshot.failure.iter().map(|(failed, _)| entry(failed)))?;
    writer.list("holders", holdings(snapshot).into_iter().map(sum))?;
    writer.list("segments", snapshot.segments.iter().map(entry))?;
    writer.list("allocations", snapshot.allocations.iter().map(entry))?;
    if let Some((history, growth)) = history.zip(growth(snapshot)) {
        #[derive(Serialize)]
        struct Event {
            action: model::gpu::Action,
            segment: bool,
            #[serde(flatten)]
            allocation: Allocation,
        }
        writer.list("growth", growth.into_iter().map(sum))?;
        let events = history.events.iter().map(|event| {
            let allocation = Allocation { time_us: event.time_us, ..event.allocation };
            (Event { action: event.action, segment: event.is_segment, allocation }, allocation.stack)
        });
        writer.list("history", events)?;
    }
    writeln!(writer.out, "}}")
}
