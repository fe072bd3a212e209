//! `gpu memory` as text.

use std::io::{self, Write};

use analysis::gpu::{Holding, growth, holdings};
use model::gpu::{MemorySnapshot, total};

use super::{heading, milliseconds, write_frames};
use crate::terminal::{ALARM, FAINT, STRONG, count, size};

const MOST_STACKS: usize = 10;
const FRAMES: usize = 4;

fn device_name(device: Option<u16>) -> String {
    device.map_or("Pinned on the host".into(), |index| format!("GPU {index}"))
}

pub fn write(out: &mut dyn Write, snapshot: &MemorySnapshot) -> io::Result<()> {
    let (live, allocations) = (snapshot.live_bytes(), count(snapshot.allocations.len(), "allocation"));
    heading(out, &snapshot.process, &format!("{} in {allocations}; peak {}", size(live), size(snapshot.peak_bytes)))?;
    for device in &snapshot.devices {
        let [used, reserved, peak] = [device.used_bytes, device.reserved_bytes, device.peak_reserved_bytes].map(size);
        write!(out, "  {}: {used} used of {reserved} reserved (peak {peak})", device_name(device.device))?;
        if device.peak_tensor_bytes > 0 {
            write!(out, "; tensors {} (peak {})", size(device.tensor_bytes), size(device.peak_tensor_bytes))?;
        }
        match device.largest_free_gap_bytes {
            Some(gap) => writeln!(out, "; largest free gap {}", size(gap))?,
            None => writeln!(out)?,
        }
    }
    if let waiting @ 1.. = total(snapshot.allocations.iter().filter(|allocation| allocation.awaiting_free)) {
        writeln!(out, "  {} will be freed when earlier work on its stream ends", size(waiting))?;
    }
    if let Some((failed, times)) = &snapshot.failure {
        let others = if *times > 1 { format!(", the last of {times}") } else { String::new() };
        let (bytes, device) = (size(failed.bytes), device_name(failed.device));
        writeln!(out, "\n{ALARM}An allocation of {bytes} failed{ALARM:#} ({device}{others})")?;
        write_frames(out, 4, &snapshot.stack(failed.stack).frames, FRAMES)?;
    }

    if !snapshot.allocations.is_empty() {
        writeln!(out, "\n{STRONG}Who holds it{STRONG:#}")?;
    }
    write_holdings(out, snapshot, &holdings(snapshot), |holding| {
        let (share, allocations) =
            (100.0 * holding.bytes as f64 / live as f64, count(holding.allocations as usize, "allocation"));
        format!("{STRONG}{}{STRONG:#} ({share:.0}%) in {allocations}", size(holding.bytes as u64))
    })?;
    if let Some((history, growth)) = snapshot.history.as_ref().zip(growth(snapshot)) {
        let signed =
            |bytes: i128| format!("{}{}", if bytes < 0 { "-" } else { "+" }, size(bytes.unsigned_abs() as u64));
        let (length, net) =
            (milliseconds(history.duration_ms), signed(i128::from(live) - i128::from(total(&history.before))));
        let (events, dropped) = (count(history.events.len(), "event"), history.dropped);
        writeln!(out, "\n{STRONG}What grew{STRONG:#} in {length}: {net} in all, over {events}; {dropped} dropped")?;
        write_holdings(out, snapshot, &growth, |holding| {
            format!("{STRONG}{}{STRONG:#}, {:+} allocations", signed(holding.bytes.into()), holding.allocations)
        })?;
    }
    Ok(())
}

fn write_holdings(
    out: &mut dyn Write,
    snapshot: &MemorySnapshot,
    holdings: &[Holding],
    describe: impl Fn(&Holding) -> String,
) -> io::Result<()> {
    for holding in holdings.iter().take(MOST_STACKS) {
        writeln!(out, "  {}", describe(holding))?;
        write_frames(out, 6, &snapshot.stack(holding.stack).frames, FRAMES)?;
    }
    match holdings.len().saturating_sub(MOST_STACKS) {
        0 => Ok(()),
        more => writeln!(
            out,
            "  {FAINT}and {}; write them with -o FILE, and `report` draws them all{FAINT:#}",
            count(more, "more stack")
        ),
    }
}
