//! Reads folded stacks: `THREAD;outermost;...;innermost COUNT` on each line.

use std::io::{self, BufRead, Read};

use rustc_hash::FxHashMap;

use super::parts::{Measure, Process, Sample, Thread};
use super::stacks::{Kind, Location, LocationId, StackId};
use super::whole::Profile;

const LONGEST_LINE: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FoldedError {
    #[error("line {0} is not a folded stack, which is frames joined by ';', a space and a count")]
    Line(usize),
    #[error("it is UTF-16 text; save it as UTF-8")]
    Utf16,
    #[error("line {0} has a carriage return inside it; save the file with LF or CRLF line endings")]
    CarriageReturn(usize),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Profile {
    pub fn from_folded(mut input: impl BufRead) -> Result<Self, FoldedError> {
        let mut profile = Self::new(Measure::samples("samples", None));
        let process = profile.add_process(Process::default());
        let mut threads = FxHashMap::default();
        let mut locations = FxHashMap::<String, LocationId>::default();
        let mut bytes = Vec::new();
        for number in 1.. {
            bytes.clear();
            if input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            if number == 1 && matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
                return Err(FoldedError::Utf16);
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_start_matches('\u{feff}').trim();
            if line.contains('\r') {
                return Err(FoldedError::CarriageReturn(number));
            } else if line.is_empty() || line.starts_with('#') && !line.contains(';') {
                continue;
            }
            let (frames, weight) = split_count(line).ok_or(FoldedError::Line(number))?;
            let mut frames = frames.split(';').peekable();
            // Some tools write no thread, and then a Python frame or a marker may come first.
            let label = frames.next_if(|first| location(first).kind == Kind::Native);
            let label = label.unwrap_or("[all threads]");
            let thread = *threads
                .entry(label.to_owned())
                .or_insert_with(|| profile.add_thread(Thread::named(process, 0, label)));
            let stack = frames.fold(StackId::EMPTY, |stack, text| {
                let known = locations.get(text).copied();
                let id = known.unwrap_or_else(|| {
                    *locations.entry(text.into()).or_insert(profile.stacks.location_id(&location(text)))
                });
                profile.stacks.call(stack, id)
            });
            profile.add(Sample { time_us: 0, weight, thread, stack });
        }
        Ok(profile)
    }
}

fn split_count(line: &str) -> Option<(&str, u64)> {
    let (frames, count) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
    let fractional = || count.parse::<f64>().ok().filter(|count| count.is_finite() && *count >= 0.0);
    let count = count.parse().ok().or_else(|| fractional().map(|count| count.round() as u64))?;
    (!frames.contains('\0')).then_some((frames.trim_end(), count))
}

/// The location whose label is this text.
fn location(text: &str) -> Location {
    let python = || {
        let (name, place) = text.strip_suffix(')')?.rsplit_once(" (")?;
        let (file, line) = place.rsplit_once(':')?;
        let line = line.parse().ok()?;
        let location = Location { file: Some(file.into()), line: Some(line), ..Location::new(Kind::Python, name) };
        (file.ends_with(".py") || file.starts_with('<')).then_some(location)
    };
    let kind = match text {
        "[truncated]" => Kind::Marker,
        _ if text.starts_with("[waiting") => Kind::Wait,
        _ if text.ends_with("_[k]") => Kind::Kernel,
        _ => Kind::Native,
    };
    python().unwrap_or_else(|| Location::new(kind, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_people_save_them_read_alike() {
        for text in ["t;a b;c 2\nt;a b 1\n", "\u{feff}# from x 1\r\n\r\nt;a b;c\t2 \r\n  t;a b   1.0"] {
            let profile = Profile::from_folded(text.as_bytes()).unwrap();
            let names: Vec<_> = profile.stacks.locations().iter().map(|location| &*location.name).collect();
            assert_eq!((profile.total(), names, profile.labels()), (3, vec!["a b", "c"], vec!["t".into()]));
        }
    }

    #[test]
    fn a_python_frame_is_not_taken_for_a_thread() {
        let profile = Profile::from_folded(&b"<module> (a.py:3);f (lib/b.py:9) 4"[..]).unwrap();
        assert_eq!(profile.labels(), ["[all threads]".into()]);
        assert_eq!(profile.stacks.locations()[1].line, Some(9));
    }

    #[test]
    fn a_bad_line_is_named() {
        for text in ["t;a 1\nt;a\n", "t;a 1\nt;a -1\n", "t;a 1\nt;a nan\n"] {
            assert!(matches!(Profile::from_folded(text.as_bytes()), Err(FoldedError::Line(2))), "{text}");
        }
        assert!(matches!(Profile::from_folded(&b"t;a 1\rt;b 2\r"[..]), Err(FoldedError::CarriageReturn(1))));
    }
}
