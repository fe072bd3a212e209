//! `stallscope run`: starts a program with the GPU probe loaded.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};

use crate::gpu::library;
use crate::{output, watchdog, wrapper};

#[derive(clap::Args)]
#[command(after_help = "\
The command takes this process's place, so it has the same pid, signals and exit status. Its children get the probe too.
With --watchdog it gets a pid of its own, and this process stands in for it.

Examples:
  stallscope run -- torchrun --nproc-per-node 8 train.py
  stallscope run --watchdog 10m -- python train.py
  export LD_PRELOAD=$(stallscope run --print-library)      the same, in a job script")]
pub struct Arguments {
    /// The program and its arguments
    #[arg(required_unless_present = "print_library", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    watchdog: watchdog::Arguments,
    /// Where to keep the snapshot of a failed GPU allocation [default: $TMPDIR, or /tmp]
    #[arg(long, value_name = "FOLDER")]
    oom_dir: Option<PathBuf>,
    /// An experiment: send CUDA's default-stream work to a stream of the probe's own. It changes the order of work
    #[arg(long)]
    private_stream: bool,
    /// Print the path of the probe, for LD_PRELOAD, and run nothing
    #[arg(long, conflicts_with = "command")]
    print_library: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Some((program, rest)) = arguments.command.split_first() else {
        let path = library::install()?;
        output::plain(|out| writeln!(out, "{}", path.display()))?;
        return Ok(ExitCode::SUCCESS);
    };
    let mut command = Command::new(program);
    command.args(rest);
    match library::install() {
        Ok(path) => _ = command.env("LD_PRELOAD", library::preload_list(&path)),
        Err(error) => output::warning(&format!("{error:#}; running the command without the probe")),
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
