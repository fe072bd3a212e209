//! What the name of an output says of its format.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub fn is_gzipped(name: &Path) -> bool {
    name.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// The name without `.gz`.
pub fn unpacked(name: &Path) -> PathBuf {
    if is_gzipped(name) { name.with_extension("") } else { name.into() }
}

/// The format's own extension, in lower case: `json` for `a.JSON.gz`.
pub fn extension(name: &Path) -> String {
    unpacked(name).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The name with this put before its extensions: `a_7.json.gz`.
pub fn with_suffix(name: &Path, suffix: &str) -> PathBuf {
    let inner = unpacked(name);
    let mut file = inner.file_stem().unwrap_or_default().to_owned();
    file.push(suffix);
    let extensions = [inner.extension(), name.extension().filter(|_| is_gzipped(name))];
    file.extend(extensions.into_iter().flatten().flat_map(|extension| [OsStr::new("."), extension]));
    name.with_file_name(file)
}

pub fn is_picture(extension: &str) -> bool {
    "png jpg jpeg gif webp avif bmp tif tiff pdf ps eps".split(' ').any(|known| known == extension)
}

/// A format that only `report` writes.
pub fn is_profile(extension: &str) -> bool {
    matches!(extension, "svg" | "folded" | "collapsed" | "pprof")
}

/// A well-known format that no command writes. Text under such a name would only mislead.
pub fn is_foreign(extension: &str) -> bool {
    const KNOWN: &str = "csv tsv xls xlsx ods doc docx odt rtf ppt pptx xml yaml yml toml parquet sqlite dot gv mp4 \
                         zip tar tgz xz zst bz2 lz4 7z jfr cpuprofile pftrace perfetto-trace pstats callgrind nsys-rep";
    is_picture(extension) || KNOWN.split(' ').any(|known| known == extension)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_suffix_goes_before_the_extensions() {
        let names = ["d/t.json.gz", "t.1.json", "t", "t.gz"].map(|name| super::with_suffix(name.as_ref(), "_7"));
        assert_eq!(names.map(|name| name.display().to_string()), ["d/t_7.json.gz", "t.1_7.json", "t_7", "t_7.gz"]);
    }
}
