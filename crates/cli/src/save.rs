//! `--save`.

use std::path::{Path, PathBuf};

use model::{Snapshot, snapshot_file};

use crate::destination::{Destination, Rules};

pub fn destination(name: &Path, force: bool, inputs: Vec<PathBuf>) -> anyhow::Result<Destination> {
    Destination::check(name, Rules { force, inputs, is_private: true, is_binary: true })
}

pub fn snapshot(destination: &Destination, snapshot: &Snapshot) -> anyhow::Result<()> {
    destination.write_packed(|out| snapshot_file::write(snapshot, out))
}
