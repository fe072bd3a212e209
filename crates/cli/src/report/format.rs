//! The formats that `report` writes, and which of them a file's name asks for.

use std::path::Path;

use clap::ValueEnum;

use crate::destination::name;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    /// A summary: hot paths, functions, and the straggler among ranks
    Text,
    /// One page to zoom, search and filter (.html)
    Html,
    /// A flame graph as a picture (.svg)
    Svg,
    /// One line for each stack (.folded)
    Folded,
    /// For `go tool pprof` (.pprof, .pb.gz)
    Pprof,
    /// For the Firefox Profiler (.json)
    Firefox,
    /// The summary for a script, as --json gives it
    Json,
}

impl Format {
    /// The error tells what to ask for instead.
    pub fn of(path: &Path) -> Result<Self, String> {
        let extension = name::extension(path);
        let whole = path.to_string_lossy().to_lowercase();
        let instead = match &*extension {
            "html" | "htm" => return Ok(Self::Html),
            "svg" => return Ok(Self::Svg),
            "folded" | "collapsed" => return Ok(Self::Folded),
            "pprof" | "pb" => return Ok(Self::Pprof),
            "json" if !whole.trim_end_matches(".gz").ends_with(".speedscope.json") => return Ok(Self::Firefox),
            "json" | "speedscope" => "speedscope opens .folded",
            "txt" | "text" | "log" => return Ok(Self::Text),
            _ if name::is_picture(&extension) => "write .svg for a picture, or .html for a page",
            _ if name::is_foreign(&extension) => "write .html, .svg, .folded, .pprof, .json or .txt, or use --json",
            _ => return Ok(if name::is_gzipped(path) { Self::Pprof } else { Self::Text }),
        };
        Err(format!("{} names a format that report cannot write; {instead}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_asks_for_its_format_packed_or_not() {
        let of = |names: &str| names.split(' ').map(|name| Format::of(name.as_ref()).ok()).collect::<Vec<_>>();
        assert_eq!(of("a.folded a.FOLDED.GZ"), [Some(Format::Folded); 2]);
        assert_eq!(of("a.gz a.pb.gz cpu.1.gz a.pprof"), [Some(Format::Pprof); 4]);
        assert_eq!(of("a a.txt.gz a.out png"), [Some(Format::Text); 4]);
        assert_eq!(of("a.png a.PDF a.csv.gz a.folded.xz a.speedscope.json"), [None; 5]);
    }
}
