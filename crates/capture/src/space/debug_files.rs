//! Where debug files are looked for: as the target sees the file system, as we see it, and on debuginfod servers.

use std::io;
use std::path::Path;
use std::sync::Arc;

use model::Bytes;
use symbols::{Debuginfod, Files};
use sys::files::{RegularFile, Root};

#[derive(Default)]
pub struct DebugFiles {
    pub root: Option<Root>,
    pub servers: Option<Arc<Debuginfod>>,
}

/// The contents of a file, if it could be opened.
pub fn map(file: io::Result<RegularFile>) -> Option<Bytes> {
    Some(Arc::new(file.ok()?.map().ok()?))
}

impl Files for DebugFiles {
    fn candidates(&self, path: &Path) -> Vec<Bytes> {
        self.root.iter().map(|root| root.open(path)).chain([RegularFile::open(path)]).filter_map(map).collect()
    }

    fn download(&self, build_id: &[u8]) -> Option<Bytes> {
        map(RegularFile::open(self.servers.as_ref()?.fetch(build_id)?))
    }
}
