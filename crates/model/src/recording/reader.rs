//! Reads a recording, whole or up to where it is cut or damaged.

use std::io::{self, Read};
use std::ops::Range;

use flate2::read::ZlibDecoder;
use serde::de::DeserializeOwned;

use super::format::{LARGEST_CHUNK, MAGIC, Progress, Start, VERSION, tag};
use crate::profile::{Gauge, Location, LocationId, Measure, Profile, Sample, StackId, Thread, ThreadId};

/// How many stacks a file may define: this many, and more for each of its bytes. A deep recursion packs a thousand into
/// two bytes, so a small file could otherwise fill any memory.
const FIRST_STACKS: usize = 1 << 23;
const STACKS_PER_BYTE: usize = 8;
const MOST_GAUGE_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is not a stallscope recording")]
    Foreign,
    #[error("this recording has format version {0}, newer than the {VERSION} that this stallscope reads; upgrade it")]
    Newer(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads the samples within `window`. If the file does not end as it should, the profile has a notice that says so.
pub fn read(input: impl Read, window: Range<u64>) -> Result<Profile, Error> {
    let mut reader = Reader::new(input)?;
    reader.profile.window = window;
    while reader.read_chunk()? {}
    let seconds = reader.profile.duration_us as f64 / 1e6;
    if reader.damaged {
        reader.profile.quality.notice(format!("the recording is damaged after {seconds:.1} s; the rest is left out"));
    } else if !reader.finished {
        let notice = format!("the recording is still being written, or was cut short; it is read up to {seconds:.1} s");
        reader.profile.quality.notice(notice);
    }
    Ok(reader.profile)
}

pub struct Reader<R> {
    input: R,
    pub profile: Profile,
    /// The profile's id for each of the file's.
    locations: Vec<LocationId>,
    stacks: Vec<StackId>,
    pub(super) most_stacks: usize,
    gauge_room: usize,
    window_start: u64,
    finished: bool,
    damaged: bool,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self, Error> {
        let header = read_up_to(&mut input, MAGIC.len() + 4)?;
        let (magic, version) = header.split_at(header.len().min(MAGIC.len()));
        if !MAGIC.starts_with(magic) {
            return Err(Error::Foreign);
        }
        let version = version.try_into().map(u32::from_le_bytes);
        let mut profile = Profile::new(Measure::samples("samples", None));
        profile.quality.has_bare_waits = matches!(version, Ok(1));
        match version {
            Ok(0) => Err(Error::Foreign),
            Ok(version) if version > VERSION => Err(Error::Newer(version)),
            _ => Ok(Self {
                input,
                profile,
                locations: Vec::new(),
                stacks: vec![StackId::EMPTY],
                most_stacks: FIRST_STACKS,
                gauge_room: MOST_GAUGE_BYTES,
                window_start: 0,
                finished: false,
                damaged: false,
            }),
        }
    }

    /// Adds the next chunk to the profile. Returns false where there is no whole, sound one.
    pub fn read_chunk(&mut self) -> io::Result<bool> {
        let Ok(length) = read_up_to(&mut self.input, 4)?.try_into().map(u32::from_le_bytes) else { return Ok(false) };
        let length = length as usize;
        if length > LARGEST_CHUNK {
            self.damaged = true;
            return Ok(false);
        }
        let packed = read_up_to(&mut self.input, length)?;
        if packed.len() < length {
            return Ok(false);
        }
        self.most_stacks += STACKS_PER_BYTE * length;
        // A view that rolls on forgets its gauges, and has room again.
        if self.profile.window.start > std::mem::replace(&mut self.window_start, self.profile.window.start) {
            self.gauge_room = MOST_GAUGE_BYTES;
        }
        let records = read_up_to(&mut ZlibDecoder::new(&packed[..]), LARGEST_CHUNK).ok();
        self.damaged = records.filter(|records| !records.is_empty()).and_then(|records| self.apply(&records)).is_none();
        Ok(!self.damaged)
    }

    fn apply(&mut self, mut records: &[u8]) -> Option<()> {
        while let Some(&tag) = records.split_off_first() {
            let body = counted_bytes(&mut records)?;
            match tag {
                tag::START => {
                    let start: Start = json(body)?;
                    (self.profile.measure, self.profile.started_at_ms) = (start.measure, start.started_at_ms);
                }
                tag::PROCESS => define(&mut self.profile.processes, json(body)?)?,
                tag::THREAD => {
                    let (id, thread): (usize, Thread) = json(body)?;
                    self.profile.processes.get(thread.process.0 as usize)?;
                    define(&mut self.profile.threads, (id, thread))?;
                }
                tag::LOCATIONS => {
                    let locations: Vec<Location> = json(body)?;
                    self.locations.extend(locations.iter().map(|location| self.profile.stacks.location_id(location)));
                }
                tag::STACKS => self.apply_stacks(body)?,
                tag::SAMPLES => self.apply_samples(body)?,
                tag::PROGRESS => {
                    let progress: Progress = json(body)?;
                    self.profile.duration_us = self.profile.duration_us.max(progress.elapsed_ms.checked_mul(1000)?);
                    self.profile.quality.add(progress.quality.unwrap_or_default());
                    self.finished = progress.finished;
                }
                tag::GAUGE => self.apply_gauge(body)?,
                tag::FORGET_STACKS => {
                    self.locations.clear();
                    self.stacks.truncate(1);
                }
                _ => {}
            }
        }
        Some(())
    }

    fn apply_gauge(&mut self, body: &[u8]) -> Option<()> {
        let gauge: Gauge = json(body)?;
        self.profile.processes.get(gauge.process as usize)?;
        let is_wanted = self.profile.window.contains(&gauge.time_us.saturating_sub(gauge.over_us / 2));
        // Those that are kept stand for the rest.
        if is_wanted && let Some(room) = self.gauge_room.checked_sub(body.len() + size_of::<Gauge>()) {
            self.gauge_room = room;
            self.profile.gauges.push(gauge);
        }
        Some(())
    }

    fn apply_stacks(&mut self, mut body: &[u8]) -> Option<()> {
        while !body.is_empty() {
            (self.stacks.len().max(self.profile.stacks.calls().len()) < self.most_stacks).then_some(())?;
            let caller = *self.stacks.get(self.stacks.len().checked_sub(number(&mut body)? as usize)?)?;
            let location = *self.locations.get(number(&mut body)? as usize)?;
            self.stacks.push(self.profile.stacks.call(caller, location));
        }
        Some(())
    }

    fn apply_samples(&mut self, mut body: &[u8]) -> Option<()> {
        let start_ms = number(&mut body)?;
        let mut column = || counted_bytes(&mut body);
        let (mut threads, mut times, mut weights, mut stacks) = (column()?, column()?, column()?, column()?);
        let mut samples = Vec::new();
        while !threads.is_empty() {
            let thread = number(&mut threads).filter(|&id| id < self.profile.threads.len() as u64)?;
            let mut time_ms = start_ms;
            for _ in 0..number(&mut threads)? {
                time_ms = time_ms.checked_add(number(&mut times)?)?;
                samples.push(Sample {
                    time_us: time_ms.checked_mul(1000)?,
                    weight: number(&mut weights)?,
                    thread: ThreadId(thread as u32),
                    stack: StackId(number(&mut stacks)?.try_into().ok()?),
                });
            }
        }
        for sample in &mut samples {
            sample.stack = *self.stacks.get(sample.stack.0 as usize)?;
        }
        self.profile.add_all(&mut samples);
        Some(())
    }
}

fn read_up_to(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(1 << 15));
    input.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    leb128::read::unsigned(bytes).ok()
}

fn counted_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = number(bytes)? as usize;
    bytes.split_off(..length)
}

fn json<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    serde_json::from_slice(body).ok()
}

/// Adds the next item, or replaces an earlier one.
fn define<T>(items: &mut Vec<T>, (id, item): (usize, T)) -> Option<()> {
    match id == items.len() {
        true => items.push(item),
        false => *items.get_mut(id)? = item,
    }
    Some(())
}
