//! From memory to a process's routines, and to the evidence on them.

use std::sync::Arc;

use model::{FoundBy, Frame, Name, Process, Routine};
use rustc_hash::FxHashMap;
use unwind::RawFrame;

use super::code::Code;
use super::evidence::{Evidence, On, Row, Share};
use super::goroutines::{self, Goroutine, Goroutines, status};
use super::layout::Layout;
use super::program::{self, Program, RELEASES};
use super::{holds, reach};
use crate::runtime::{Target, plain};

const LONGEST_REASON: u64 = 64;
const MOST_NAMED_HOLDERS: usize = 3;

/// Nothing if the process has no Go in it.
pub fn read(target: &Target, process: &mut Process) -> Option<Evidence<String>> {
    let (binary, bias) = program::binary_of(target)?;
    let version = program::version(target.memory, binary, bias);
    let title = version.as_ref().map_or_else(|| "Go".into(), |version| format!("Go {version}"));
    let evidence = match version.as_deref().and_then(program::release_of).filter(|it| RELEASES.contains(it)) {
        None => Err(format!("only Go 1.{} to 1.{} are known", RELEASES.start(), RELEASES.end())),
        Some(release) => Program::open(target.memory, binary, bias, release)
            .and_then(|program| binary.if_unchanged(read_program(target, &program, process)))
            .ok_or("its runtime's tables were not found".into()),
    };
    if let Err(reason) = &evidence {
        process.routines.clear();
        process.notices.push(format!("the goroutines of {title} are not read: {reason}"));
    }
    process.runtimes.push(title);
    Some(evidence.unwrap_or_default())
}

fn read_program(target: &Target, program: &Program, process: &mut Process) -> Option<Evidence<String>> {
    let layout = Layout::read(program)?;
    let found = goroutines::read(target, program, &layout, &process.threads)?;
    if found.is_cut {
        process.notices.push(format!("only the first {} goroutines were read", found.all.len()));
    }
    let mut code = Code::new(program);
    let (holds, are_holds_whole) = holds::find(&mut code, &layout, &found);
    let registers = || target.walks.iter().flat_map(|(_, registers)| registers.values()).collect::<Vec<_>>();
    let stranded = target.is_repeated.then(|| reach::stranded(&mut code, &layout, &found, &registers())).flatten();

    let mut names = FxHashMap::default();
    for object in found.all.iter().filter(|it| !it.on.is_channel()).filter_map(Goroutine::object) {
        let variable = || {
            (program.text.end..program.plain_bss.end).contains(&object).then(|| target.space.name_variable(object))?
        };
        names.entry(object).or_insert_with(|| plain(variable()).unwrap_or_else(|| format!("{object:#x}")));
    }
    let row = |it: &Goroutine| {
        let sleep_ms = it.wakes_at_ns.zip(target.now_ns).map(|(then, now)| then.saturating_sub(now) / 1_000_000);
        Row(it.id, found.places.all[it.place].hash, it.variables, it.runs, it.on, it.object().or(sleep_ms).unwrap_or(0))
    };
    let mut evidence = Evidence {
        rows: found.all.iter().map(row).collect(),
        sum_of_ids: found.sum_of_ids,
        counts_runs: layout.g.runs.is_some(),
        is_cut: found.is_cut,
        names: Vec::new(),
        stranded: stranded.unwrap_or_default(),
        holds,
        are_holds_whole,
    };
    process.routines = routines(target, program, &found, &evidence, &names);
    evidence.names.extend(names);
    Some(evidence)
}

fn routines(
    target: &Target,
    program: &Program,
    found: &Goroutines,
    evidence: &Evidence<String>,
    names: &FxHashMap<u64, String>,
) -> Vec<Routine> {
    let (kind, reasons) = (Name::from("goroutine"), reasons(program));
    let (mut states, mut creators, mut waits) = (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
    let mut holders = FxHashMap::<_, Vec<_>>::default();
    evidence.holds.iter().for_each(|hold| holders.entry((hold.object, hold.share)).or_default().push(hold.by));
    let routine = |it: &Goroutine| {
        let (place, is_waiting) =
            (&found.places.all[it.place], !matches!(it.on, On::Thread | On::Ready) || it.status == status::SYSCALL);
        let since = Some(it.waiting_since_ns).filter(|&since| since != 0 && is_waiting);
        let wait = |object| {
            let holders = it.on.needs().and_then(|share| Some((share, &holders.get(&(object, share))?[..])));
            let name = || object_of(it, names.get(&object), holders);
            if it.on == On::Select { name() } else { waits.entry((object, it.on)).or_insert_with(name).clone() }
        };
        Routine {
            kind: kind.clone(),
            id: it.id,
            state: states.entry((it.status, it.reason)).or_insert_with(|| state_of(program, reasons, it)).clone(),
            waiting_ms: target
                .now_ns
                .zip(since)
                .and_then(|(now, since)| now.checked_sub(since))
                .map(|ns| ns / 1_000_000),
            waits_for: it.object().map(wait),
            tid: it.tid,
            created_by: creators
                .entry(it.created_at)
                .or_insert_with(|| creator(target, it.created_at))
                .clone()
                .filter(|_| it.id != 1),
            is_runtimes: it.is_runtimes,
            end: place.end.clone(),
            frames: place.frames.clone(),
        }
    };
    found.all.iter().map(routine).collect()
}

fn creator(target: &Target, pc: u64) -> Option<Arc<Frame>> {
    let mut frames = Vec::new();
    target.space.name_frame(&RawFrame::new(pc, 0, FoundBy::Pclntab, true), &mut frames);
    frames
        .into_iter()
        .next()
        .filter(|frame| frame.function.is_some())
        .map(|frame| Frame { inlined: false, ..frame }.into())
}

fn object_of(goroutine: &Goroutine, name: Option<&String>, holders: Option<(Share, &[u64])>) -> Name {
    let some = |items: &mut dyn ExactSizeIterator<Item = String>| {
        let more = (items.len() > MOST_NAMED_HOLDERS).then(|| "…".into());
        (
            if items.len() == 1 { "" } else { "s" },
            items.take(MOST_NAMED_HOLDERS).chain(more).collect::<Vec<_>>().join(", "),
        )
    };
    let Some(name) = name.filter(|_| !goroutine.on.is_channel()) else {
        let (plural, list) = some(&mut goroutine.queued.iter().map(|queued| format!("{:#x}", queued.1)));
        return format!("channel{plural} {list}").into();
    };
    let holders = holders.map(|(share, ids)| {
        let (plural, list) = some(&mut ids.iter().map(u64::to_string));
        format!(", {} goroutine{plural} {list} (inferred)", if share == Share::Count { "up to" } else { "held by" })
    });
    format!("{} {name}{}", goroutine.on.noun().unwrap_or_default(), holders.unwrap_or_default()).into()
}

/// `waitReasonStrings`, which has begun with the same three since it came in Go 1.11.
fn reasons(program: &Program) -> Option<u64> {
    let words = program::words(program.memory, program.data.clone());
    let mut starts =
        program.data.clone().step_by(8).zip(words.windows(6)).filter(|(_, it)| [it[1], it[3], it[5]] == [0, 17, 7]);
    starts
        .find(|(at, _)| program::string(program.memory, at + 32, LONGEST_REASON).as_deref() == Some("IO wait"))
        .map(|it| it.0)
}

fn state_of(program: &Program, reasons: Option<u64>, goroutine: &Goroutine) -> Name {
    let reason = || match (reasons, goroutine.reason) {
        (Some(table), (number, _)) => {
            program::string(program.memory, table.wrapping_add(number.wrapping_mul(16)), LONGEST_REASON)
        }
        (None, (text, length)) => {
            Some(String::from_utf8_lossy(&program.memory.bytes(text, length.min(LONGEST_REASON) as usize)?).into())
        }
    };
    match goroutine.status {
        status::RUNNABLE => "runnable".into(),
        status::RUNNING => "running".into(),
        status::SYSCALL => "syscall".into(),
        status::PREEMPTED => "preempted".into(),
        status::WAITING | status::LEAKED => {
            reason().filter(|text| !text.is_empty()).as_deref().unwrap_or("waiting").into()
        }
        _ => "moving its stack".into(),
    }
}
