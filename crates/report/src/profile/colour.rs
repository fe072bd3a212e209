//! The colours of a flame graph: a hue for each kind of frame, and a shade for each name.

use analysis::profile::Label;
use model::profile::Kind;

pub const LEGEND: [(Kind, &str); 6] = [
    (Kind::Python, "Python"),
    (Kind::Native, "native"),
    (Kind::Kernel, "kernel"),
    (Kind::Gpu, "GPU"),
    (Kind::Wait, "waiting"),
    (Kind::Marker, "unknown"),
];

/// Hue in degrees, and saturation in percent.
pub fn tint(kind: Option<Kind>) -> (u32, u32) {
    match kind {
        None => (220, 12),
        Some(Kind::Python) => (145, 48),
        Some(Kind::Native) => (32, 88),
        Some(Kind::Kernel) => (268, 58),
        Some(Kind::Gpu) => (180, 55),
        Some(Kind::Wait) => (210, 75),
        Some(Kind::Marker) => (355, 70),
    }
}

/// The kind's tint, with the hue turned a little by the name.
pub fn tint_of(label: &Label) -> (u32, u32) {
    let (hue, saturation) = tint(label.kind);
    let turn = label.text.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % 25;
    ((hue + 348 + turn) % 360, saturation)
}

/// Red for a box that has grown and blue for one that has shrunk, the stronger the more of its size the change is.
pub fn tint_of_change(share: f64, growth: f64) -> (u32, u32) {
    let strength = growth.abs() / share.max(share - growth).max(f64::MIN_POSITIVE);
    (if growth > 0.0 { 4 } else { 214 }, (strength.sqrt() * 100.0) as u32)
}

/// Red, green and blue for a tint, light enough to carry black text.
pub fn rgb((hue, saturation): (u32, u32)) -> [u8; 3] {
    const LIGHTNESS: f64 = 0.74;
    [0.0, 8.0, 4.0].map(|channel: f64| {
        let sector = (channel + f64::from(hue) / 30.0) % 12.0;
        let swing = f64::from(saturation) / 100.0 * (1.0 - LIGHTNESS);
        ((LIGHTNESS - swing * (sector - 3.0).min(9.0 - sector).clamp(-1.0, 1.0)) * 255.0) as u8
    })
}
