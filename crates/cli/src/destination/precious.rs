//! The files that cannot be made again, and so are replaced only with `--force`.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use capture::gpu::is_failure_snapshot;
use capture::sampler::perf_data;
use model::recording;

/// Why the file at `path` is to be kept, if it is.
pub fn reason(path: &Path, inputs: &[PathBuf]) -> Option<&'static str> {
    let found = path.metadata().ok().filter(Metadata::is_file)?;
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(32).read_to_end(&mut start));
    if start.starts_with(recording::MAGIC) || start.starts_with(perf_data::MAGIC) {
        Some("it holds a recording")
    } else if is_core(&start) {
        Some("it holds a core")
    } else if is_failure_snapshot(&start) {
        Some("it holds a failed allocation's snapshot")
    } else if inputs.iter().any(|input| includes(input, &found)) {
        Some("it is an input of this command")
    } else {
        (!sys::streams::may_write(path)).then_some("it is write-protected")
    }
}

/// `e_type` is `ET_CORE`, in either byte order.
fn is_core(start: &[u8]) -> bool {
    start.starts_with(b"\x7fELF") && matches!(start.get(16..18), Some([4, 0] | [0, 4]))
}

/// An input is a file, a folder of them, or `-` for stdin.
fn includes(input: &Path, file: &Metadata) -> bool {
    let is_same = |path: &Path| path.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino()));
    is_same(if input == Path::new("-") { Path::new("/proc/self/fd/0") } else { input })
        || input.read_dir().is_ok_and(|entries| entries.flatten().any(|entry| is_same(&entry.path())))
}
