//! The running kernel's release.

use std::sync::LazyLock;

use crate::descriptors::opening;

/// Whether the kernel is this release of Linux or a later one.
pub fn is_at_least(major: u32, minor: u32) -> bool {
    static RELEASE: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
        let release = opening(|| std::fs::read_to_string("/proc/sys/kernel/osrelease")).ok()?;
        let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    });
    RELEASE.is_none_or(|release| release >= (major, minor))
}
