//! A trace as Chrome's JSON, in the layout of PyTorch's Kineto.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::io::{self, Write};

use model::SCHEMA;
use model::gpu::{Call, Outcome, Run, Trace, WorkKind, site};
use rustc_hash::FxHashMap;
use serde_json::json;

/// Times count from the start of a period of this length, as Kineto's do, so that ranks agree and floats stay exact.
const PERIOD_NS: u64 = 7_889_238 * 1_000_000_000;

/// HolisticTraceAnalysis sizes a column by the correlations and then stores row numbers in it, so they must not be small.
const FIRST_CORRELATION: u64 = 100_000;

struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    pid: u32,
    origin_ns: u64,
    /// Each as a JSON string.
    names: FxHashMap<&'a str, String>,
    sites: Vec<String>,
}

pub fn write<'a>(out: &'a mut dyn Write, trace: &'a Trace) -> io::Result<()> {
    let (origin_ns, pid) = (trace.started_at_ns % PERIOD_NS, trace.process.pid);
    writeln!(out, "{{\n\"schemaVersion\": 1,")?;
    if let Some(rank) = trace.process.rank {
        // HolisticTraceAnalysis looks for this with a pattern that needs the space.
        writeln!(out, "\"distributedInfo\": {{\"rank\": {rank}, \"world_size\": {}}},", json!(trace.world_size))?;
    }
    writeln!(out, "\"displayTimeUnit\": \"ms\",\n\"baseTimeNanoseconds\": {},", trace.started_at_ns - origin_ns)?;
    write!(out, "\"traceEvents\": [")?;

    let streams: BTreeSet<_> =
        trace.calls.iter().filter(|call| call.stream != 0).map(|call| (call.device, call.stream)).collect();
    let devices: BTreeSet<_> = streams.iter().map(|&(device, _)| device).collect();
    let mut labels = vec![("process_name", pid.into(), 0, trace.process.name.clone())];
    labels.extend(trace.thread_names.iter().map(|(&tid, name)| ("thread_name", pid.into(), tid, name.clone())));
    labels.extend(devices.iter().map(|&device| ("process_name", i64::from(device), 0, format!("GPU {device}"))));
    labels.extend(streams.iter().map(|&(device, id)| ("thread_name", device.into(), id, format!("stream {id}"))));
    for (index, (kind, pid, tid, name)) in labels.into_iter().enumerate() {
        let label =
            json!({"ph": "M", "name": kind, "ts": origin_ns / 1000, "pid": pid, "tid": tid, "args": {"name": name}});
        write!(out, "{}\n{label}", if index == 0 { "" } else { "," })?;
    }

    let sites = trace.stacks.iter().map(|stack| json!(site(&stack.frames)).to_string()).collect();
    let mut writer = Writer { out, pid, origin_ns, names: FxHashMap::default(), sites };
    trace.calls.iter().try_for_each(|call| writer.call(call))?;

    let extras = json!({
        "schema": SCHEMA,
        "process": trace.process,
        "start_us": origin_ns as f64 / 1e3,
        "duration_us": trace.duration_ns / 1000,
        "dropped": trace.dropped,
        "untracked": trace.calls.iter().filter(|call| call.outcome == Outcome::Untracked).count(),
        "notices": trace.notices,
        "stacks": trace.stacks,
    });
    writeln!(writer.out, "\n],\n\"stallscope\": {extras}\n}}")
}

impl<'a> Writer<'a> {
    fn at(&self, time_ns: u64) -> Micros {
        Micros(self.origin_ns.saturating_add(time_ns))
    }

    fn call(&mut self, call: &'a Call) -> io::Result<()> {
        // Tools that read Kineto's traces know launches only by the runtime API's names.
        let (category, name) =
            match call.kind.filter(|_| call.outcome != Outcome::Nothing && call.outcome != Outcome::Captured) {
                Some(WorkKind::Kernel | WorkKind::Graph) => ("cuda_runtime", "cudaLaunchKernel"),
                Some(WorkKind::Copy) => ("cuda_runtime", "cudaMemcpyAsync"),
                Some(WorkKind::Memset) => ("cuda_runtime", "cudaMemsetAsync"),
                _ => ("cuda_driver", call.name),
            };
        let (pid, tid, id) = (self.pid, call.tid, call.correlation.wrapping_add(FIRST_CORRELATION));
        let (at, length) = (self.at(call.start_ns), Micros(call.end_ns - call.start_ns));
        write!(self.out, ",\n{{\"ph\":\"X\",\"cat\":\"{category}\",\"name\":\"{name}\",\"pid\":{pid},\"tid\":{tid},")?;
        write!(
            self.out,
            "\"ts\":{at},\"dur\":{length},\"args\":{{\"call\":\"{}\",\"result\":{},",
            call.name, call.result
        )?;
        match call.outcome {
            Outcome::Captured => write!(self.out, "\"captured\":true,")?,
            Outcome::Untracked => write!(self.out, "\"untracked\":true,")?,
            _ => {}
        }
        self.details(call)?;

        let category = match (call.outcome, call.kind) {
            (Outcome::Nothing | Outcome::Captured | Outcome::Untracked, _) => return Ok(()),
            (Outcome::Unfinished, _) => "unfinished",
            (_, Some(WorkKind::Kernel | WorkKind::Graph)) => "kernel",
            (_, Some(WorkKind::Copy)) => "gpu_memcpy",
            (_, Some(WorkKind::Memset)) => "gpu_memset",
            _ => "cuda_sync",
        };
        let run = match call.outcome {
            Outcome::Ran(run) => run,
            _ => Run { start_ns: call.end_ns, end_ns: call.end_ns, approximate: true },
        };
        let (device, stream, start, length) =
            (call.device, call.stream, self.at(run.start_ns), Micros(run.end_ns - run.start_ns));
        let name = self.names.entry(call.work_name()).or_insert_with_key(|name| json!(name).to_string());
        write!(
            self.out,
            ",\n{{\"ph\":\"X\",\"cat\":\"{category}\",\"name\":{name},\"pid\":{device},\"tid\":{stream},"
        )?;
        write!(self.out, "\"ts\":{start},\"dur\":{length},\"args\":{{\"device\":{device},\"stream\":{stream},")?;
        if run.approximate {
            write!(self.out, "\"approximate\":true,")?;
        }
        if let Outcome::Untimed(error) = call.outcome {
            write!(self.out, "\"untimed\":true,\"result\":{error},")?;
        }
        if call.kind == Some(WorkKind::Kernel) {
            write!(
                self.out,
                "\"grid\":{:?},\"block\":{:?},\"shared memory\":{},",
                call.grid, call.block, call.shared_bytes
            )?;
        } else if call.bytes != 0 && length.0 != 0 {
            write!(self.out, "\"memory bandwidth (GB/s)\":{:.3},", call.bytes as f64 / length.0 as f64)?;
        }
        self.details(call)?;
        let flow = "\"cat\":\"ac2g\",\"name\":\"ac2g\"";
        write!(self.out, ",\n{{\"ph\":\"s\",\"id\":{id},\"pid\":{pid},\"tid\":{tid},\"ts\":{at},{flow}}}")?;
        write!(
            self.out,
            ",\n{{\"ph\":\"f\",\"id\":{id},\"pid\":{device},\"tid\":{stream},\"ts\":{start},{flow},\"bp\":\"e\"}}"
        )
    }

    /// What a call and its run have in common. It closes the event.
    fn details(&mut self, call: &Call) -> io::Result<()> {
        if call.bytes != 0 {
            write!(self.out, "\"bytes\":{},", call.bytes)?;
        }
        if let Some((index, site)) = call.stack.and_then(|index| Some((index, self.sites.get(index as usize)?))) {
            write!(self.out, "\"stack\":{index},\"site\":{site},")?;
        }
        write!(self.out, "\"correlation\":{}}}}}", call.correlation.wrapping_add(FIRST_CORRELATION))
    }
}
