//! `stallscope gpu`: the commands that ask a probe.

mod calls;
mod client;
mod config;
mod memory;
mod status;
mod trace;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// What each stream is doing, and for how long
    Status(status::Arguments),
    /// Record a timeline, as Chrome trace JSON
    Trace(trace::Arguments),
    /// Who holds device memory
    Memory(memory::Arguments),
    /// Log intercepted calls as they happen
    Calls(calls::Arguments),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Status(arguments) => status::run(arguments),
        Command::Trace(arguments) => trace::run(arguments),
        Command::Memory(arguments) => memory::run(arguments),
        Command::Calls(arguments) => calls::run(arguments),
    }
}
