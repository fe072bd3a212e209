//! `stallscope demo`: a small bank that deadlocks, and its diagnosis.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Barrier;
use std::time::Duration;

use anyhow::Context;
use capture::dump::{Dumper, Target};
use report::terminal::FAINT;
use sys::PthreadMutex;

use crate::{output, target, why};

static ACCOUNTS: PthreadMutex = PthreadMutex::unlocked();
static LEDGER: PthreadMutex = PthreadMutex::unlocked();
/// Makes certain what in a real bank would be bad luck.
static BOTH_HOLD_ONE: Barrier = Barrier::new(3);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  stallscope demo")]
pub struct Arguments {
    /// Be the hung program, until standard input closes
    #[arg(long, hide = true)]
    hang: bool,
}

/// The hung program, as our child. It ends with us, however we end.
pub struct Patient(Child);

impl Patient {
    pub fn start() -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let child = command.args(["demo", "--hang"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut patient = Self(child.context("cannot start the demo program")?);
        let ready = patient.0.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next());
        ready.context("the demo program ended before it could hang")??;
        Ok(patient)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Patient {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    if arguments.hang {
        return hang();
    }
    let patient = Patient::start()?;
    let pid = patient.pid();
    output::styled(|out| {
        writeln!(
            out,
            "{FAINT}Started a small bank, in which a transfer and an audit take two locks in opposite order.{FAINT:#}"
        )?;
        writeln!(out, "\n$ stallscope why {pid}")
    })?;
    let snapshot = Dumper::new(target::watching(target::WATCH)).dump(&[Target::process(pid)]);
    if !snapshot.processes.is_empty() {
        why::show(&snapshot, false, false)?;
    }
    Ok(target::report_failures(&snapshot))
}

fn hang() -> anyhow::Result<ExitCode> {
    let start = |name: &str, work: fn()| std::thread::Builder::new().name(name.into()).spawn(work).map(drop);
    start("transfer", transfer)?;
    start("audit", audit)?;
    BOTH_HOLD_ONE.wait();
    (0..3).try_for_each(|_| start("request", show_balance))?;
    (0..4).try_for_each(|_| start("spare", std::thread::park))?;
    let process = sys::proc::Dir::of(std::process::id())?;
    let is_asleep =
        |tid: u32| tid == process.id || process.thread(tid).and_then(|t| t.stat()).is_ok_and(|stat| stat.state == 'S');
    while !process.numbers_in("task")?.into_iter().all(is_asleep) {
        std::thread::sleep(Duration::from_millis(1));
    }
    output::plain(|out| writeln!(out, "hung"))?;
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(ExitCode::SUCCESS)
}

#[inline(never)]
fn transfer() {
    ACCOUNTS.hold(|| {
        BOTH_HOLD_ONE.wait();
        write_ledger_entry();
    });
}

#[inline(never)]
fn audit() {
    LEDGER.hold(|| {
        BOTH_HOLD_ONE.wait();
        add_up_accounts();
    });
}

// Each prints something else, or the compiler would merge them under one name.

#[inline(never)]
fn write_ledger_entry() {
    LEDGER.hold(|| println!("entry written"));
}

#[inline(never)]
fn add_up_accounts() {
    ACCOUNTS.hold(|| println!("accounts added up"));
}

#[inline(never)]
fn show_balance() {
    ACCOUNTS.hold(|| println!("balance shown"));
}
