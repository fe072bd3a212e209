//! Reads the files of `perf record` (tools/perf/Documentation/perf.data-file-format.txt in the kernel's source).

use std::cell::LazyCell;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use model::profile::{Measure, Profile};
use model::recording::{self, Start, Writer};
use rustc_hash::FxHashMap;
use sys::files::Mapped;

use super::event::{Change, Event};
use super::frames::Limits;
use super::kernel::KernelNames;
use super::on_disk::{OnDisk, own_vdso};
use super::recorder::{Recorder, Surroundings};
use super::records::{Fields, Format, SAMPLE, field};
use crate::space::Modules;

pub const MAGIC: &[u8; 8] = b"PERFILE2";

/// The length of the header of a file that was written to a pipe.
const PIPE_HEADER: u64 = 16;
/// The records that perf itself writes.
const ATTRIBUTES: u32 = 64;
const TRACING_DATA: u32 = 66;
const AUX_TRACE: u32 = 71;
const FEATURE: u32 = 80;
const COMPRESSED: [u32; 2] = [81, 83];
/// The sections after the data.
const BUILD_IDS: u64 = 2;
const HOST: u64 = 3;
const RELEASE: u64 = 4;
const ARCHITECTURE: u64 = 6;

const KERNEL: &str = "[kernel.kallsyms]";
const SAMPLES_PER_CHUNK: usize = 1 << 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its perf.data header is cut short or damaged")]
    Header,
    #[error("this perf.data is compressed; unpack it with `perf inject -i FILE -o UNPACKED`")]
    Compressed,
    #[error("this perf.data is from an {0} machine; make folded stacks of it there")]
    Architecture(String),
    #[error("this perf.data has no event that takes samples with thread ids")]
    NoSamples,
    #[error("this perf.data was cut short or written over while it was being read; try again once it is whole")]
    Changed,
}

/// One `perf_event_attr`, with the ids of the events that were opened from it.
struct Attributes {
    kind: u32,
    config: u64,
    /// Samples a second if `is_frequency`, or else the count between samples.
    rate: u64,
    is_frequency: bool,
    format: Format,
    ids: Vec<u64>,
}

#[derive(Default)]
struct Contents<'a> {
    attributes: Vec<Attributes>,
    features: FxHashMap<u64, &'a [u8]>,
    /// The kernel's records: kind, `misc` bits and body.
    records: Vec<(u32, u16, &'a [u8])>,
    is_cut: bool,
}

pub fn read_mapped(file: &Mapped, window: Range<u64>) -> Result<Profile, Error> {
    let profile = read(file, window);
    if file.has_changed() { Err(Error::Changed) } else { profile }
}

pub fn read(file: &[u8], window: Range<u64>) -> Result<Profile, Error> {
    let mut contents = Contents::default();
    let data = contents.read_header(file).ok_or(Error::Header)?;
    contents.read_records(data)?;
    if let Some(architecture) = contents.text(ARCHITECTURE).filter(|name| name != std::env::consts::ARCH) {
        return Err(Error::Architecture(architecture));
    }
    let chosen = contents.attributes.iter().find(|event| event.takes_samples()).ok_or(Error::NoSamples)?;
    let by_id: FxHashMap<u64, &Attributes> =
        contents.attributes.iter().flat_map(|event| event.ids.iter().map(move |&id| (id, event))).collect();
    // Every event has its id at the same place.
    let event_of = |kind, body| Some(*by_id.get(&chosen.format.stamp(kind, body)?.id)?);
    let mut has_other_events = false;
    let mut records = Vec::new();
    for &(kind, misc, body) in &contents.records {
        let event = event_of(kind, body).unwrap_or(chosen);
        // On a processor with two kinds of core, the upper half of `config` tells which one an event is for.
        if kind == SAMPLE && (event.kind, event.config as u32) != (chosen.kind, chosen.config as u32) {
            has_other_events = true;
        } else {
            records.extend(event.format.stamp(kind, body).map(|stamp| (stamp, &event.format, kind, misc, body)));
        }
    }
    if chosen.format.sample_id_all {
        records.sort_by_key(|record| record.0.time_ns);
    }
    let start_ns = records.iter().filter(|record| record.2 == SAMPLE).map(|record| record.0.time_ns).min().unwrap_or(0);
    let events =
        || records.iter().filter_map(|&(stamp, format, kind, misc, body)| format.parse(stamp, kind, misc, body));

    let modules = Arc::<Modules>::default();
    let is_this_kernel =
        contents.text(RELEASE).is_none_or(|release| Some(release) == sys::host::setting("kernel/osrelease"));
    let _vdso = is_this_kernel.then(|| own_vdso(&modules));
    let anchor = events().take(1000).find_map(kernel_anchor).filter(|_| is_this_kernel);
    let build_ids = Arc::new(contents.features.get(&BUILD_IDS).map(|section| build_ids(section)).unwrap_or_default());
    let host = contents.text(HOST).unwrap_or_default();
    let is_this_host = host.is_empty() || host == sys::host::name();
    let surroundings = Surroundings {
        limits: Limits { short_copy: "the stack is deeper than perf's copy of it", no_python: None },
        host,
        modules,
        origin: Box::new(move |pid| {
            Arc::new(OnDisk { build_ids: build_ids.clone(), pid: is_this_host.then_some(pid) })
        }),
        kernel: LazyCell::new(Box::new(move || {
            // The kernel is at another address after each boot.
            let names = anchor.map(|(name, address)| (KernelNames::read(), name, address));
            names
                .filter(|(names, name, at)| names.address_of(name) == Some(*at))
                .map(|found| found.0)
                .unwrap_or_default()
        })),
    };

    const IN_MEMORY: &str = "a recording in memory is always written and read";
    let mut bytes = Vec::new();
    let writer = Writer::new(&mut bytes, &Start { measure: chosen.measure(), started_at_ms: 0 }).expect(IN_MEMORY);
    let mut recorder = Recorder::new(writer, start_ns, surroundings);
    for (is_so, notice) in [
        (contents.is_cut, "this perf.data is cut short or damaged; it is read up to there"),
        (has_other_events, "this perf.data holds several events; only the first is shown"),
        (
            chosen.format.sample_type & field::CALLCHAIN == 0,
            "this perf.data has no stacks; record it with --call-graph dwarf",
        ),
        (
            chosen.format.sample_type & (field::CALLCHAIN | field::STACK_USER) == field::CALLCHAIN,
            "these stacks follow frame pointers, so the caller of any function without one is missing",
        ),
    ] {
        is_so.then(|| recorder.notice(notice.into()));
    }
    for (index, event) in events().enumerate() {
        recorder.tally.elapsed_us = recorder.tally.elapsed_us.max(event.time_ns.saturating_sub(start_ns) / 1000);
        // The kernel's own mappings come under the pid -1.
        if event.pid != u32::MAX {
            recorder.apply(event);
        }
        if index % SAMPLES_PER_CHUNK == 0 {
            recorder.flush().expect(IN_MEMORY);
        }
    }
    recorder.finish().expect(IN_MEMORY);
    drop(recorder);
    Ok(recording::read(&bytes[..], window).expect(IN_MEMORY))
}

/// The symbol by which perf noted where the kernel was, and its address.
fn kernel_anchor(event: Event) -> Option<(String, u64)> {
    let Change::Mapped(mapping) = event.change else { return None };
    Some((mapping.path.to_str()?.strip_prefix(KERNEL)?.into(), mapping.offset))
}

fn build_ids(section: &[u8]) -> FxHashMap<PathBuf, Vec<u8>> {
    const HAS_SIZE: u16 = 1 << 15;
    let mut rest = Fields(section);
    let entries = std::iter::from_fn(|| {
        let (_, misc, body) = record(&mut rest)?;
        let mut fields = Fields(body);
        let (_pid, id) = (fields.u32()?, fields.bytes(24)?);
        let length = if misc & HAS_SIZE != 0 { id[20].min(20) } else { 20 };
        Some((OsStr::from_bytes(fields.text()).into(), id[..length.into()].to_vec()))
    });
    entries.collect()
}

fn record<'a>(rest: &mut Fields<'a>) -> Option<(u32, u16, &'a [u8])> {
    let (kind, misc_and_size) = (rest.u32()?, rest.u32()?);
    Some((kind, misc_and_size as u16, rest.bytes(u64::from(misc_and_size >> 16).checked_sub(8)?)?))
}

/// Reads an offset and a length, and returns that part of the file.
fn section<'a>(fields: &mut Fields, file: &'a [u8]) -> Option<&'a [u8]> {
    let (offset, length) = (fields.u64()?, fields.u64()?);
    Fields(file.get(offset as usize..)?).bytes(length)
}

impl<'a> Contents<'a> {
    /// Returns the records.
    fn read_header(&mut self, file: &'a [u8]) -> Option<&'a [u8]> {
        let mut header = Fields(file.strip_prefix(MAGIC)?);
        if header.u64()? == PIPE_HEADER {
            return Some(header.0);
        }
        let size = header.u64().filter(|&size| size > 16)? as usize;
        let mut ids_left = file.len();
        for entry in section(&mut header, file)?.chunks_exact(size) {
            let (attributes, ids) = entry.split_at(size - 16);
            let ids = section(&mut Fields(ids), file)?;
            ids_left = ids_left.checked_sub(ids.len())?;
            self.attributes.push(Attributes::parse(attributes, ids)?);
        }
        let (rest, length) = (file.get(header.u64()? as usize..)?, header.u64()? as usize);
        // The length stays zero if perf is killed.
        let Some((data, after)) = rest.split_at_checked(length).filter(|_| length > 0) else {
            self.is_cut = true;
            return Some(rest);
        };
        header.bytes(16)?;
        let (present, mut table) = (header.u64()?, Fields(after));
        for feature in (0..64).filter(|feature| present >> feature & 1 == 1) {
            self.features.extend(section(&mut table, file).map(|section| (feature, section)));
        }
        Some(data)
    }

    fn read_records(&mut self, data: &'a [u8]) -> Result<(), Error> {
        let mut rest = Fields(data);
        while !rest.0.is_empty() {
            let Some((kind, misc, body)) = record(&mut rest) else {
                self.is_cut = true;
                break;
            };
            let mut fields = Fields(body);
            match kind {
                ..ATTRIBUTES => self.records.push((kind, misc, body)),
                ATTRIBUTES => {
                    let size = fields.u32().and_then(|_| fields.u32()).ok_or(Error::Header)?;
                    let (attributes, ids) = body.split_at_checked(size as usize).ok_or(Error::Header)?;
                    self.attributes.push(Attributes::parse(attributes, ids).ok_or(Error::Header)?);
                }
                FEATURE => self.features.extend(fields.u64().map(|feature| (feature, fields.0))),
                // These two are followed by data of their own.
                TRACING_DATA => _ = fields.u32().and_then(|length| rest.bytes(length.into())),
                AUX_TRACE => _ = fields.u64().and_then(|length| rest.bytes(length)),
                _ if COMPRESSED.contains(&kind) => return Err(Error::Compressed),
                _ => {}
            }
        }
        Ok(())
    }

    fn text(&self, feature: u64) -> Option<String> {
        Some(String::from_utf8_lossy(Fields(self.features.get(&feature)?.get(4..)?).text()).into_owned())
    }
}

impl Attributes {
    const HARDWARE: u32 = 0;
    const SOFTWARE: u32 = 1;
    const DUMMY: u64 = 9;

    fn parse(bytes: &[u8], ids: &[u8]) -> Option<Self> {
        let words = bytes.as_chunks::<8>().0;
        let word = |index: usize| words.get(index).copied().map(u64::from_ne_bytes);
        let flags = word(5)?;
        let format = Format {
            sample_type: word(3)?,
            read_format: word(4)?,
            sample_id_all: flags >> 18 & 1 == 1,
            branches_have_index: word(9).unwrap_or(0) >> 17 & 1 == 1,
            register_mask: word(10).unwrap_or(0),
        };
        let ids = ids.as_chunks().0.iter().map(|id| u64::from_ne_bytes(*id)).collect();
        Some(Self {
            kind: word(0)? as u32,
            config: word(1)?,
            rate: word(2)?,
            is_frequency: flags >> 10 & 1 == 1,
            format,
            ids,
        })
    }

    fn takes_samples(&self) -> bool {
        self.rate > 0
            && self.format.sample_type & field::TID != 0
            && (self.kind, self.config) != (Self::SOFTWARE, Self::DUMMY)
    }

    /// Samples of a clock stand for time, and so do those of cycles at a steady frequency.
    fn measure(&self) -> Measure {
        match (self.kind, self.config as u32, self.is_frequency) {
            (Self::SOFTWARE, 0 | 1, false) => Measure::samples("CPU time", Some(self.rate)),
            (Self::SOFTWARE, 0 | 1, true) | (Self::HARDWARE, 0, true) => {
                Measure::samples("CPU time", Some(1_000_000_000 / self.rate))
            }
            _ => Measure::samples("samples", None),
        }
    }
}
