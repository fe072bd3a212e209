//! What a profile is compared with.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use model::profile::{ALL_TIME, Profile};

use super::input;

/// The same times of the base as of the profile, where it has them.
pub fn base(paths: &[PathBuf], window: &Range<u64>) -> anyhow::Result<Profile> {
    let read = |window| {
        let sides = input::merged(paths, window)?;
        ensure!(sides.base.is_none(), "the base is a comparison itself; give a profile with one count");
        Ok(sides.now)
    };
    let mut base = read(window)?;
    let is_timeless = base.window == ALL_TIME;
    if *window != ALL_TIME && (is_timeless || window.start >= base.duration_us) {
        let lack = if is_timeless { "the base has no times" } else { "the base ends before --from" };
        if !is_timeless || paths.len() > 1 {
            base = read(&ALL_TIME).context(lack)?;
        }
        base.quality.notice(format!("{lack}, so the selected time is compared with the whole of it"));
    }
    base.source = name(paths);
    Ok(base)
}

/// `a.data`, or `a.data and 3 more`.
pub fn name(paths: &[PathBuf]) -> String {
    let first = paths.first().map(|path| path.display().to_string()).filter(|name| name != "-");
    let first = first.unwrap_or_else(|| "standard input".into());
    if paths.len() > 1 { format!("{first} and {} more", paths.len() - 1) } else { first }
}
