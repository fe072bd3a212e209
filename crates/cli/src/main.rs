//! Arguments, wiring and the terminal.

mod by_name;
mod cluster;
mod demo;
mod destination;
mod diff;
mod doctor;
mod dump;
mod duration;
mod file_kind;
mod given;
mod gpu;
mod inspect;
mod man;
mod opened;
mod output;
mod pause;
mod preload;
mod record;
mod report;
mod run;
mod save;
mod slow;
mod stall;
mod stored;
mod target;
mod top;
mod watchdog;
mod why;
mod wrapper;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Tells why a live job is stuck or slow, without stopping it.
#[derive(Parser)]
#[command(name = "stallscope", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say whether a job is stuck, and on whom
    Why(why::Arguments),
    /// Show where every thread is now
    Dump(dump::Arguments),
    /// Show a process's cores, threads, modules and memory regions
    Inspect(inspect::Arguments),
    /// Record where the time goes
    Record(record::Arguments),
    /// Show what moved between two snapshots of a job
    Diff(diff::Arguments),
    /// Show or export a recording
    Report(report::Arguments),
    /// Show where the time goes, live
    Top(top::Arguments),
    /// Start a program with the GPU probe loaded, a watchdog, or readable by its user
    Run(run::Arguments),
    /// Ask the GPU probe in a running program
    #[command(subcommand)]
    Gpu(gpu::Command),
    /// Start a small hung program and diagnose it
    Demo(demo::Arguments),
    /// What `why --hosts` runs on each host
    #[command(hide = true)]
    Answer(cluster::answer::Arguments),
    /// Tell what this machine permits, and how to get the rest
    Doctor(doctor::Arguments),
    /// Write the manual pages
    Man(man::Arguments),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  stallscope completions bash > /etc/bash_completion.d/stallscope")]
    Completions { shell: clap_complete::Shell },
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Why(arguments) => why::run(arguments),
        Command::Demo(arguments) => demo::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Dump(arguments) => dump::run(arguments),
        Command::Record(arguments) => record::run(arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Top(arguments) => top::run(arguments),
        Command::Run(arguments) => run::run(arguments),
        Command::Gpu(command) => gpu::run(command),
        Command::Answer(arguments) => cluster::answer::run(arguments),
        Command::Man(arguments) => man::run(arguments, Cli::command()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stallscope", &mut script);
            output::plain(|out| out.write_all(&script))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        output::error(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}
