//! Appends to a recording, one chunk at a time, in bounded memory.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;

use super::format::{MAGIC, Progress, Start, VERSION, put_number, tag};
use crate::profile::{Gauge, Process, ProcessId, Quality, Sample, Stacks, Thread, ThreadId};

/// Past either limit the writer forgets its stacks and stores each anew when it next sees it.
const MOST_STACKS: usize = 3_000_000;
const MOST_LOCATIONS: usize = 250_000;

/// A chunk is closed at about this size, far below what a reader takes.
const FULL_CHUNK: usize = 1 << 20;

pub struct Writer<W> {
    out: W,
    /// Its ids hold until `flush` hands it back.
    pub stacks: Stacks,
    /// What has gone wrong since the last flush.
    pub quality: Quality,
    /// Records that are not yet in a chunk.
    records: Vec<u8>,
    samples: Vec<Sample>,
    packer: ZlibEncoder<Vec<u8>>,
    processes: u32,
    threads: u32,
    locations_written: usize,
    stacks_written: usize,
    bytes_written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, start: &Start) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&header)?;
        let mut writer = Self {
            out,
            stacks: Stacks::default(),
            quality: Quality::default(),
            records: Vec::new(),
            samples: Vec::new(),
            packer: ZlibEncoder::new(Vec::new(), Compression::new(3)),
            processes: 0,
            threads: 0,
            locations_written: 0,
            stacks_written: 0,
            bytes_written: header.len() as u64,
        };
        put_json(&mut writer.records, tag::START, start);
        writer.write_chunk()?;
        Ok(writer)
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    pub fn add_process(&mut self, process: &Process) -> ProcessId {
        let id = ProcessId(self.processes);
        self.processes += 1;
        self.update_process(id, process);
        id
    }

    /// Replaces what was said of the process, for its earlier samples too.
    pub fn update_process(&mut self, id: ProcessId, process: &Process) {
        put_json(&mut self.records, tag::PROCESS, &(id, process));
    }

    pub fn add_thread(&mut self, thread: &Thread) -> ThreadId {
        let id = ThreadId(self.threads);
        self.threads += 1;
        self.update_thread(id, thread);
        id
    }

    /// Replaces what was said of the thread, for its earlier samples too.
    pub fn update_thread(&mut self, id: ThreadId, thread: &Thread) {
        put_json(&mut self.records, tag::THREAD, &(id, thread));
    }

    pub fn add_gauge(&mut self, gauge: &Gauge) {
        put_json(&mut self.records, tag::GAUGE, gauge);
    }

    /// Times are stored to the millisecond.
    pub fn add(&mut self, sample: Sample) {
        self.samples.push(sample);
    }

    /// Writes out all that was added. If `stacks` is full it starts afresh, and the old one is returned.
    pub fn flush(&mut self, elapsed_us: u64) -> io::Result<Option<Stacks>> {
        self.write_pending(elapsed_us, false)?;
        Ok((self.stacks_written > MOST_STACKS || self.locations_written > MOST_LOCATIONS).then(|| self.forget_stacks()))
    }

    pub(super) fn forget_stacks(&mut self) -> Stacks {
        (self.stacks_written, self.locations_written) = (0, 0);
        put_record(&mut self.records, tag::FORGET_STACKS, &[]);
        std::mem::take(&mut self.stacks)
    }

    /// The last flush: it marks the recording as whole.
    pub fn finish(&mut self, elapsed_us: u64) -> io::Result<()> {
        self.write_pending(elapsed_us, true)
    }

    pub fn output(&mut self) -> &mut W {
        &mut self.out
    }

    pub fn into_inner(self) -> W {
        self.out
    }

    fn write_pending(&mut self, elapsed_us: u64, finished: bool) -> io::Result<()> {
        while let batch @ [_, ..] = first(&self.stacks.locations()[self.locations_written..], 256) {
            put_json(&mut self.records, tag::LOCATIONS, &batch);
            self.locations_written += batch.len();
            self.write_chunk_if_full()?;
        }
        while let batch @ [_, ..] = first(&self.stacks.calls()[self.stacks_written..], 1 << 16) {
            let mut body = Vec::new();
            for &(caller, location) in batch {
                self.stacks_written += 1;
                put_number(&mut body, self.stacks_written as u64 - u64::from(caller.0));
                put_number(&mut body, location.0.into());
            }
            put_record(&mut self.records, tag::STACKS, &body);
            self.write_chunk_if_full()?;
        }
        let mut samples = std::mem::take(&mut self.samples);
        for batch in samples.chunks_mut(1 << 16) {
            put_record(&mut self.records, tag::SAMPLES, &encode_samples(batch));
            self.write_chunk_if_full()?;
        }
        let quality = Some(std::mem::take(&mut self.quality)).filter(|quality| *quality != Quality::default());
        put_json(&mut self.records, tag::PROGRESS, &Progress { elapsed_ms: elapsed_us / 1000, quality, finished });
        self.write_chunk()
    }

    fn write_chunk_if_full(&mut self) -> io::Result<()> {
        if self.records.len() < FULL_CHUNK { Ok(()) } else { self.write_chunk() }
    }

    fn write_chunk(&mut self) -> io::Result<()> {
        self.packer.write_all(&self.records)?;
        self.records.clear();
        let packed = self.packer.reset(Vec::new())?;
        let chunk = [&(packed.len() as u32).to_le_bytes()[..], &packed].concat();
        self.out.write_all(&chunk)?;
        self.bytes_written += chunk.len() as u64;
        self.out.flush()
    }
}

fn first<T>(items: &[T], most: usize) -> &[T] {
    &items[..items.len().min(most)]
}

/// One column for each field, since like values side by side pack best.
fn encode_samples(samples: &mut [Sample]) -> Vec<u8> {
    samples.sort_by_key(|sample| (sample.thread, sample.time_us));
    let start_ms = samples.iter().map(|sample| sample.time_us / 1000).min().unwrap_or(0);
    let mut columns: [Vec<u8>; 4] = Default::default();
    let [threads, times, weights, stacks] = &mut columns;
    for run in samples.chunk_by(|a, b| a.thread == b.thread) {
        put_number(threads, run[0].thread.0.into());
        put_number(threads, run.len() as u64);
        let mut last_ms = start_ms;
        for sample in run {
            put_number(times, sample.time_us / 1000 - last_ms);
            last_ms = sample.time_us / 1000;
            put_number(weights, sample.weight);
            put_number(stacks, sample.stack.0.into());
        }
    }
    let mut body = Vec::new();
    put_number(&mut body, start_ms);
    for column in columns {
        put_number(&mut body, column.len() as u64);
        body.extend(column);
    }
    body
}

fn put_json(records: &mut Vec<u8>, tag: u8, value: &impl Serialize) {
    put_record(records, tag, &serde_json::to_vec(value).expect("plain data has a JSON form"));
}

fn put_record(records: &mut Vec<u8>, tag: u8, body: &[u8]) {
    records.push(tag);
    put_number(records, body.len() as u64);
    records.extend(body);
}
