//! Reading the Flight Recorder from outside, without its lock. Nothing that fails a check is believed.

use std::borrow::Cow;

use model::{Memory, MemoryCopy, Stack};
use python::Surveyor;

use super::evidence::{Entry, Ring, Tensor};
use super::layout::{self, Layout, entry, recorder};
use super::ring::{self, Head, MOST_DIMENSIONS, MOST_FRAMES, MOST_TENSORS};
use crate::runtime::Target;

const HOST_LIBRARY: &str = "libtorch_cpu.so";
/// Each library, with its symbol for the pointer to a recorder.
const INSTANCES: [(&str, &str); 5] = [
    (HOST_LIBRARY, "_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance"),
    ("libtorch_cuda.so", DEVICE_INSTANCE),
    ("libtorch_cuda.so", OLDER_DEVICE_INSTANCE),
    ("libtorch_hip.so", DEVICE_INSTANCE),
    ("libtorch_hip.so", OLDER_DEVICE_INSTANCE),
];
const DEVICE_INSTANCE: &str = "_ZZN4c10d14FlightRecorderIN3c104cuda9CUDAEventEE3getEvE8instance";
/// `CUDAEvent` was in another namespace.
const OLDER_DEVICE_INSTANCE: &str = "_ZZN4c10d14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance";
const REGISTRY: &str = "_ZZN4c10d17getFlightRecorderERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEE8registry";
const MOST_BACKENDS: usize = 16;
/// Of a larger ring, the newest are read.
const MOST_ENTRIES: u64 = 16_384;
const LONGEST_NAME: u64 = 1024;
const TRIES: usize = 3;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("the Flight Recorder of PyTorch {0} has an unknown layout ({known} are known)", known = layout::RELEASES)]
    UnknownLayout(String),
    #[error("PyTorch's libraries are stripped of the symbol that leads to its Flight Recorder")]
    Stripped,
    #[error("PyTorch's Flight Recorder is off (TORCH_FR_BUFFER_SIZE=2000 turns it on)")]
    Off,
    #[error("PyTorch's Flight Recorder is damaged, or not laid out as in its release")]
    Damaged,
}

pub fn read(target: &Target, python: &Surveyor, stacks: &mut Vec<Stack>) -> Result<Vec<Ring>, Problem> {
    let heap = &python.heap;
    let version = python.module("torch.version").and_then(|it| heap.string(heap.attribute(it, "__version__")?));
    let version = version.unwrap_or_else(|| "of this build".into());
    let layout = Layout::of(&version).ok_or_else(|| Problem::UnknownLayout(version.to_string()))?;
    let mut stack = |frames: Vec<(u64, i32)>| {
        let frames: Option<Stack> = frames.into_iter().map(|(code, offset)| heap.frame_at(code, offset)).collect();
        let frames = frames.filter(|frames| !frames.is_empty())?;
        Some(stacks.iter().position(|known| *known == frames).unwrap_or_else(|| {
            stacks.push(frames);
            stacks.len() - 1
        }))
    };
    let reader = Reader { memory: target.memory, layout };
    let rings = addresses(target, layout)?.into_iter().map(|address| reader.ring(address, &mut stack));
    let mut rings = rings.collect::<Result<Vec<_>, _>>()?;
    rings.retain(|ring| ring.count > 0);
    Ok(rings)
}

/// A recorder is made when a back end first asks for it.
fn addresses(target: &Target, layout: Layout) -> Result<Vec<u64>, Problem> {
    let memory = target.memory;
    let pointers: Vec<_> = INSTANCES.iter().filter_map(|(library, name)| (target.symbol)(library, name)).collect();
    if pointers.is_empty() {
        return Err(Problem::Stripped);
    }
    // A node of an `unordered_map` is the next node, the name, and the pointer to the recorder.
    let registry = layout.has_registry.then(|| (target.symbol)(HOST_LIBRARY, REGISTRY)).flatten();
    let next = |node: &u64| memory.u64(*node).filter(|&next| next != 0);
    let nodes = std::iter::successors(registry.and_then(|map| next(&map.wrapping_add(16))), next).take(MOST_BACKENDS);
    let pointers = pointers.into_iter().chain(nodes.map(|node| node.wrapping_add(40)));
    let mut addresses: Vec<_> = pointers.filter_map(|pointer| next(&pointer)).collect();
    addresses.sort_unstable();
    addresses.dedup();
    Ok(addresses)
}

struct Reader<'a> {
    memory: &'a dyn Memory,
    layout: Layout,
}

fn word(bytes: &[u8], offset: usize) -> u64 {
    MemoryCopy { start: 0, bytes }.u64(offset as u64).unwrap_or(0)
}

fn flag(bytes: &[u8], offset: usize) -> Option<bool> {
    bytes.get(offset).filter(|&&byte| byte <= 1).map(|&byte| byte == 1)
}

type StackOf<'a> = dyn FnMut(Vec<(u64, i32)>) -> Option<usize> + 'a;

impl Reader<'_> {
    fn ring(&self, address: u64, stack: &mut StackOf) -> Result<Ring, Problem> {
        let header = || self.memory.bytes(address, recorder::END).ok_or(Problem::Damaged);
        let (mut before, mut is_moving) = (header()?, false);
        for _ in 0..TRIES {
            if !flag(&before, recorder::ENABLED).ok_or(Problem::Damaged)? {
                return Err(Problem::Off);
            }
            let ring = self.entries(&before, stack);
            let after = header()?;
            is_moving = word(&before, recorder::ID) != word(&after, recorder::ID);
            match ring {
                Some(ring) if !is_moving => return Ok(Ring { address, ..ring }),
                // An entry is written before the count is raised.
                _ => std::thread::yield_now(),
            }
            before = after;
        }
        let torn = Ring { address, count: word(&before, recorder::ID), is_torn: true, ..Ring::default() };
        is_moving.then_some(torn).ok_or(Problem::Damaged)
    }

    fn entries(&self, header: &[u8], stack: &mut StackOf) -> Option<Ring> {
        let size = self.layout.entry_size() as u64;
        let [start, end, room, next, count] =
            [recorder::ENTRIES, recorder::ENTRIES + 8, recorder::MAX_ENTRIES, recorder::NEXT, recorder::ID]
                .map(|offset| word(header, offset));
        let length = end.checked_sub(start).filter(|bytes| bytes.is_multiple_of(size))? / size;
        let is_filling = length < room && next == self.layout.next_while_filling(length);
        (is_filling || (length == room && next <= length)).then_some(())?;

        // After a reset the count starts again, and what is older is not shown any more.
        let wanted = count.min(length).min(MOST_ENTRIES);
        let wrapped = wanted.saturating_sub(next);
        let read =
            |first: u64, count: u64| self.memory.bytes(start.wrapping_add(first * size), (count * size) as usize);
        let bytes = [read(length - wrapped, wrapped)?, read(next - (wanted - wrapped), wanted - wrapped)?].concat();
        let raw: Vec<_> = bytes.chunks_exact(size as usize).collect();
        let epoch = &header[recorder::RESET_EPOCH..][..self.layout.epoch];
        let head = |(id, bytes): (u64, &&[u8])| {
            (word(bytes, 0) == id && bytes[8..].starts_with(epoch)).then_some(())?;
            self.head(id, &bytes[self.layout.epoch..])
        };
        let heads: Vec<_> = (count - wanted..count).zip(&raw).map(head).collect::<Option<_>>()?;

        let mut is_sound = true;
        let ring = ring::summarise(&heads, |at, entry: &mut Entry, with_frames| {
            let bytes = &raw[at][self.layout.epoch..];
            entry.tensors = self.tensors(bytes).unwrap_or_else(|| {
                is_sound = false;
                Vec::new()
            });
            entry.stack = with_frames.then(|| stack(self.traceback(bytes)?)).flatten();
        });
        is_sound.then_some(ring)
    }

    fn head(&self, id: u64, bytes: &[u8]) -> Option<Head<'static>> {
        Some(Head {
            id,
            group_id: word(bytes, entry::PG_ID),
            group: self.string(&bytes[entry::PG_NAME..])?,
            label: self.string(&bytes[entry::PG_DESCRIPTION..])?,
            name: self.string(&bytes[entry::PROFILING_NAME..])?,
            collectives: word(bytes, entry::COLLECTIVE_SEQ_ID),
            transfers: word(bytes, entry::P2P_SEQ_ID),
            is_transfer: flag(bytes, entry::IS_P2P)?,
            created_ns: word(bytes, entry::TIME_CREATED),
            timeout_ms: word(bytes, entry::TIMEOUT_MS),
            is_retired: flag(bytes, entry::RETIRED)?,
            is_completed: flag(bytes, entry::HAS_COMPLETED)?,
        })
    }

    /// A `std::string` is a pointer, a length, and room for a short text or else the size of a long one's.
    fn string(&self, bytes: &[u8]) -> Option<Cow<'static, str>> {
        let length = Some(word(bytes, 8)).filter(|&length| length <= LONGEST_NAME)? as usize;
        let is_own_room = |text: &&[u8]| length < 16 && text[length] == 0 && !text[..length].contains(&0);
        let mut text = match bytes.get(16..32).filter(is_own_room) {
            // A long text's room may read as a short one's first letter.
            Some(text) if length > 1 => text[..=length].to_vec(),
            _ => self.memory.bytes(word(bytes, 0), length + 1)?,
        };
        (text.pop()? == 0).then_some(())?;
        Some(String::from_utf8(text).ok()?.into())
    }

    /// A `c10::SmallVector` is a pointer and a 32-bit length.
    fn numbers(&self, vector: &[u8], most: usize) -> Option<Vec<i64>> {
        let bytes = self.memory.bytes(word(vector, 0), 8 * (word(vector, 8) as u32 as usize).min(most))?;
        Some(bytes.as_chunks().0.iter().map(|number| i64::from_le_bytes(*number)).collect())
    }

    fn tensors(&self, bytes: &[u8]) -> Option<Vec<Tensor>> {
        let has_inputs = word(bytes, entry::INPUT_DIMS + 8) as u32 > 0;
        let (dimensions, types) = if has_inputs {
            (entry::INPUT_DIMS, entry::INPUT_DTYPES)
        } else {
            (entry::OUTPUT_DIMS, entry::OUTPUT_DTYPES)
        };
        let dimensions = self.numbers(&bytes[dimensions..], MOST_TENSORS)?;
        let types = self.memory.bytes(word(bytes, types), dimensions.len())?;
        let mut sizes = self.numbers(&bytes[entry::SIZES..], MOST_TENSORS * MOST_DIMENSIONS)?.into_iter();
        let tensor = |(count, code): (i64, u8)| {
            let count = usize::try_from(count).ok().filter(|&count| count <= MOST_DIMENSIONS.min(sizes.len()))?;
            let name = layout::SCALAR_TYPES.split(' ').nth(code.into()).map_or(format!("type {code}"), str::to_owned);
            Some((name.into(), sizes.by_ref().take(count).collect()))
        };
        dimensions.into_iter().zip(types).map(tensor).collect()
    }

    fn traceback(&self, bytes: &[u8]) -> Option<Vec<(u64, i32)>> {
        let vector = word(bytes, entry::TRACEBACK).checked_add(layout::TRACEBACK_FRAMES)?;
        let (start, end) = (self.memory.u64(vector)?, self.memory.u64(vector.wrapping_add(8))?);
        let frames = self.memory.bytes(start, end.checked_sub(start)?.min(16 * MOST_FRAMES as u64) as usize)?;
        Some(frames.chunks_exact(16).map(|frame| (word(frame, 0), word(frame, 8) as i32)).collect())
    }
}

#[cfg(test)]
mod tests;
