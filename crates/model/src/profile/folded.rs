//! Reads folded stacks: `THREAD;outermost;...;innermost COUNT` on each line. A comparison has the base's count first.

use std::io::{self, BufRead};

use rustc_hash::FxHashMap;

use super::lines::Lines;
use super::parts::{Measure, Process, Sample, Thread, ThreadId, decimals_for};
use super::sides::Sides;
use super::stacks::{Kind, Location, LocationId, StackId};
use super::whole::{ALL_THREADS, Profile};

const MOST_LINES: usize = 20_000_000;
const LONGEST_QUOTE: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {0} ends in `{1}`; a folded stack is frames joined by ';', a space, and a count such as 12 or 0.5")]
    Line(usize, String),
    #[error("it has over 20 million lines or distinct stacks, which is the limit; profile a shorter time")]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Where a line's frames have led so far. Nothing before its first.
type Place = Option<(ThreadId, StackId)>;

/// Only the whole file tells whether a number before the count ends the last frame's name or is a count too.
struct Row {
    callers: Place,
    last: Box<str>,
    count: f64,
}

struct Reader {
    profile: Profile,
    threads: FxHashMap<Box<str>, ThreadId>,
    locations: FxHashMap<Box<str>, LocationId>,
}

pub fn read(input: impl BufRead) -> Result<Sides, Error> {
    let mut profile = Profile::new(Measure::samples("samples", None));
    profile.add_process(Process::default());
    profile.quality.is_imported = true;
    let mut reader = Reader { profile, threads: FxHashMap::default(), locations: FxHashMap::default() };
    let (mut lines, mut rows, mut first_single) = (Lines::new(input), Vec::new(), None);
    while let Some((number, line)) = lines.next_line()? {
        let line = line.trim_matches(|edge: char| edge.is_whitespace() || edge == '\x1a');
        if line.is_empty() || line.starts_with('#') && !(line.contains(';') && split_count(line).is_some()) {
            continue;
        }
        let wrong = || Error::Line(number, last_word(line).1.chars().take(LONGEST_QUOTE).collect());
        let (frames, count) = split_count(line).filter(|_| !line.contains('\0')).ok_or_else(wrong)?;
        let mut frames = frames.split(';').map(str::trim);
        let last = frames.next_back().unwrap_or_default();
        first_single = first_single.or(two_counts(last).is_none().then_some(number));
        let callers = frames.fold(None, |place, text| Some(reader.enter(place, text)));
        rows.push(Row { callers, last: last.into(), count });
        if rows.len().max(reader.profile.stacks.calls().len()) > MOST_LINES {
            return Err(Error::TooLarge);
        }
    }
    Ok(reader.finish(&rows, first_single))
}

impl Reader {
    fn enter(&mut self, place: Place, text: &str) -> (ThreadId, StackId) {
        let (thread, caller) = match place {
            Some(place) => place,
            None if self.threads.contains_key(text) || Location::labelled(text).kind == Kind::Native => {
                return (self.thread(if text.is_empty() { ALL_THREADS } else { text }), StackId::EMPTY);
            }
            // Some tools write no thread, and then a Python frame or a marker may come first.
            None => (self.thread(ALL_THREADS), StackId::EMPTY),
        };
        let location = self.locations.get(text).copied().unwrap_or_else(|| {
            *self.locations.entry(text.into()).or_insert(self.profile.stacks.location_id(&Location::labelled(text)))
        });
        (thread, self.profile.stacks.call(caller, location))
    }

    fn thread(&mut self, label: &str) -> ThreadId {
        self.threads.get(label).copied().unwrap_or_else(|| {
            let thread = self.profile.add_thread(Thread::named(Default::default(), 0, label));
            *self.threads.entry(label.into()).or_insert(thread)
        })
    }

    /// `first_single` is the first line that cannot have two counts.
    fn finish(mut self, rows: &[Row], first_single: Option<usize>) -> Sides {
        let doubles = rows.iter().filter(|row| two_counts(&row.last).is_some()).count();
        let notice = match first_single {
            None if doubles > 0 => {
                Some("each line has two counts, which are read as the base's and the profile's".into())
            }
            Some(number) if doubles > rows.len() / 2 => Some(format!(
                "most lines seem to have two counts, but line {number} has one; so the first is read as part of a name"
            )),
            _ => None,
        };
        let is_flat = rows.len() > 1 && rows.iter().all(|row| row.callers.is_none());
        let flat =
            is_flat.then(|| "no line has a ';' between frames, so each is read as one name and its count".into());
        notice.into_iter().chain(flat).for_each(|notice| self.profile.quality.notice(notice));
        let counts = rows.iter().map(|row| match two_counts(&row.last).filter(|_| first_single.is_none()) {
            Some((name, base)) => (name, Some(base), row),
            None => (&*row.last, None, row),
        });
        self.profile.measure.decimals =
            decimals_for(counts.clone().flat_map(|(_, base, row)| base.into_iter().chain([row.count])));
        let (mut samples, mut of_base) = (Vec::new(), Vec::new());
        for (name, base, row) in counts {
            let (thread, stack) = self.enter(row.callers, name);
            let sample = |count| Sample { time_us: 0, weight: self.profile.measure.weight_of(count), thread, stack };
            samples.push(sample(row.count));
            of_base.extend(base.map(sample));
        }
        Sides::new(self.profile, samples, of_base)
    }
}

impl Profile {
    /// Of a comparison, the side that is not the base.
    pub fn from_folded(input: impl BufRead) -> Result<Self, Error> {
        read(input).map(|sides| sides.now)
    }
}

fn last_word(text: &str) -> (&str, &str) {
    text.rsplit_once(char::is_whitespace).unwrap_or(("", text))
}

fn split_count(text: &str) -> Option<(&str, f64)> {
    let (frames, count) = last_word(text);
    let count = count.parse::<f64>().ok().filter(|count| count.is_finite() && *count >= 0.0)?;
    Some((frames.trim_end(), count))
}

/// The name and the first count, if the text before a line's last count ends in another.
fn two_counts(last: &str) -> Option<(&str, f64)> {
    split_count(last).filter(|(name, _)| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(profile: &Profile) -> Vec<&str> {
        profile.stacks.locations().iter().map(|location| &*location.name).collect()
    }

    #[test]
    fn files_as_people_save_them_read_alike() {
        let windows = "\u{feff}# from x 1\r\n\r\nt ; a b;c\t2 \r\n  t;a b   1.0\r\n\x1a";
        for text in ["t;a b;c 2\nt;a b 1\n", windows, "t;a b;c 2\rt;a b 1\r"] {
            let profile = Profile::from_folded(text.as_bytes()).unwrap();
            assert_eq!((profile.total(), names(&profile), profile.labels()), (3, vec!["a b", "c"], vec!["t".into()]));
        }
    }

    #[test]
    fn a_python_frame_is_not_taken_for_a_thread() {
        let profile = Profile::from_folded(&b"<module> (a.py:3);f (lib/b.py:9) 4"[..]).unwrap();
        assert_eq!(profile.labels(), ["[all threads]".into()]);
        assert_eq!(profile.stacks.locations()[1].line, Some(9));
    }

    #[test]
    fn fractions_keep_their_shares() {
        let profile = Profile::from_folded(&b"t;a 0.3\nt;b 0.125\nt;c 2e-3"[..]).unwrap();
        assert_eq!((profile.total(), profile.measure.number(profile.total())), (427, "0.427".into()));
    }

    #[test]
    fn two_counts_make_a_comparison_only_if_every_line_has_them() {
        let Sides { now, base } = read(&b"t;a 1 5\nt;level 2 3 0\n"[..]).unwrap();
        assert_eq!((now.total(), base.unwrap().total(), names(&now)), (5, 4, vec!["a", "level 2"]));
        let Sides { now, base } = read(&b"t;level 1 5\nt;level 2 5\nt;a 1\n"[..]).unwrap();
        assert_eq!((now.total(), base.is_none(), names(&now)), (11, true, vec!["level 1", "level 2", "a"]));
        assert!(now.quality.notices[0].contains("line 3"));
    }

    #[test]
    fn a_bad_line_is_named() {
        for text in ["t;a 1\nt;a\n", "t;a 1\r\nt;a -1\n", "t;a 1\nt;a nan\n", "t;a 1\nt;a 1,234\n"] {
            assert!(matches!(read(text.as_bytes()), Err(Error::Line(2, _))), "{text}");
        }
    }
}
