//! The contents of the files that a target names, which may hang when opened and change once they are.

use std::io;
use std::path::Path;
use std::sync::Arc;

use model::Contents;
use sys::files::{Mapped, RegularFile, Root, is_known_missing, patiently};

pub struct MappedFile(pub Mapped);

impl MappedFile {
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        Self::inside(None, path)
    }

    pub fn inside(root: Option<&Arc<Root>>, path: &Path) -> io::Result<Arc<Self>> {
        Self::reached(path, root, path)
    }

    /// The file at `path`, by way of another, such as a link under /proc.
    pub fn reached(path: &Path, root: Option<&Arc<Root>>, way: &Path) -> io::Result<Arc<Self>> {
        // Most places where a debug file may be have none, and are not worth waking a thread for.
        if is_known_missing(root.map(Arc::as_ref), way) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (root, way) = (root.cloned(), way.to_owned());
        let open = move || root.as_ref().map_or_else(|| RegularFile::open(&way), |root| root.open(&way))?.map();
        Ok(Arc::new(Self(patiently(path, open)?)))
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Contents for MappedFile {
    fn has_changed(&self) -> bool {
        self.0.has_changed()
    }
}
