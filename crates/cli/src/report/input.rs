//! Reads the files that `report` takes, each by its kind.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use capture::gpu;
use capture::sampler::perf_data;
use importers::{json, perf_script, pprof};
use model::profile::{ALL_TIME, Profile, Sides, folded};
use model::recording;
use sys::files::RegularFile;

use crate::file_kind::FileKind;
use crate::opened::{self, Opened};

const KINDS: &str = "a recording, perf.data, the text of `perf script`, pprof, a speedscope file, a Chrome trace or \
                     folded stacks";
/// A recording and perf.data on a disk have no limit.
const LARGEST: u64 = 4 << 30;
const TOO_LARGE: &str = "it has over 4 GiB unpacked, which is the limit; profile a shorter time";

/// All the files as one profile, with only the samples in `window`. A file that has no times is read whole.
pub fn merged(paths: &[PathBuf], window: &Range<u64>) -> anyhow::Result<Sides> {
    let mut all: Option<Sides> = None;
    for path in paths {
        let mut sides = open(path, window).with_context(|| format!("cannot read {}", path.display()))?;
        if paths.len() > 1 {
            let notices = sides.now.quality.notices.iter_mut();
            notices.for_each(|notice| *notice = format!("{}: {notice}", path.display()));
        }
        match &mut all {
            Some(all) => add(all, sides).with_context(|| format!("cannot add {}", path.display()))?,
            None => all = Some(sides),
        }
    }
    all.context("name a file to report on")
}

fn add(all: &mut Sides, next: Sides) -> anyhow::Result<()> {
    match (&mut all.base, next.base) {
        (Some(base), Some(next)) => base.merge(next)?,
        (None, None) => {}
        _ => bail!("only some of the files are comparisons; report on them one at a time"),
    }
    // The selection holds only if it holds for each.
    if next.now.window == ALL_TIME {
        all.now.window = ALL_TIME;
    }
    Ok(all.now.merge(next.now)?)
}

fn open(path: &Path, window: &Range<u64>) -> anyhow::Result<Sides> {
    ensure!(!path.is_dir(), "it is a folder; name the files in it, as in {}", path.join("*").display());
    let Opened { kind, input, was_packed } = opened::open(path).map_err(|error| match path.to_str() {
        Some(pid) if error.kind() == io::ErrorKind::NotFound && pid.parse::<u32>().is_ok() => {
            anyhow::anyhow!("there is no such file; to profile a process, use `stallscope record -p {pid}` first")
        }
        _ => error.into(),
    })?;
    let on_disk = RegularFile::open(path).ok().filter(|_| !was_packed && path != Path::new("-"));
    match (kind, on_disk) {
        (FileKind::Recording, _) => return Ok(recording::read(input, window.clone())?.into()),
        // These files run to gigabytes, so one is read into memory only if it is packed or comes through a pipe.
        (FileKind::PerfData, Some(file)) => return Ok(perf_data::read_mapped(&file.map()?, window.clone())?.into()),
        (FileKind::Core | FileKind::Other(_), _) => return Err(kind.refusal()),
        _ => ensure!(!path.metadata().is_ok_and(|found| found.len() > LARGEST), TOO_LARGE),
    }
    let mut input = BufReader::with_capacity(1 << 16, Bounded(input.take(LARGEST + 1)));
    Ok(match kind {
        FileKind::PerfData => {
            let mut bytes = Vec::new();
            input.read_to_end(&mut bytes)?;
            perf_data::read(&bytes, window.clone())?.into()
        }
        FileKind::GpuFailure => Profile::from(gpu::open_failure_snapshot(input)?).into(),
        FileKind::Pprof => pprof::read(input)?,
        FileKind::Json | FileKind::JsonProfile => json::read(input, window)?.into(),
        FileKind::PerfScript => perf_script::read(input, window)?.into(),
        FileKind::Folded => folded::read(input)?,
        FileKind::Text => folded::read(input).map_err(|error| match error {
            folded::Error::Line(..) => anyhow::Error::new(error).context(format!("it is not {KINDS}")),
            _ => error.into(),
        })?,
        _ => return Err(kind.refusal()),
    })
}

struct Bounded<R>(io::Take<R>);

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        if self.0.limit() == 0 { Err(io::Error::other(TOO_LARGE)) } else { Ok(length) }
    }
}
