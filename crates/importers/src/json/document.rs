//! The keys at the top of every JSON format, and which of them make which.

use std::io::BufRead;
use std::ops::Range;

use model::SCHEMA;
use model::profile::{Process, Profile};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::chrome::{self, Extras, Heading};
use super::events::Events;
use super::lenient::{Feed, Number, object, short_texts, streamed};
use super::memory::Holders;
use super::speedscope;
use crate::error::Error;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    schema: u32,
    #[serde(deserialize_with = "object")]
    process: Process,
    notices: Vec<String>,
    #[serde(deserialize_with = "streamed")]
    allocations: Option<Holders>,

    #[serde(deserialize_with = "streamed")]
    trace_events: Option<Events>,
    #[serde(deserialize_with = "object")]
    distributed_info: Distributed,
    base_time_nanoseconds: Option<Number>,
    stallscope: Option<Extras>,

    profiles: Option<Vec<speedscope::Track>>,
    #[serde(deserialize_with = "object")]
    shared: speedscope::Shared,
    active_profile_index: Option<Number>,

    // These only tell what else the file is.
    entries: Option<IgnoredAny>,
    processes: Option<IgnoredAny>,
    verdict: Option<IgnoredAny>,
    functions: Option<IgnoredAny>,
    meta: Option<IgnoredAny>,
    nodes: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Distributed {
    rank: Option<Number>,
}

/// A folded stack can begin with a brace or a bracket too.
pub fn is_start(start: &[u8]) -> bool {
    let mut marks = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        [marks.next(), marks.next(), marks.next()],
        [Some(b'{'), Some(b'"'), _]
            | [Some(b'['), Some(b'{'), _]
            | [Some(b'{' | b'['), None, _]
            | [Some(b'{'), Some(b'}'), None]
            | [Some(b'['), Some(b']'), None]
    )
}

/// Whether JSON that starts so is surely a profile.
pub fn is_profile(start: &[u8]) -> bool {
    let keys = ["\"traceEvents\"", "\"schemaVersion\"", "\"ph\"", "speedscope.app", "\"profiles\"", "\"live_bytes\""];
    let start = String::from_utf8_lossy(start);
    keys.iter().any(|key| start.contains(key))
}

/// What has no times is read whole, whatever the window.
pub fn read(mut input: impl BufRead, window: &Range<u64>) -> Result<Profile, Error> {
    if input.fill_buf()?.trim_ascii_start().starts_with(b"[") {
        return list_of_events(input, window);
    }
    let document: Document = serde_json::from_reader(short_texts(input))?;
    let schema = document.schema.max(document.stallscope.as_ref().map_or(0, |extras| extras.schema));
    if schema > SCHEMA {
        Err(Error::Newer(schema))
    } else if let Some(events) = document.trace_events {
        let rank = document.distributed_info.rank.and_then(|rank| (rank.0 as i64).try_into().ok());
        let heading = Heading {
            rank,
            base_time_ns: document.base_time_nanoseconds.unwrap_or_default().0 as u64,
            ours: document.stallscope,
        };
        chrome::profile(events, heading, window)
    } else if let Some(holders) = document.allocations {
        Ok(Profile::of_device_memory(document.process, holders.0, document.notices))
    } else if let Some(tracks) = document.profiles {
        speedscope::profile(
            tracks,
            &document.shared,
            document.active_profile_index.unwrap_or_default().0 as usize,
            window,
        )
    } else {
        Err(Error::Foreign(what_else(&document)))
    }
}

/// The format lets a tool leave the list open, so that a trace outlasts a crash.
fn list_of_events(input: impl BufRead, window: &Range<u64>) -> Result<Profile, Error> {
    let (mut events, mut parser) = (Events::default(), serde_json::Deserializer::from_reader(short_texts(input)));
    let is_open = match parser.deserialize_seq(Feed(&mut events)).and_then(|()| parser.end()) {
        Err(error) if error.is_eof() && events.count > 0 => true,
        outcome => outcome.map(|()| false)?,
    };
    let mut profile = chrome::profile(events, Heading::default(), window)?;
    if is_open {
        profile.quality.notice("the trace has no end, so it may be cut short; it is read up to its last event".into());
    }
    Ok(profile)
}

fn what_else(document: &Document) -> &'static str {
    let known = [
        (document.entries, "a dump of PyTorch's Flight Recorder; read it with `stallscope why FILE`"),
        (document.verdict, "the output of `why --json`, which no command reads; `why --save` writes a snapshot"),
        (document.functions, "the output of `report --json`; give `report` the profile that it was made from"),
        (document.meta, "a Firefox profile; open it at profiler.firefox.com, or give the recording that it came from"),
        (document.processes, "the output of `dump --json`, which no command reads; `dump --save` writes a snapshot"),
        (document.nodes, "a V8 CPU profile; open it in speedscope, whose export `report` reads"),
    ];
    let unknown = "JSON, but neither a GPU trace, a Chrome trace, a speedscope file nor the output of `gpu memory`";
    known.into_iter().find_map(|(key, what)| key.and(Some(what))).unwrap_or(unknown)
}
