//! `stallscope doctor`: tries each way of reading on a child of our own, and tells how to get those that fail.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use report::terminal::{CALM, CAUTION, STRONG, Text};
use serde::Serialize;
use sys::proc::Dir;
use sys::{RemoteMemory, bpf, host, perf, ptrace};

use crate::demo::Patient;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope doctor         What you may do here
  sudo stallscope doctor    What root may do here")]
pub struct Arguments {
    /// Write JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    /// What it is good for, or why it failed.
    detail: String,
    /// What is lost, and how to get it.
    cure: Option<String>,
}

#[derive(Serialize)]
struct Examination {
    kernel: String,
    user: u32,
    checks: Vec<Check>,
}

fn check<T>(name: &'static str, result: Result<T, impl Display>, purpose: &str, cure: &str) -> Check {
    match result {
        Ok(_) => Check { name, ok: true, detail: purpose.into(), cure: None },
        Err(error) => Check { name, ok: false, detail: error.to_string(), cure: Some(cure.into()) },
    }
}

fn require(condition: bool, otherwise: impl Into<String>) -> Result<(), String> {
    condition.then_some(()).ok_or_else(|| otherwise.into())
}

/// A thread has none while it runs, as it does for a moment after a pause.
fn has_wait_channel(pid: u32) -> bool {
    let is_named = || Dir::of(pid).and_then(|dir| dir.wait_channel()).is_ok_and(|name| name.len() > 1);
    (0..100).any(|_| {
        let is_asleep = Dir::of(pid).and_then(|dir| dir.stat()).is_ok_and(|stat| stat.state == 'S');
        std::thread::sleep(Duration::from_millis(if is_asleep { 0 } else { 10 }));
        is_asleep && is_named()
    })
}

fn checks(pid: u32) -> Vec<Check> {
    const AS_ROOT: &str = "Run with sudo, or with CAP_SYS_PTRACE (docker run --cap-add SYS_PTRACE).";
    let is_capable = host::has_capability(host::CAP_SYS_PTRACE);
    let yama = host::ptrace_scope();
    let (yamas_rule, yamas_cure) = match yama {
        ..=1 => (
            "only a process's ancestors",
            format!("Start the job with `stallscope run --readable -- COMMAND`. For one that runs already: {AS_ROOT}"),
        ),
        2 => ("only root", AS_ROOT.into()),
        _ => ("nobody", "Only a reboot lowers it. Core files and the gpu commands still work.".into()),
    };
    let paranoia = host::setting("kernel/perf_event_paranoid").unwrap_or("absent".into());
    let direct = RemoteMemory::open(pid).and_then(|memory| match memory.is_direct() {
        true => Ok(()),
        false => Err(io::Error::new(ErrorKind::PermissionDenied, "denied; /proc/PID/mem works instead")),
    });
    let pause =
        |pause: &mut ptrace::Pause| pause.request(pid).map(|()| pause.wait(Instant::now() + Duration::from_secs(1)));
    let has_debug_files = Path::new("/usr/lib/debug/.build-id").is_dir()
        || std::env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.is_empty());
    vec![
        check(
            "your own processes",
            require(
                yama == 0 || (is_capable && yama < 3),
                format!("Yama allows {yamas_rule} (kernel.yama.ptrace_scope is {yama})"),
            ),
            "Yama's ptrace_scope does not stand in the way",
            &yamas_cure,
        ),
        check("other users' processes", require(is_capable, "no CAP_SYS_PTRACE"), "CAP_SYS_PTRACE", AS_ROOT),
        check(
            "sleeping threads",
            Dir::of(pid).and_then(|dir| dir.blocked()),
            "read from /proc, with no pause",
            AS_ROOT,
        ),
        check(
            "running threads (perf)",
            perf::OneShot::arm(pid, 1),
            &format!("sampled with no pause (kernel.perf_event_paranoid is {paranoia})"),
            "`why`, `dump` and `record` pause a running thread to read it, and say so. Set kernel.perf_event_paranoid to 2 or less; in a container, allow perf_event_open (--cap-add PERFMON).",
        ),
        check(
            "process_vm_readv",
            direct,
            "memory is copied directly",
            "Reads are slower. Allow process_vm_readv in the container's seccomp profile.",
        ),
        check(
            "pausing (ptrace)",
            ptrace::pausing(pause).0,
            "available as a last resort",
            &format!("A few stacks may stay incomplete. {AS_ROOT}"),
        ),
        check(
            "BPF",
            bpf::TaskRegisters::load().and_then(|program| program.read(pid)),
            "every register of a sleeping thread; recordings of any depth",
            "Some frames are found by a scan, and recordings reach 64 KiB of stack. Run as root, or with CAP_BPF and CAP_PERFMON, on Linux 6.1 or later with BTF.",
        ),
        check(
            "kernel stacks",
            Dir::of(pid).and_then(|dir| dir.kernel_stack()),
            "shown for sleeping threads",
            "Only the innermost kernel function is shown. Run as root (CAP_SYS_ADMIN).",
        ),
        check(
            "wait channels",
            require(has_wait_channel(pid), "this kernel gives none"),
            "the kernel function that a thread sleeps in",
            "Named pipes are not followed, nor timed waits that were once stopped. Run as root, or on Linux 5.16 or later.",
        ),
        check(
            "debug files",
            require(has_debug_files, "none in /usr/lib/debug, and DEBUGINFOD_URLS is not set"),
            "/usr/lib/debug or debuginfod adds private names and lines",
            "Stacks are whole, but system libraries show only exported names. Install libc6-dbg or glibc-debuginfo, or set DEBUGINFOD_URLS.",
        ),
        check(
            "GPU",
            require(
                ["/dev/nvidiactl", "/dev/dxg", "/etc/OpenCL/vendors"].iter().any(|path| Path::new(path).exists()),
                "no NVIDIA device or OpenCL driver found",
            ),
            "an NVIDIA device or an OpenCL driver is present; start the job with `stallscope run`",
            "Only the gpu commands need one.",
        ),
    ]
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let checks = checks(Patient::start()?.pid());
    let examination =
        Examination { kernel: host::setting("kernel/osrelease").unwrap_or_default(), user: host::user_id(), checks };
    if arguments.json {
        return output::json(&examination).map(|()| ExitCode::SUCCESS);
    }
    output::styled(|out| {
        writeln!(out, "{STRONG}Linux {}, user {}{STRONG:#}", Text(&examination.kernel), examination.user)?;
        for Check { name, ok, detail, cure } in &examination.checks {
            let (mark, style) = if *ok { ("yes", CALM) } else { ("no ", CAUTION) };
            writeln!(out, "  {style}{mark}{style:#}  {name:24}{}", Text(detail))?;
            cure.iter().try_for_each(|cure| writeln!(out, "{:31}{cure}", ""))?;
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}
