//! The embedded probe, put where the loader can find it.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use capture::gpu::LIBRARY;

const BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libstallscope_probe.so"));

/// Writes the probe to a private cache, unless it is there. It stays, since the job's children load it at any time.
pub fn install() -> anyhow::Result<PathBuf> {
    ensure!(cfg!(target_arch = "x86_64"), "the GPU probe is for x86-64 only");
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let own = format!("stallscope-{}", sys::host::user_id());
    let temporary = [variable("TMPDIR"), Some("/tmp".into()), Some("/dev/shm".into())].into_iter().flatten();
    let mut problems = Vec::new();
    for folder in
        cache.map(|cache| cache.join("stallscope")).into_iter().chain(temporary.map(|folder| folder.join(&own)))
    {
        match install_in(&folder) {
            Ok(path) => return Ok(path),
            Err(error) => problems.push(format!("{}: {error}", folder.display())),
        }
    }
    bail!("found no place for the GPU probe ({}); set XDG_CACHE_HOME to a folder of yours", problems.join("; "))
}

fn install_in(folder: &Path) -> anyhow::Result<PathBuf> {
    ensure!(!folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)), "LD_PRELOAD cannot hold its name");
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    ensure!(
        found.is_dir() && found.uid() == sys::host::user_id() && found.mode() & 0o022 == 0,
        "others can write to it"
    );

    // Each build has a file of its own, so that an upgrade changes nothing under a running job.
    let mut hasher = DefaultHasher::new();
    hasher.write(BYTES);
    let path = folder.join(format!("{LIBRARY}-{:08x}.so", hasher.finish() as u32));
    if fs::read(&path).ok().as_deref() != Some(BYTES) {
        ensure!(probe::os::may_write(BYTES.len()), "`ulimit -f` is too low");
        let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempfile_in(folder)?;
        file.write_all(BYTES)?;
        file.persist(&path)?;
    }
    ensure!(sys::files::can_execute(&path), "it is mounted noexec");
    Ok(path)
}

/// The probe goes after the libraries that are preloaded already, some of which must be first. No process gets two.
pub fn preload_list(probe: &Path) -> OsString {
    let before = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_other = |path: &&[u8]| {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        !name.is_empty() && !name.starts_with(LIBRARY.as_bytes())
    };
    let others = before.as_bytes().split(|byte| b" :".contains(byte)).filter(is_other);
    let all: Vec<_> = others.chain([probe.as_os_str().as_bytes()]).collect();
    std::ffi::OsStr::from_bytes(&all.join(&b':')).into()
}
