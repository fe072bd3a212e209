//! Every file that a command writes: checked before the work starts, reached through links, and never put over
//! something that cannot be made again.

mod growing;
pub mod name;
mod place;
mod precious;
mod replace;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
pub use growing::Growing;
use place::Place;

use crate::output;

#[derive(Clone, Default)]
pub struct Rules {
    /// `--force` was given.
    pub force: bool,
    /// The files and folders that the command reads.
    pub inputs: Vec<PathBuf>,
    /// It holds command lines, so only its owner may read it.
    pub is_private: bool,
    /// It would garble a terminal.
    pub is_binary: bool,
}

pub struct Destination {
    name: PathBuf,
    place: Place,
    rules: Rules,
}

impl Destination {
    /// If the name means stdout, what the command would have shown there goes to stderr from now on.
    pub fn check(name: &Path, rules: Rules) -> anyhow::Result<Self> {
        let check = || {
            let destination = Self { name: name.into(), place: Place::of(name)?, rules };
            destination.spare_precious()?;
            match &destination.place {
                Place::File(path) => replace::check(path)?,
                Place::Special(path) => ensure!(sys::streams::may_write(path), "permission denied"),
                Place::Open { file, .. } => ensure!(
                    !(destination.rules.is_binary && file.is_terminal()),
                    "it is a terminal, and the output is binary; name a file, or use a pipe"
                ),
            }
            Ok(destination)
        };
        let destination = check().with_context(|| failure(name))?;
        if destination.is_stdout() {
            output::leave_stdout();
        }
        Ok(destination)
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.place, Place::Open { number: 1, .. })
    }

    /// Not a pipe, a device or a descriptor.
    pub fn is_file(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    /// Another output of the same command.
    pub fn renamed(&self, name: &Path) -> anyhow::Result<Self> {
        Self::check(name, self.rules.clone())
    }

    /// A regular file appears whole or not at all. A name that ends in `.gz` gets it gzipped.
    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        self.write_packed(|out| {
            if !name::is_gzipped(&self.name) {
                return write(out);
            }
            let mut packer = BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::new(3)));
            write(&mut packer)?;
            packer.into_inner().map_err(|error| error.into_error())?.finish().map(drop)
        })
    }

    /// For a format that is gzip already.
    pub fn write_packed(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        // The work may have taken hours since the check.
        self.spare_precious().with_context(|| failure(&self.name))?;
        sys::signals::fail_large_writes();
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 18, file);
            write(&mut out).and_then(|()| out.flush())
        };
        let written = match &self.place {
            Place::File(path) => replace::write(path, self.rules.is_private, fill),
            Place::Special(path) => File::create(path).and_then(|file| fill(&file)),
            Place::Open { file, .. } => fill(file),
        };
        match written {
            // The reader has what it wanted, as with `| head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe && self.is_stdout() => Ok(()),
            result => result.with_context(|| failure(&self.name)),
        }
    }

    /// For an output that is written bit by bit. It replaces no file that holds anything, unless forced.
    pub fn grow(self) -> anyhow::Result<Growing> {
        match Growing::open(self.place, |length| length == 0 || self.rules.force) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(refusal("it exists")),
            result => result.map(|out| out.gzipped(name::is_gzipped(&self.name))).map_err(Into::into),
        }
        .with_context(|| failure(&self.name))
    }

    fn spare_precious(&self) -> anyhow::Result<()> {
        match &self.place {
            Place::File(path) | Place::Special(path) if !self.rules.force => {
                precious::reason(path, &self.rules.inputs).map_or(Ok(()), |reason| Err(refusal(reason)))
            }
            _ => Ok(()),
        }
    }
}

/// Takes the first of the names that is free, even while other processes do the same.
pub fn grow_at_free_name(names: impl Iterator<Item = PathBuf>) -> anyhow::Result<(PathBuf, Growing)> {
    for name in names.filter(|name| name.symlink_metadata().is_err()) {
        match Growing::open(Place::File(name.clone()), |_| false) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.with_context(|| failure(&name)).map(|growing| (name, growing)),
        }
    }
    bail!("no name is free; give one with -o")
}

/// For a command that writes one format under any name. `ours` lists the extensions that suit it.
pub fn refuse_foreign(path: &Path, ours: &str) {
    let extension = name::extension(path);
    if name::is_foreign(&extension) || name::is_profile(&extension) || extension.starts_with("htm") {
        let shown = path.display();
        output::wrong_usage(&format!(
            "{shown} names a format that this command cannot write; write {ours}, which `stallscope report` turns into others"
        ));
    }
}

fn failure(name: &Path) -> String {
    format!("cannot write {}", name.display())
}

fn refusal(reason: &str) -> anyhow::Error {
    anyhow::anyhow!("{reason}; give another name, or replace it with --force")
}
