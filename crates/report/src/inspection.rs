//! An inspection as text.

use std::io::{self, Write};

use analysis::groups::group_by;
use model::inspection::{Inspection, Region};

use crate::terminal::{CAUTION, FAINT, STRONG, Text, count, size};
use crate::words;

const MOST_THREADS: usize = 40;
const MOST_REGIONS: usize = 80;

/// Unless `all` is set, long lists of threads and regions are cut or summed up.
pub fn write(inspection: &Inspection, all: bool, out: &mut dyn Write) -> io::Result<()> {
    let Inspection { cpu, modules, .. } = inspection;
    writeln!(out, "{STRONG}Process {}:{STRONG:#} {}", inspection.pid, Text(inspection.command.join(" ").trim()))?;
    for warning in &inspection.warnings {
        writeln!(out, "{CAUTION}warning:{CAUTION:#} {}", Text(warning))?;
    }
    let cores = |logical, physical: Option<usize>| match physical {
        Some(physical) => format!("{} on {physical} physical", count(logical, "logical core")),
        None => count(logical, "logical core"),
    };
    writeln!(out, "\n{STRONG}CPU{STRONG:#}")?;
    writeln!(out, "  machine       {}", cores(cpu.logical_cores, cpu.physical_cores))?;
    writeln!(out, "  allowed       {}", cores(cpu.allowed_logical_cores, cpu.allowed_physical_cores))?;
    writeln!(out, "  cgroup quota  {}", cpu.quota_cores.map_or("none".into(), |cores| format!("{cores} cores")))?;
    writeln!(out, "  busy          {}", count(cpu.busy_threads, "thread"))?;

    threads(inspection, all, out)?;

    writeln!(out, "\n{STRONG}Modules ({}){STRONG:#}", modules.len())?;
    writeln!(out, "  {FAINT}{:40}  {:12}  {:9}  path{FAINT:#}", "build id", "unwind data", "symbols")?;
    for module in modules {
        let [id, unwind, symbols] =
            [module.build_id.as_deref(), module.unwind_data, module.symbols].map(|fact| fact.unwrap_or("none"));
        writeln!(out, "  {id:40}  {unwind:12}  {symbols:9}  {}{}", Text(&module.path), deletion(module.deleted))?;
    }
    regions(&inspection.regions, all, out)
}

fn deletion(is_deleted: bool) -> &'static str {
    if is_deleted { " (deleted)" } else { "" }
}

fn threads(inspection: &Inspection, all: bool, out: &mut dyn Write) -> io::Result<()> {
    let mut threads: Vec<_> = inspection.threads.iter().collect();
    threads.sort_by_key(|thread| !thread.busy);
    writeln!(out, "\n{STRONG}Threads ({}){STRONG:#}", threads.len())?;
    writeln!(out, "  {FAINT}{:>7}  {:15}  state  {:25}  {:>10}  affinity{FAINT:#}", "tid", "name", "stack", "used")?;
    let shown = if all { threads.len() } else { threads.len().min(MOST_THREADS) };
    for thread in &threads[..shown] {
        let (range, used) = match &thread.stack {
            Some(stack) => (format!("{:012x}-{:012x}", stack.start, stack.end), size(stack.end - stack.pointer)),
            None => ("unknown".into(), String::new()),
        };
        let affinity = words::ranges(thread.affinity.iter().copied());
        writeln!(
            out,
            "  {:>7}  {:15}  {:5}  {range:25}  {used:>10}  {affinity}",
            thread.tid,
            Text(&thread.name),
            thread.state
        )?;
    }
    match threads.len() - shown {
        0 => Ok(()),
        more => writeln!(out, "  {FAINT}… {} (--all){FAINT:#}", count(more, "more thread")),
    }
}

fn regions(regions: &[Region], all: bool, out: &mut dyn Write) -> io::Result<()> {
    let bytes =
        |regions: &mut dyn Iterator<Item = &Region>| regions.map(|region| region.end - region.start).sum::<u64>();
    let name =
        |region: &Region| format!("{}{}", region.path.as_deref().unwrap_or("[anonymous]"), deletion(region.deleted));
    writeln!(
        out,
        "\n{STRONG}Memory regions ({}, {} mapped){STRONG:#}",
        regions.len(),
        size(bytes(&mut regions.iter()))
    )?;
    if all || regions.len() <= MOST_REGIONS {
        for region in regions {
            let Region { start, end, permissions, .. } = region;
            writeln!(
                out,
                "  {start:012x}-{end:012x}  {permissions}  {:>10}  {}",
                size(end - start),
                Text(&name(region))
            )?;
        }
        return Ok(());
    }
    let mut groups = group_by(regions, |region| &region.path);
    groups.sort_by_cached_key(|group| std::cmp::Reverse(bytes(&mut group.iter().copied())));
    for group in groups.iter().take(MOST_REGIONS / 4) {
        let total = size(bytes(&mut group.iter().copied()));
        writeln!(out, "  {total:>10}  in {:14}  {}", count(group.len(), "region"), Text(&name(group[0])))?;
    }
    writeln!(out, "  {FAINT}The largest, summed by file; --all lists each region.{FAINT:#}")
}
