//! Targets that are files.

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use capture::core_file::CoreReader;
use facts::ByStack;
use model::snapshot_file::Reader;
use model::{Failure, Snapshot};
use runtimes::torch::dumps;

use crate::file_kind::FileKind;
use crate::opened::{self, Opened};

/// Fewer files are not worth a thread, and would keep their stacks apart.
const FILES_PER_THREAD: usize = 2;

/// What is learnt from one file serves for the next.
#[derive(Default)]
struct Readers {
    snapshots: Reader,
    dumps: dumps::Reader,
}

/// Reads snapshots, Flight Recorder dumps, folders of either, and core files. One that cannot be read gives a failure, unless none can.
pub fn open(paths: &[PathBuf], cores: &CoreReader, with_locals: bool) -> anyhow::Result<Vec<Snapshot>> {
    let (mut parts, mut errors) = (Vec::new(), Vec::new());
    let files = paths.iter().map(|path| files_in(path)).collect::<anyhow::Result<Vec<_>>>()?.concat();
    if files.len() > FILES_PER_THREAD {
        sys::heap::merge_freed_blocks_at_once();
    }
    let open_share = |files: &[PathBuf]| {
        let (mut readers, mut has_locals) = (Readers::default(), ByStack::default());
        let open = |path: &PathBuf| {
            let mut snapshots = open_one(path, &mut readers, cores)?;
            if !with_locals {
                drop_locals(&mut snapshots, &mut has_locals);
            }
            anyhow::Ok(snapshots)
        };
        files.iter().map(open).collect()
    };
    for (outcome, path) in model::in_shares(&files, FILES_PER_THREAD, open_share).into_iter().zip(files) {
        match outcome {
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
    ensure!(!files.is_empty(), "the folder {} holds no snapshot or dump", path.display());
    files.sort();
    Ok(files)
}

fn open_one(path: &Path, readers: &mut Readers, cores: &CoreReader) -> anyhow::Result<Vec<Snapshot>> {
    let Opened { kind, mut input, was_packed } = opened::open(path)?;
    match kind {
        FileKind::Core if was_packed => bail!("it is a compressed core; unpack it with gunzip"),
        FileKind::Core => Ok(vec![cores.read(path)?]),
        FileKind::Snapshot | FileKind::BrokenGzip => Ok(readers.snapshots.read_all(input)?),
        FileKind::Recording => {
            let mut bytes = Vec::new();
            input.read_to_end(&mut bytes)?;
            Ok(vec![crate::slow::snapshot_of(&bytes)?])
        }
        FileKind::Pickle | FileKind::Json if dumps::may_be_one(input.fill_buf()?) => {
            let (found, mut bytes) = (path.metadata().ok(), Vec::new());
            ensure!(found.as_ref().is_none_or(|found| found.len() <= dumps::LARGEST), dumps::Error::TOO_LONG);
            input.take(dumps::LARGEST + 1).read_to_end(&mut bytes)?;
            let written = found.and_then(|found| found.modified().ok()).unwrap_or_else(SystemTime::now);
            let written = written.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let rank = readers.dumps.read(&bytes, &name, written.as_millis() as u64)?;
            Ok(vec![Snapshot { processes: vec![rank], ..Snapshot::default() }])
        }
        FileKind::Text | FileKind::Json => bail!(
            "it is neither a snapshot, a core file nor a Flight Recorder dump; write a snapshot with `--save FILE`"
        ),
        _ => Err(kind.refusal()),
    }
}

/// Values that were saved with `--locals` are shown only with `--locals`.
fn drop_locals(snapshots: &mut [Snapshot], has_locals: &mut ByStack<bool>) {
    for thread in
        snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.processes).flat_map(|process| &mut process.threads)
    {
        let scenes = thread.track.iter_mut().flat_map(|track| &mut track.scenes).map(|scene| &mut scene.frames);
        for stack in scenes.chain([&mut thread.frames]) {
            if *has_locals.get(stack, || stack.iter().any(|frame| !frame.locals.is_empty())) {
                Arc::make_mut(stack).iter_mut().for_each(|frame| frame.locals.clear());
            }
        }
    }
}
