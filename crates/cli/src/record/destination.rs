//! The file that a recording goes to.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

pub struct Destination {
    pub path: PathBuf,
    pub file: File,
    is_new: bool,
}

impl Destination {
    /// Without a name, takes the first of `stallscope.data`, `stallscope.1.data` and so on that is free.
    pub fn create(name: Option<&Path>, pid: u32, force: bool) -> anyhow::Result<Self> {
        for number in 0.. {
            let path = match (name, number) {
                (Some(name), _) => fill_in(name, pid)?,
                (None, 0) => "stallscope.data".into(),
                (None, _) => format!("stallscope.{number}.data").into(),
            };
            let cannot = || format!("cannot write {}", path.display());
            // It holds the target's command line.
            match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                result => return Ok(Self { file: result.with_context(cannot)?, path, is_new: true }),
            }
            if name.is_some() {
                if !force && path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
                    bail!("{} exists; give -o another name, or replace it with --force", path.display());
                }
                return Ok(Self { file: File::create(&path).with_context(cannot)?, path, is_new: false });
            }
        }
        unreachable!("some name is free")
    }

    /// For a recording that never began.
    pub fn discard(&self) {
        let _ = if self.is_new { std::fs::remove_file(&self.path) } else { self.file.set_len(0) };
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
