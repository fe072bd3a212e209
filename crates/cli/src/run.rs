//! `stallscope run`: starts a program with the GPU probe loaded.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};

use crate::preload::{self, PROBE, READABLE};
use crate::{output, watchdog, wrapper};

#[derive(clap::Args)]
#[command(after_help = "\
The command takes this process's place, so it has the same pid, signals and exit status. Its children get the probe too.
With --watchdog it gets a pid of its own, and this process stands in for it.

Examples:
  stallscope run -- torchrun --nproc-per-node 8 train.py
  stallscope run --watchdog 10m -- python train.py
  stallscope run --readable -- python train.py             then `stallscope why PID` needs no sudo
  export LD_PRELOAD=$(stallscope run --print-library)      the same, in a job script")]
pub struct Arguments {
    /// The program and its arguments
    #[arg(required_unless_present = "print_library", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    watchdog: watchdog::Arguments,
    /// Let every process of yours read, and write to, the job and its descendants, where Yama would forbid it
    #[arg(long)]
    readable: bool,
    /// Where to keep the snapshot of a failed GPU allocation [default: $TMPDIR, or /tmp]
    #[arg(long, value_name = "FOLDER")]
    oom_dir: Option<PathBuf>,
    /// An experiment: send CUDA's default-stream work to a stream of the probe's own. It changes the order of work
    #[arg(long)]
    private_stream: bool,
    /// Print what to put in LD_PRELOAD, and run nothing
    #[arg(long, conflicts_with = "command")]
    print_library: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Some((program, rest)) = arguments.command.split_first() else {
        let libraries = [&PROBE].into_iter().chain(arguments.readable.then_some(&READABLE));
        let paths = libraries.map(|library| Ok(preload::install(library)?.display().to_string()));
        let list = paths.collect::<anyhow::Result<Vec<_>>>()?.join(":");
        output::plain(|out| writeln!(out, "{list}"))?;
        return Ok(ExitCode::SUCCESS);
    };
    let mut command = Command::new(program);
    command.args(rest);
    let mut libraries = Vec::new();
    match preload::install(&PROBE) {
        Ok(path) => libraries.push((&PROBE, path)),
        Err(error) => output::warning(&format!("{error:#}; running the command without the probe")),
    }
    if arguments.readable {
        sys::launch::make_readable(&mut command);
        match preload::install(&READABLE) {
            Ok(path) => libraries.push((&READABLE, path)),
            Err(error) => output::warning(&format!("{error:#}; the command will be readable, but not its children")),
        }
        if let scope @ 2.. = sys::host::ptrace_scope() {
            output::warning(&format!("--readable has no effect while kernel.yama.ptrace_scope is {scope}"));
        }
    }
    if !libraries.is_empty() {
        command.env("LD_PRELOAD", preload::list(&libraries));
    }
    if let Some(folder) = &arguments.oom_dir {
        let folder = folder.canonicalize().with_context(|| format!("cannot use --oom-dir {}", folder.display()))?;
        ensure!(folder.is_dir(), "--oom-dir {} is not a folder", folder.display());
        ensure!(sys::streams::may_write(&folder), "cannot write to --oom-dir {}", folder.display());
        command.env("STALLSCOPE_OOM_DIR", folder);
    }
    if arguments.private_stream {
        command.env("STALLSCOPE_PRIVATE_STREAM", "1");
    }
    let started = match arguments.watchdog.prepare()? {
        Some(watchdog) => watchdog.accompany(wrapper::start(command)?),
        None => Err(sys::launch::exec(&mut command)),
    };
    Ok(started.map_or_else(|error| wrapper::refused("run", program, &error), |()| ExitCode::SUCCESS))
}
