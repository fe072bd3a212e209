//! The embedded libraries, put where the loader can find them.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};

pub struct Library {
    /// How the name of its file begins.
    name: &'static str,
    title: &'static str,
    bytes: &'static [u8],
}

pub const PROBE: Library = Library {
    name: capture::gpu::LIBRARY,
    title: "the GPU probe",
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/libstallscope_probe.so")),
};

pub const READABLE: Library = Library {
    name: "libstallscope_readable",
    title: "the library of --readable",
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/libstallscope_readable.so")),
};

const SET_USER_ID: u32 = 7;
const SHARED_CACHE: &str = "/var/cache/stallscope";

/// Writes it to a cache that only we can change, unless it is there. It stays, for the job's children to load.
pub fn install(library: &Library) -> anyhow::Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let own = format!("stallscope-{}", sys::host::user_id());
    let temporary = [variable("TMPDIR"), Some("/tmp".into()), Some("/dev/shm".into())].into_iter().flatten();
    let temporary = temporary.map(|folder| folder.join(&own));
    let mut folders: Vec<_> = cache.map(|cache| cache.join("stallscope")).into_iter().collect();
    // After a drop of privileges, the loader complains at every exec of a preload that it cannot open.
    if sys::host::has_capability(SET_USER_ID) {
        folders.extend([SHARED_CACHE.into()].into_iter().chain(temporary));
        folders.sort_by_key(|folder| !is_open_to_all(folder));
    } else {
        folders.extend(temporary);
    }
    let mut problems = Vec::new();
    for folder in folders {
        match install_in(&folder, library) {
            Ok(path) => return Ok(path),
            Err(error) => problems.push(format!("{}: {error}", folder.display())),
        }
    }
    bail!("found no place for {} ({}); set XDG_CACHE_HOME to a folder of yours", library.title, problems.join("; "))
}

/// Whether any user can get to the folder, once we have made it. Its own mode is ours to set.
fn is_open_to_all(folder: &Path) -> bool {
    let is_passable = |path: &Path| {
        path.ancestors().all(|above| fs::metadata(above).is_ok_and(|found| found.mode() & 0o011 == 0o011))
    };
    let is_open = |parent: &Path| is_passable(parent) && parent.canonicalize().is_ok_and(|real| is_passable(&real));
    folder.parent().is_some_and(is_open)
}

fn install_in(folder: &Path, &Library { name, bytes, .. }: &Library) -> anyhow::Result<PathBuf> {
    ensure!(!folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)), "LD_PRELOAD cannot hold its name");
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    ensure!(
        found.is_dir() && found.uid() == sys::host::user_id() && found.mode() & 0o022 == 0,
        "others can write to it"
    );

    // Each build has a file of its own, so that an upgrade changes nothing under a running job.
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    let path = folder.join(format!("{name}-{:08x}.so", hasher.finish() as u32));
    if fs::read(&path).ok().as_deref() != Some(bytes) {
        ensure!(probe::os::may_write(bytes.len()), "`ulimit -f` is too low");
        let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.persist(&path)?;
    }
    // The umask has had its say. A file system without modes may refuse.
    for made in
        [folder, &path].into_iter().filter(|made| fs::metadata(made).is_ok_and(|found| found.mode() & 0o011 != 0o011))
    {
        let _ = fs::set_permissions(made, PermissionsExt::from_mode(0o755));
    }
    ensure!(sys::files::can_execute(&path), "it is mounted noexec");
    Ok(path)
}

/// Ours go after the libraries that are preloaded already, some of which must be first. No process gets one twice.
pub fn list(ours: &[(&Library, PathBuf)]) -> OsString {
    let before = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_other = |path: &&[u8]| {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        !name.is_empty() && !ours.iter().any(|(library, _)| name.starts_with(library.name.as_bytes()))
    };
    let others = before.as_bytes().split(|byte| b" :".contains(byte)).filter(is_other);
    let all: Vec<_> = others.chain(ours.iter().map(|(_, path)| path.as_os_str().as_bytes())).collect();
    std::ffi::OsStr::from_bytes(&all.join(&b':')).into()
}
