//! What a file is, told by its first bytes, and which command reads it.

use std::io::Read;

use capture::gpu::is_failure_snapshot;
use capture::sampler::perf_data;
use flate2::bufread::GzDecoder;
use importers::{json, perf_script, pprof};
use model::{recording, snapshot_file};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Empty,
    Recording,
    PerfData,
    GpuFailure,
    Pprof,
    Snapshot,
    Core,
    Program,
    Pickle,
    Gzip,
    /// Gzip that gives too little to tell more.
    BrokenGzip,
    JsonProfile,
    Json,
    PerfScript,
    Folded,
    Text,
    /// What it is, and what to do about it.
    Other(&'static str),
}

const OTHERS: [(&[u8], &str); 13] = [
    (b"\x28\xb5\x2f\xfd", "compressed; unpack it with unzstd"),
    (b"\x04\x22\x4d\x18", "compressed; unpack it with unlz4"),
    (b"\xfd7zXZ", "compressed; unpack it with unxz"),
    (b"BZh91AY&SY", "compressed; unpack it with bunzip2"),
    (b"PK\x03\x04", "a zip archive; unpack it with unzip, and name the files in it"),
    (b"\x89PNG", "a PNG picture; give the file that it was made from"),
    (b"\xff\xd8\xff", "a JPEG picture; give the file that it was made from"),
    (b"%PDF", "a PDF document; give the file that it was made from"),
    (b"SQLite format 3", "an SQLite database, which no command reads"),
    (b"NVIDIA Tegra Profiler Report", "a report of Nsight Systems; open it with `nsys-ui`"),
    (b"FLR\0", "a Java Flight Recorder file; `jfrconv` turns it into folded stacks, which `report` reads"),
    (b"memray\0", "a capture of memray's; open it with `memray flamegraph`"),
    (b"2ELIFREP", "perf.data from a big-endian machine; run `perf script` there, and give `report` its text"),
];

const MARKUPS: [(&str, &str); 4] = [
    ("<!doctype html", "a web page; open it in a browser, or give the file that it was made from"),
    ("<html", "a web page; open it in a browser, or give the file that it was made from"),
    ("<?xml", "XML or an SVG picture; give the file that it was made from"),
    ("<svg", "an SVG picture; open it in a browser, or give the file that it was made from"),
];

impl FileKind {
    /// Nothing for what may be text.
    pub fn of_bytes(start: &[u8]) -> Option<Self> {
        if let Some((_, what)) = OTHERS.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Some(Self::Other(what));
        }
        Some(match start {
            [] => Self::Empty,
            [0x1f, 0x8b, ..] => Self::of_gzip(start),
            _ if start.starts_with(snapshot_file::START) => Self::Snapshot,
            _ if start.starts_with(recording::MAGIC) || recording::MAGIC.starts_with(start) => Self::Recording,
            _ if start.starts_with(perf_data::MAGIC) => Self::PerfData,
            _ if is_failure_snapshot(start) => Self::GpuFailure,
            // `e_type` is `ET_CORE`, in either byte order. Nobody means a program that is cut off before that.
            [0x7f, b'E', b'L', b'F', ..] if matches!(start.get(16..18), None | Some([4, 0] | [0, 4])) => Self::Core,
            [0x7f, b'E', b'L', b'F', ..] => Self::Program,
            [0x80, 2..=5, ..] => Self::Pickle,
            // A marshalled dictionary whose first key is a tuple of three.
            [0xfb | b'{', 0xa9 | b')', 3, ..] => {
                Self::Other("the output of Python's cProfile, which holds no stacks; read it with `python -m pstats`")
            }
            _ if start.get(257..262) == Some(b"ustar") => {
                Self::Other("a tar archive; unpack it with tar, and name the files in it")
            }
            _ if pprof::is_start(start) => Self::Pprof,
            _ => return None,
        })
    }

    fn of_gzip(start: &[u8]) -> Self {
        let mut inside = Vec::new();
        let outcome = GzDecoder::new(start).take(snapshot_file::START.len() as u64).read_to_end(&mut inside);
        match outcome {
            _ if inside == snapshot_file::START => Self::Snapshot,
            Ok(_) => Self::Gzip,
            Err(_) => Self::BrokenGzip,
        }
    }

    /// For UTF-8 with no byte-order mark.
    pub fn of_text(start: &[u8]) -> Self {
        let start = start.trim_ascii_start();
        let opens_with = |tag: &str| start.get(..tag.len()).is_some_and(|it| it.eq_ignore_ascii_case(tag.as_bytes()));
        if let Some((_, what)) = MARKUPS.iter().find(|(tag, _)| opens_with(tag)) {
            return Self::Other(what);
        }
        let text = String::from_utf8_lossy(start);
        let first = text.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#')).unwrap_or_default();
        match start {
            _ if start.contains(&0) => Self::Other("binary, and of no format that stallscope reads"),
            _ if start.starts_with(snapshot_file::START) => Self::Snapshot,
            _ if json::is_start(start) && json::is_profile(start) => Self::JsonProfile,
            _ if json::is_start(start) => Self::Json,
            _ if text.lines().take(40).any(|line| line.starts_with("# Overhead") || line.starts_with("# Children")) => {
                Self::Other("the text of `perf report`; give `report` perf.data itself, or the text of `perf script`")
            }
            _ if perf_script::is_start(start) => Self::PerfScript,
            _ if first.contains(';') && first.trim_end().ends_with(|last: char| last.is_ascii_digit()) => Self::Folded,
            _ => Self::Text,
        }
    }

    /// For a command that does not read it.
    pub fn refusal(self) -> anyhow::Error {
        let for_report = |what| anyhow::anyhow!("it is {what}; read it with `stallscope report FILE`");
        let what = match self {
            Self::Recording => return for_report("a recording"),
            Self::PerfData => return for_report("perf.data"),
            Self::Pprof => return for_report("a pprof profile"),
            Self::JsonProfile => return for_report("a trace or a profile, as JSON"),
            Self::PerfScript => return for_report("the text of `perf script`"),
            Self::Folded => return for_report("folded stacks"),
            Self::Empty => "empty",
            Self::GpuFailure => "a failed allocation's snapshot; read it with `stallscope gpu memory FILE`",
            Self::Snapshot => "a snapshot; read it with `stallscope why FILE` or `stallscope dump FILE`",
            Self::Core => "a core file; read it with `stallscope dump FILE` or `stallscope why FILE`",
            Self::Program => {
                "a program or a library; name a running process of it, or start it with `stallscope record -- FILE`"
            }
            Self::Pickle => {
                "a pickle; `stallscope why FILE` reads those of PyTorch's Flight Recorder, and \
                 `gpu memory -o FILE.json` writes device memory for `report`"
            }
            Self::Gzip => "gzipped several times over; unpack it with gunzip",
            Self::BrokenGzip => "gzipped, and cut short or damaged; copy it again",
            Self::Json => "JSON of another kind",
            Self::Text => "text of another kind",
            Self::Other(what) => what,
        };
        anyhow::anyhow!("it is {what}")
    }
}
