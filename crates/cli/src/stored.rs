//! Targets that are files.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use capture::core_file::CoreReader;
use model::snapshot_file::{self, Reader};
use model::{Failure, Snapshot};

/// What to do about a file that starts with these bytes.
const PACKED: [(&[u8], &str); 3] =
    [(b"\x28\xb5\x2f\xfd", "unzstd"), (b"\x04\x22\x4d\x18", "unlz4"), (b"\xfd7zXZ", "unxz")];

/// Reads snapshots, folders of them and core files. One that cannot be read gives a failure, unless none can.
pub fn open(paths: &[PathBuf], cores: &CoreReader) -> anyhow::Result<Vec<Snapshot>> {
    let (mut parts, mut errors, mut reader) = (Vec::new(), Vec::new(), Reader::default());
    for path in paths.iter().map(|path| files_in(path)).collect::<anyhow::Result<Vec<_>>>()?.concat() {
        match open_one(&path, &mut reader, cores) {
            Ok(snapshots) => parts.extend(snapshots),
            Err(error) => errors.push((path, error)),
        }
    }
    if parts.is_empty() && !errors.is_empty() {
        let (path, error) = errors.swap_remove(0);
        return Err(error.context(format!("cannot read {}", path.display())));
    }
    // The file stands for the host that it would have told of.
    let failure = |(path, error): (PathBuf, anyhow::Error)| Failure {
        host: path.display().to_string(),
        pid: None,
        reason: format!("{error:#}"),
    };
    parts.push(Snapshot { failures: errors.into_iter().map(failure).collect(), ..Snapshot::default() });
    Ok(parts)
}

fn files_in(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = std::fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
    // A snapshot is hidden while it is being written.
    let shown = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<PathBuf> = shown.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    ensure!(!files.is_empty(), "the folder {} holds no snapshot", path.display());
    files.sort();
    Ok(files)
}

fn open_one(path: &Path, reader: &mut Reader, cores: &CoreReader) -> anyhow::Result<Vec<Snapshot>> {
    let mut input = BufReader::with_capacity(1 << 16, File::open(path)?);
    let start = input.fill_buf()?;
    if let Some((_, program)) = PACKED.iter().find(|(magic, _)| start.starts_with(magic)) {
        bail!("it is compressed; unpack it with {program}");
    }
    match start {
        [] => bail!("it is empty"),
        [0x7f, b'E', b'L', b'F', ..] => Ok(vec![cores.read(path)?]),
        _ if start.starts_with(&snapshot_file::MAGIC) => {
            // Snapshots may be joined with `cat`.
            let mut snapshots = Vec::new();
            while !input.fill_buf()?.is_empty() {
                snapshots.push(reader.read(&mut input)?);
            }
            Ok(snapshots)
        }
        _ => bail!("it is neither a core file nor a snapshot; write one with `--save FILE`"),
    }
}

/// Values that were saved with `--locals` are shown only with `--locals`.
pub fn drop_locals(snapshot: &mut Snapshot) {
    for thread in snapshot.processes.iter_mut().flat_map(|process| &mut process.threads) {
        if thread.frames.iter().any(|frame| !frame.locals.is_empty()) {
            Arc::make_mut(&mut thread.frames).iter_mut().for_each(|frame| frame.locals.clear());
        }
    }
}
