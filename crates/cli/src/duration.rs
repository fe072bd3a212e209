//! Durations on the command line.

use std::time::Duration;

/// Keeps `Instant + Duration` from overflowing.
const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);

/// `500ms`, `30s`, `8h`; a bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // In lower case `M` is minutes, which is what people mean by it here; humantime would take months.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    duration
        .filter(|&duration| duration <= LONGEST)
        .ok_or_else(|| "write a duration of up to ten years, such as 500ms, 30s or 8h".into())
}

pub fn parse_positive(text: &str) -> Result<Duration, String> {
    Some(parse(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| "it must be longer than zero".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type() {
        for (text, ms) in
            [("500ms", 500), ("2", 2000), ("0.5", 500), ("1.5s", 1500), ("5M", 300_000), ("1h 1s", 3_601_000)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "soon", "1e18"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
