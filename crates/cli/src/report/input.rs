//! Opens the files that `report` takes, telling each kind by its first bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use capture::gpu;
use capture::sampler::perf_data;
use model::profile::Profile;
use model::recording;
use sys::files::RegularFile;

const KINDS: &str = "a recording, perf.data, folded stacks, a GPU trace or a GPU memory snapshot";

/// All the files as one profile, with only the samples in `window`.
pub fn merged(paths: &[PathBuf], window: &Range<u64>) -> anyhow::Result<Profile> {
    let mut all: Option<Profile> = None;
    for path in paths {
        let mut profile = open(path, window).with_context(|| format!("cannot read {}", path.display()))?;
        if paths.len() > 1 {
            profile.quality.notices.iter_mut().for_each(|notice| *notice = format!("{}: {notice}", path.display()));
        }
        match &mut all {
            Some(all) => all.merge(profile).with_context(|| format!("cannot add {}", path.display()))?,
            None => all = Some(profile),
        }
    }
    all.context("name a file to report on")
}

fn open(path: &Path, window: &Range<u64>) -> anyhow::Result<Profile> {
    let mut file: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut start = Vec::new();
    file.by_ref().take(512).read_to_end(&mut start)?;
    let input = BufReader::with_capacity(1 << 16, start.chain(file));
    match &start[..] {
        [] => bail!("it is empty"),
        [first, ..] if *first == recording::MAGIC[0] => Ok(recording::read(input, window.clone())?),
        _ if start.starts_with(perf_data::MAGIC) => perf(path, input, window),
        _ if gpu::is_failure_snapshot(&start) => Ok(gpu::open_failure_snapshot(input)?.into()),
        _ if is_json(&start) => Ok(model::gpu::stored::read(input, window)?),
        [0x80, 2..=5, ..] => {
            bail!("it is a pickle, for PyTorch's viewer; `gpu memory -o FILE.json` writes one for `report`")
        }
        _ => folded(input, window),
    }
}

/// A folded stack can begin with a brace too.
fn is_json(start: &[u8]) -> bool {
    start.trim_ascii_start().strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""))
}

fn perf(path: &Path, mut input: impl Read, window: &Range<u64>) -> anyhow::Result<Profile> {
    // These files run to gigabytes, so one is read into memory only if it comes through a pipe.
    if let Some(file) = RegularFile::open(path).ok().filter(|_| path != Path::new("-")) {
        return Ok(perf_data::read_mapped(&file.map()?, window.clone())?);
    }
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    Ok(perf_data::read(&bytes, window.clone())?)
}

fn folded(input: impl BufRead, window: &Range<u64>) -> anyhow::Result<Profile> {
    let profile = Profile::from_folded(input).with_context(|| format!("it is not {KINDS}"))?;
    if *window != model::profile::ALL_TIME {
        bail!("folded stacks have no times, so --from and --to cannot select from them");
    }
    Ok(profile)
}
