//! perf's records, from a ring or a file, as perf_event_open(2) lays them out.

use model::Name;
use sys::proc::Mapping;
use unwind::Registers;

use super::event::{Change, Event, Seen, StackCopy, State};

mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const FORK: u32 = 7;
    pub const READ: u32 = 8;
    pub const MMAP2: u32 = 10;
    pub const SWITCH: u32 = 14;
}
pub const SAMPLE: u32 = 9;

/// The bits of `sample_type`.
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// One bit of `misc` means, by the record's kind: a mapping of data, a name from `exec`, leaving the processor.
const MISC_FIRST: u16 = 1 << 13;
/// The next means: a build id in place of the inode, being preempted.
const MISC_SECOND: u16 = 1 << 14;
const REGS_ABI_64: u64 = 2;
/// In a call chain, these and above say whose addresses follow.
const FIRST_CONTEXT: u64 = -4095i64 as u64;

/// The attributes of an event that decide what its records hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Format {
    pub sample_type: u64,
    pub read_format: u64,
    pub register_mask: u64,
    pub branches_have_index: bool,
    /// Whether every record ends with ids and a time.
    pub sample_id_all: bool,
}

/// When and by whom a record was written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    /// The event's id, which its heirs share.
    pub id: u64,
}

pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(8)?.try_into().ok()?))
    }

    fn words(&mut self, count: u64) -> Option<impl Iterator<Item = u64> + use<'a>> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)))
    }

    /// Up to a NUL.
    pub fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl Format {
    fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    pub fn stamp(&self, kind: u32, body: &[u8]) -> Option<Stamp> {
        use field::*;
        const TRAILER: [u64; 6] = [TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER];
        if kind == SAMPLE {
            return Some(self.head(&mut Fields(body))?.0);
        } else if !self.sample_id_all {
            return Some(Stamp::default());
        }
        let start = body.len().checked_sub(8 * TRAILER.iter().filter(|&&field| self.has(field)).count())?;
        Some(self.fixed_fields(&TRAILER, &mut Fields(&body[start..]))?.0)
    }

    /// A sample's stamp and program counter.
    fn head(&self, fields: &mut Fields) -> Option<(Stamp, Option<u64>)> {
        use field::*;
        self.fixed_fields(&[IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD], fields)
    }

    fn fixed_fields(&self, order: &[u64], fields: &mut Fields) -> Option<(Stamp, Option<u64>)> {
        let (mut stamp, mut pc) = (Stamp::default(), None);
        for &field in order.iter().filter(|&&field| self.has(field)) {
            match field {
                field::TID => (stamp.pid, stamp.tid) = (fields.u32()?, fields.u32()?),
                field::TIME => stamp.time_ns = fields.u64()?,
                field::ID | field::IDENTIFIER => stamp.id = fields.u64()?,
                field::IP => pc = Some(fields.u64()?),
                _ => _ = fields.u64()?,
            }
        }
        Some((stamp, pc))
    }

    /// Nothing for a record that is malformed or of no use here.
    pub fn parse(&self, stamp: Stamp, kind: u32, misc: u16, body: &[u8]) -> Option<Event> {
        let fields = &mut Fields(body);
        let (pid, tid, change) = match kind {
            SAMPLE => (stamp.pid, stamp.tid, Change::Sampled(Box::new(self.sample(fields)?))),
            kind::MMAP | kind::MMAP2 => (fields.u32()?, fields.u32()?, Change::Mapped(mapping(kind, misc, fields)?)),
            kind::COMM => {
                let change = if misc & MISC_FIRST == 0 { Change::Renamed } else { Change::Executed };
                (fields.u32()?, fields.u32()?, change(Name::from(String::from_utf8_lossy(fields.text()))))
            }
            // perf makes these up for the threads that were there before it.
            kind::FORK if misc & MISC_FIRST != 0 => return None,
            kind::FORK | kind::EXIT => {
                let [pid, parent_pid, tid, parent_tid] = [fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?];
                let started = Change::Started { pid: parent_pid, tid: parent_tid };
                (pid, tid, if kind == kind::FORK { started } else { Change::Exited })
            }
            kind::SWITCH => {
                let state = match (misc & MISC_FIRST != 0, misc & MISC_SECOND != 0) {
                    (false, _) => State::Running,
                    (true, true) => State::Queued,
                    (true, false) => State::Blocked,
                };
                (stamp.pid, stamp.tid, Change::Switched(state))
            }
            kind::READ => (fields.u32()?, fields.u32()?, Change::Counted(fields.u64()?)),
            kind::LOST => (0, 0, Change::Lost(fields.words(2)?.last()?)),
            _ => return None,
        };
        Some(Event { time_ns: stamp.time_ns, pid, tid, change })
    }

    fn sample(&self, fields: &mut Fields) -> Option<Seen> {
        let mut chain: Vec<u64> = self.head(fields)?.1.into_iter().collect();
        if self.has(field::READ) {
            // Total times, then a value with its id and its count of losses, for one event or each of a group.
            let has = |bit: u32| self.read_format >> bit & 1;
            let members = if has(3) == 1 { fields.u64()? } else { 1 };
            _ = fields.words(members.checked_mul(1 + has(2) + has(4))?.checked_add(has(0) + has(1))?)?;
        }
        if self.has(field::CALLCHAIN)
            && let count @ 1.. = fields.u64()?
        {
            chain = fields.words(count)?.filter(|&address| address < FIRST_CONTEXT).collect();
        }
        if self.has(field::RAW) {
            let length = fields.u32()?;
            fields.bytes(length.into())?;
        }
        if self.has(field::BRANCH_STACK) {
            let branches = fields.u64()?;
            _ = fields.words(branches.checked_mul(3)?.checked_add(self.branches_have_index.into())?)?;
        }
        let user = chain.split_off(chain.iter().take_while(|&&address| (address as i64) < 0).count());
        let mut seen = Seen { weight: 1, kernel: chain, user, ..Seen::default() };
        if self.has(field::REGS_USER)
            && let abi @ 1.. = fields.u64()?
        {
            let registers =
                Registers::from_perf(self.register_mask, fields.words(self.register_mask.count_ones().into())?);
            seen.registers = (abi == REGS_ABI_64).then_some(registers);
            seen.user.extend(registers.pc().filter(|_| abi != REGS_ABI_64));
        }
        if self.has(field::STACK_USER)
            && let room @ 1.. = fields.u64()?
            && let Some(sp) = seen.registers.and_then(|registers| registers.sp())
        {
            let bytes = fields.bytes(room)?;
            seen.stack = StackCopy::of(sp, Fields(bytes).bytes(fields.u64()?)?.to_vec());
        }
        Some(seen)
    }
}

fn mapping(kind: u32, misc: u16, fields: &mut Fields) -> Option<Mapping> {
    let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let (end, executable) = (start.checked_add(length)?, misc & MISC_FIRST == 0);
    let mut mapping = Mapping { start, end, offset, executable, readable: true, ..Mapping::default() };
    if kind == kind::MMAP2 {
        let identity = (libc::makedev(fields.u32()?, fields.u32()?), fields.u64()?);
        if misc & MISC_SECOND == 0 {
            (mapping.device, mapping.inode) = identity;
        }
        // The inode's generation, the protection and the flags.
        fields.bytes(16)?;
    }
    mapping.set_path(fields.text());
    Some(mapping)
}
