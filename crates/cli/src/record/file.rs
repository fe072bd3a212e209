//! The file that a recording goes to.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::destination::{self, Destination, Growing, Rules};

pub struct RecordingFile {
    pub name: PathBuf,
    pub out: Growing,
    pub is_stdout: bool,
}

impl RecordingFile {
    /// Without a name, takes the first of `stallscope.data`, `stallscope.1.data` and so on that is free.
    pub fn open(name: Option<&Path>, pid: u32, force: bool) -> anyhow::Result<Self> {
        let Some(name) = name else {
            let numbered = (1..u32::MAX).map(|number| format!("stallscope.{number}.data").into());
            let (name, out) = destination::grow_at_free_name(["stallscope.data".into()].into_iter().chain(numbered))?;
            return Ok(Self { name, out, is_stdout: false });
        };
        destination::refuse_foreign(name, ".data");
        let name = fill_in(name, pid)?;
        let rules = Rules { force, inputs: Vec::new(), is_private: true, is_binary: true };
        let destination = Destination::check(&name, rules)?;
        Ok(Self { name, is_stdout: destination.is_stdout(), out: destination.grow()? })
    }
}

/// Lets every rank of a job be recorded by one command line.
fn fill_in(name: &Path, pid: u32) -> anyhow::Result<PathBuf> {
    let Some(text) = name.to_str() else { return Ok(name.into()) };
    let mut text = text.replace("{pid}", &pid.to_string()).replace("{host}", &sys::host::name().replace('/', "_"));
    if text.contains("{rank}") {
        let rank = capture::sampler::rank_of(pid).context("the target's environment has no rank; use {pid} in -o")?;
        text = text.replace("{rank}", &rank.to_string());
    }
    Ok(text.into())
}
