//! The files that cannot be made again, and so are replaced only with `--force`.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::file_kind::FileKind;
use crate::opened;

/// Why the file at `path` is to be kept, if it is.
pub fn reason(path: &Path, inputs: &[PathBuf]) -> Option<&'static str> {
    let found = path.metadata().ok().filter(Metadata::is_file)?;
    match opened::open(path).map(|opened| opened.kind) {
        Ok(FileKind::Recording | FileKind::PerfData) => Some("it holds a recording"),
        Ok(FileKind::Core) => Some("it holds a core"),
        Ok(FileKind::GpuFailure) => Some("it holds a failed allocation's snapshot"),
        _ if inputs.iter().any(|input| includes(input, &found)) => Some("it is an input of this command"),
        _ => (!sys::streams::may_write(path)).then_some("it is write-protected"),
    }
}

/// An input is a file, a folder of them, or `-` for stdin.
fn includes(input: &Path, file: &Metadata) -> bool {
    let is_same = |path: &Path| path.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino()));
    is_same(if input == Path::new("-") { Path::new("/proc/self/fd/0") } else { input })
        || input.read_dir().is_ok_and(|entries| entries.flatten().any(|entry| is_same(&entry.path())))
}
