//! What all terminal text shares. Styles are always written; the command strips them where there is no terminal.

use std::fmt::{self, Display, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const ALARM: Style = AnsiColor::Red.on_default().bold();
pub const CAUTION: Style = AnsiColor::Yellow.on_default();
pub const CALM: Style = AnsiColor::Green.on_default();
pub const PYTHON: Style = AnsiColor::Cyan.on_default();

/// Text from a target, with everything that a terminal would obey written as an escape.
pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.contains(is_obeyed) {
            return out.pad(self.0);
        }
        let mut escaped = String::new();
        for character in self.0.chars() {
            match is_obeyed(character) {
                true => write!(escaped, "{}", character.escape_default())?,
                false => escaped.push(character),
            }
        }
        out.pad(&escaped)
    }
}

/// Control characters, line separators, and the marks that reverse the direction of text.
fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `1 thread`, `2 threads`, `2 processes`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// `512 B`, `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), UNITS[power as usize]),
    }
}

/// `80 µs`, `1.5 ms`, `2.0 s`, `3 min 5 s`, `8 h 0 min`.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 if time.as_micros() < 1000 => format!("{} µs", time.as_micros()),
        0 => format!("{:.1} ms", time.as_secs_f64() * 1e3),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_drive_the_terminal() {
        assert_eq!(Text("a\n\x1b[2J\u{202e}é\u{9b}").to_string(), r"a\n\u{1b}[2J\u{202e}é\u{9b}");
    }

    #[test]
    fn quantities_pick_their_unit() {
        assert_eq!([size(0), size(1536), size(u64::MAX)], ["0 B", "1.5 KiB", "16.0 EiB"]);
        assert_eq!(duration(Duration::from_secs(185)), "3 min 5 s");
        assert_eq!(count(2, "process"), "2 processes");
    }
}
