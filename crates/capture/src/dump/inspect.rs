//! A live process's regions, modules, threads and processors.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use model::inspection::{Cpu, Inspection, Module, Region, StackRange, Thread};
use symbols::Detail;
use sys::cpu;
use sys::descriptors::Shortage;
use sys::proc::{Dir, Mapping};

use super::process::LiveProcess;
use super::reading::Reading;
use super::{Dumper, Error, Selection, deadline};
use crate::space::AddressSpace;

const LOOKS: usize = 5;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

impl Dumper {
    /// `id` is a pid, or the id of any of its threads.
    pub fn inspect(&self, id: u32) -> Result<Inspection, Error> {
        let pid = super::liveness::owner_of(id)?;
        let (shared, timeout) = (self.0.clone(), self.0.options.timeout);
        let read = move || {
            let inspection = LiveProcess::open(&shared, pid, Instant::now() + timeout / 2).and_then(inspect);
            Shortage::take().map_or(inspection, |shortage| Err(Error::Short(shortage)))
        };
        deadline::by(Instant::now() + timeout, read).unwrap_or(Err(Error::TimedOut(timeout)))
    }
}

fn inspect(mut live: LiveProcess) -> Result<Inspection, Error> {
    let (_, readings) = live.read_threads(&Selection::default(), &[])?;
    let (process, space) = (&live.reader.process, &live.reader.space);
    let mut running = vec![0; readings.len()];
    for _ in 0..LOOKS {
        std::thread::sleep(BETWEEN_LOOKS);
        for (count, reading) in running.iter_mut().zip(&readings) {
            *count +=
                usize::from(process.thread(reading.tid).and_then(|dir| dir.stat()).is_ok_and(|stat| stat.state == 'R'));
        }
    }
    let threads =
        readings.iter().zip(running).map(|(reading, count)| thread(process, space, reading, count * 2 > LOOKS));
    let threads: Vec<_> = threads.collect();
    let (online, allowed) = (cpu::online(), cores_of(threads.iter()));
    let cpu = Cpu {
        logical_cores: online.len(),
        physical_cores: cpu::physical_cores(&online),
        allowed_logical_cores: allowed.len(),
        allowed_physical_cores: cpu::physical_cores(&allowed),
        quota_cores: cpu::quota(&live.live.dir),
        busy_threads: threads.iter().filter(|thread| thread.busy).count(),
    };
    let modules = modules(space);
    let warnings = crowding(&threads, cpu.quota_cores).into_iter().chain(space.problems()).collect();
    let regions = space.mappings().map(region).collect();
    live.check_unchanged()?;
    let model::Process { pid, host, name, command, .. } = live.facts;
    Ok(Inspection { pid, host, name, command, regions, modules, threads, cpu, warnings })
}

fn thread(process: &Dir, space: &AddressSpace, reading: &Reading, busy: bool) -> Thread {
    let status = process.thread(reading.tid).and_then(|dir| dir.status()).ok();
    let affinity = status.and_then(|status| status.field("Cpus_allowed_list").map(cpu::parse_list)).unwrap_or_default();
    let range =
        |pointer| space.mapping_at(pointer).map(|stack| StackRange { start: stack.start, end: stack.end, pointer });
    let stack = reading.registers.sp().and_then(range);
    Thread { tid: reading.tid, name: reading.name.clone(), state: reading.state, stack, affinity, busy }
}

/// An affinity mask may name processors that the machine does not have.
fn cores_of<'a>(threads: impl Iterator<Item = &'a Thread>) -> Vec<u32> {
    let allowed: BTreeSet<_> = threads.flat_map(|thread| &thread.affinity).collect();
    cpu::online().into_iter().filter(|core| allowed.contains(core)).collect()
}

fn crowding(threads: &[Thread], quota: Option<f64>) -> Option<String> {
    let busy = || threads.iter().filter(|thread| thread.busy);
    let (count, cores) = (busy().count(), cores_of(busy()));
    let limit = match (quota, cpu::physical_cores(&cores)) {
        (Some(quota), _) if count as f64 > quota && quota < cores.len() as f64 => {
            format!("the cgroup's quota of {quota}")
        }
        _ if count > cores.len() => format!("the {} that they may run on", cores.len()),
        (_, Some(physical)) if count > physical => {
            format!("the {physical} physical ones under their {} logical", cores.len())
        }
        _ => return None,
    };
    Some(format!("busy threads outnumber the cores: {count} against {limit}"))
}

fn region(mapping: &Mapping) -> Region {
    let letter = |is_set, letter| if is_set { letter } else { '-' };
    let sharing = if mapping.shared { 's' } else { 'p' };
    Region {
        start: mapping.start,
        end: mapping.end,
        permissions: String::from_iter([
            letter(mapping.readable, 'r'),
            letter(mapping.writable, 'w'),
            letter(mapping.executable, 'x'),
            sharing,
        ]),
        offset: mapping.offset,
        path: Some(mapping.path.to_string_lossy().into_owned()).filter(|path| !path.is_empty()),
        deleted: mapping.deleted,
    }
}

fn modules(space: &AddressSpace) -> Vec<Module> {
    let mut code: Vec<_> =
        space.code_mappings().filter(|code| code.is_file() || space.module_at(code.start).is_some()).collect();
    code.dedup_by(|a, b| a.is_same_file(b));
    let describe = |code: &Mapping| {
        let (parts, module) = (space.parts_of(code), space.module_at(code.start).map(|loaded| &loaded.module));
        Module {
            name: code.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: code.path.to_string_lossy().into_owned(),
            start: parts.first().map_or(code.start, |part| part.start),
            end: parts.last().map_or(code.end, |part| part.end),
            deleted: code.deleted,
            build_id: module.and_then(|module| module.binary.elf.build_id.as_deref()).map(symbols::hex),
            unwind_data: module.and_then(|module| module.unwind_data()),
            symbols: module.and_then(|module| match module.binary.detail() {
                Detail::Lines => Some("lines"),
                Detail::Functions => Some("functions"),
                Detail::Exported => Some("exported"),
                Detail::None => None,
            }),
        }
    };
    code.into_iter().map(describe).collect()
}
