//! Where debug files are looked for: as the target sees the file system, as we see it, and on debuginfod servers.

use std::io;
use std::path::Path;
use std::sync::Arc;

use model::Bytes;
use symbols::{Debuginfod, Files};
use sys::files::Root;

use super::mapped_file::MappedFile;

#[derive(Default)]
pub struct DebugFiles {
    pub root: Option<Arc<Root>>,
    pub servers: Option<Arc<Debuginfod>>,
}

impl Files for DebugFiles {
    fn candidates<'a>(&'a self, path: &'a Path) -> Box<dyn Iterator<Item = io::Result<Bytes>> + 'a> {
        let roots = self.root.iter().map(Some).chain([None]);
        Box::new(roots.map(|root| Ok(MappedFile::inside(root, path)? as Bytes)))
    }

    fn download(&self, build_id: &[u8]) -> Option<io::Result<Bytes>> {
        let servers = self.servers.as_ref()?;
        let file = match MappedFile::open(&servers.cached(build_id)) {
            // The cache is in the home folder, which may hang as any other does.
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(error),
            _ => MappedFile::open(&servers.fetch(build_id)?),
        };
        Some(file.map(|file| file as Bytes))
    }
}
