//! Kineto's request files: `KEY=value` lines.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};

use crate::{duration, output};

#[derive(Debug, Default, PartialEq)]
pub struct Config {
    pub output: Option<PathBuf>,
    pub duration: Option<Duration>,
    pub start_at_ms: Option<u64>,
    pub stacks: Option<bool>,
    /// The request is for a memory snapshot, not a trace.
    pub only_memory: bool,
    /// It is for both.
    pub also_memory: bool,
    pub memory_duration: Option<Duration>,
    /// The keys that ask for something that we do not do.
    unhonoured: Vec<String>,
}

impl Config {
    pub fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let read = || Self::parse(&std::fs::read_to_string(path).context("it must be a file of UTF-8 text")?);
        let config = read().with_context(|| format!("cannot read {}", path.display()))?;
        for key in &config.unhonoured {
            output::warning(&format!("{}: cannot honour {key}; the request goes ahead without it", path.display()));
        }
        Ok(config)
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let mut config = Self::default();
        for (line, number) in text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
            let line = line.split('#').next().unwrap_or_default().trim();
            if !line.is_empty() {
                let (key, value) = line.split_once('=').with_context(|| format!("line {number} is not KEY=value"))?;
                let (key, value) = (key.trim().to_uppercase(), value.trim().trim_matches(['"', '\'']));
                config.set(&key, value).with_context(|| format!("line {number}, {key}"))?;
            }
        }
        Ok(config)
    }

    fn set(&mut self, key: &str, value: &str) -> anyhow::Result<()> {
        let number = || value.parse::<u64>().ok().with_context(|| format!("{value:?} is not a whole number"));
        let length =
            |unit: &str| duration::parse(&format!("{}{unit}", number()?)).map(Some).map_err(anyhow::Error::msg);
        let switch = || match &*value.to_lowercase() {
            "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
            "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
            _ => bail!("{value:?} is neither true nor false"),
        };
        match key {
            "ACTIVITIES_LOG_FILE" => self.output = Some(value.strip_prefix("file://").unwrap_or(value).into()),
            "ACTIVITIES_DURATION_MSECS" => self.duration = length("ms")?,
            "ACTIVITIES_DURATION_SECS" => self.duration = length("s")?,
            "PROFILE_START_TIME" => self.start_at_ms = Some(number()?),
            "PROFILE_WITH_STACK" => self.stacks = Some(switch()?),
            "PROFILE_MEMORY" => self.only_memory = switch()?,
            "PROFILE_PROFILE_MEMORY" => self.also_memory = switch()?,
            "PROFILE_MEMORY_DURATION_MSECS" => self.memory_duration = length("ms")?,
            _ => self.unhonoured.push(key.into()),
        }
        Ok(())
    }
}

/// How long from now until a start time in milliseconds since the Unix epoch. Zero means at once, as in dynolog.
pub fn delay(start_at_ms: Option<u64>) -> anyhow::Result<Duration> {
    const FURTHEST: Duration = Duration::from_secs(7 * 24 * 3600);
    let Some(start) = start_at_ms.filter(|&start| start != 0).map(Duration::from_millis) else {
        return Ok(Duration::ZERO);
    };
    let now = SystemTime::UNIX_EPOCH.elapsed()?;
    ensure!(start < now + FURTHEST, "the start time is over a week away; give it in milliseconds since 1970");
    if start < now {
        output::warning(&format!("the start time was {} ago; starting now", report::terminal::duration(now - start)));
    }
    Ok(start.saturating_sub(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_typed() {
        let clean =
            Config::parse("ACTIVITIES_DURATION_MSECS=250\nPROFILE_MEMORY=true\nACTIVITY_TYPES=kernel\n").unwrap();
        assert_eq!((clean.duration, clean.only_memory), (Some(Duration::from_millis(250)), true));
        assert_eq!(clean.unhonoured, ["ACTIVITY_TYPES"]);
        let typed = "\u{feff}# mine\r\n\r\n activities_duration_msecs = 250 # short\r\nProfile_Memory=\"YES\"\rACTIVITY_TYPES=kernel";
        assert_eq!(Config::parse(typed).unwrap(), clean);
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = |text| format!("{:#}", Config::parse(text).unwrap_err());
        assert_eq!(
            error("\nACTIVITIES_DURATION_SECS=soon"),
            "line 2, ACTIVITIES_DURATION_SECS: \"soon\" is not a whole number"
        );
        assert_eq!(error("trace please"), "line 1 is not KEY=value");
    }
}
