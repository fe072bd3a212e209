//! What `record` tells while it runs and when it ends. It all goes to stderr, as stdout is the command's.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use capture::sampler::Tally;
use report::profile::words;
use report::terminal::{FAINT, STRONG, Text, count, duration, size};
use serde_json::json;

use crate::output;

pub struct Progress {
    is_shown: bool,
    /// A command writes to the same terminal, so progress keeps to the right edge and leaves the cursor alone.
    is_shared: bool,
    line: String,
    notices_told: usize,
}

impl Progress {
    pub fn new(is_shared: bool) -> Self {
        let is_shown = io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        Self { is_shown, is_shared, line: String::new(), notices_told: 0 }
    }

    pub fn update(&mut self, tally: &Tally) {
        self.tell_notices(tally);
        let (seconds, samples) = (tally.elapsed_us / 1_000_000, count(tally.samples as usize, "sample"));
        let line = match self.is_shared {
            true => format!("[{seconds} s, {samples}]"),
            false => format!("Recording: {seconds} s, {samples}, {}. Ctrl-C finishes.", size(tally.bytes)),
        };
        self.draw(line);
    }

    fn tell_notices(&mut self, tally: &Tally) {
        for notice in &tally.quality.notices[self.notices_told..] {
            self.clear();
            output::warning(notice);
        }
        self.notices_told = tally.quality.notices.len();
    }

    fn draw(&mut self, line: String) {
        if self.is_shown && line != self.line {
            let width = line.len().max(self.line.len());
            let text = match self.is_shared {
                true => format!("\x1b7\x1b[999C\x1b[{width}D{line:>width$}\x1b8"),
                false => format!("\r{line}\x1b[K"),
            };
            let _ = io::stderr().write_all(text.as_bytes());
            self.line = line;
        }
    }

    pub fn clear(&mut self) {
        self.draw(String::new());
    }

    pub fn close(mut self, tally: &Tally, path: &Path, json: Option<File>) {
        self.tell_notices(tally);
        self.clear();
        let _ = match json {
            Some(out) => output::write_json(io::BufWriter::new(out), &document(tally, &path.to_string_lossy())),
            None => summarise(&mut anstream::stderr(), tally, &path.to_string_lossy()),
        };
    }
}

fn document(tally: &Tally, path: &str) -> serde_json::Value {
    json!({
        "file": path,
        "bytes": tally.bytes,
        "duration_ms": tally.elapsed_us / 1000,
        "samples": tally.samples,
        "truncated": tally.truncated,
        "lost": tally.quality.lost,
        "gaps": tally.quality.gaps,
        "notices": tally.quality.notices,
    })
}

fn summarise(out: &mut dyn Write, tally: &Tally, path: &str) -> io::Result<()> {
    let (samples, length) =
        (count(tally.samples as usize, "sample"), duration(Duration::from_micros(tally.elapsed_us)));
    writeln!(out, "{STRONG}Recorded {samples} over {length}{STRONG:#} to {} ({})", Text(path), size(tally.bytes))?;
    if tally.samples == 0 && tally.has_left_out {
        return Ok(());
    } else if tally.samples == 0 {
        return writeln!(out, "The target was blocked, or ended too soon. Try --mode wall, or a higher --rate.");
    }
    writeln!(out, "{}", words::completeness(tally.samples, tally.truncated, tally.quality.lost))?;
    for gap in words::gaps(&tally.quality) {
        writeln!(out, "  {FAINT}{}{FAINT:#}", Text(&gap))?;
    }
    writeln!(out, "To see it: stallscope report {} -o flame.html", Text(&shlex::try_quote(path).unwrap_or_default()))
}
