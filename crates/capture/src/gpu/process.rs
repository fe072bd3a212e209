//! What /proc says of a process that may have a probe.

use std::io;
use std::sync::Arc;

use model::profile::Process;
use sys::proc::Dir;

use crate::dump::rank;
use crate::space::{AddressSpace, Live};

/// How the name of the probe's file begins.
pub const LIBRARY: &str = "libstallscope_probe";

/// Whether the process has loaded a library whose name begins in one of these ways.
pub fn has_library(pid: u32, starts: &[&str]) -> io::Result<bool> {
    let is_one = |name: &str| starts.iter().any(|start| name.starts_with(start));
    Ok(Dir::of(pid)?.maps()?.iter().filter_map(|mapping| mapping.path.file_name()?.to_str()).any(is_one))
}

/// A process and the size of its job.
pub fn describe(pid: u32) -> (Process, Option<u32>) {
    let dir = Dir::of(pid).ok();
    let strings = |name| dir.as_ref().and_then(|dir| dir.strings(name).ok()).unwrap_or_default();
    let current = || {
        let mut space = AddressSpace::new(Arc::new(Live::open(pid, None).ok()?), Arc::default());
        space.replace(dir.as_ref()?.maps().ok()?);
        rank::of(&rank::current_environment(&space))
    };
    let rank = current().or_else(|| rank::of(&rank::parse(strings("environ"))));
    let name = dir.as_ref().and_then(|dir| dir.stat().ok()).map(|stat| stat.name).unwrap_or_default();
    let (host, command) = (sys::host::name(), strings("cmdline"));
    (
        Process { pid, host, rank: rank.map(|rank| rank.0), name, command, ..Default::default() },
        rank.and_then(|rank| rank.1),
    )
}
