//! Just enough of `.eh_frame` to step from a call site to its caller. gimli cannot be had here: the library is
//! compiled alone, with no dependencies.

use crate::inside::arch::{CALLS_PUSH, Caller, FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER, unsigned};
use crate::inside::objects::Object;
use crate::os;

/// A kind in the low byte, and then counts of words: how far below the frame's top the frame pointer is saved, or 0,
/// from bit 8; likewise the return address, from bit 24; and the top's offset from bit 40.
#[derive(Clone, Copy, PartialEq)]
pub struct Rule(pub u64);

impl Rule {
    pub const UNKNOWN: Self = Self(1);
    pub const OUTERMOST: Self = Self(2);

    /// # Safety
    /// All from `at.sp` up to `high` can be read.
    #[inline(always)]
    pub unsafe fn caller(self, at: Caller, high: u64) -> Option<Caller> {
        let bytes = |shift: u32| 8 * u64::from((self.0 >> shift) as u16);
        let (offset, pointer_below, return_below) =
            (8 * (self.0 >> 40), bytes(8), if CALLS_PUSH { 8 } else { bytes(24) });
        let lowest = pointer_below.max(return_below);
        let sp = match self.0 & 0xff {
            STACK_POINTER => at.sp.wrapping_add(offset),
            FRAME_POINTER => at.bp.checked_add(offset).filter(|&sp| sp >= at.sp.wrapping_add(lowest))?,
            _ => return None,
        };
        // SAFETY: both words lie from `at.sp` up to `sp`, which `rule` has seen to where the base is the stack pointer.
        (sp <= high).then(|| unsafe {
            let bp = if pointer_below == 0 { at.bp } else { os::peek(sp.wrapping_sub(pointer_below)) };
            Caller { pc: unsigned(os::peek(sp.wrapping_sub(return_below))), sp, bp }
        })
    }
}

#[derive(Clone, Copy)]
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// From `address` to the end of its segment.
    fn at(object: &'a Object, address: u64) -> Option<Self> {
        const READABLE: u32 = 4;
        let segment = object.segment_at(address).filter(|segment| segment.flags & READABLE != 0)?;
        let end = object.bias.wrapping_add(segment.address).wrapping_add(segment.size);
        // SAFETY: a readable part of an object, which stays loaded while we hold the loader's lock.
        Some(Self(unsafe { core::slice::from_raw_parts(address as *const u8, end.wrapping_sub(address) as usize) }))
    }

    fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    fn take(&mut self, length: u64) -> Option<Self> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(length as usize)?;
        Some(Self(taken))
    }

    fn fixed(&mut self, length: u64) -> Option<u64> {
        Some(self.take(length)?.0.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn leb(&mut self, signed: bool) -> Option<u64> {
        let mut number = 0;
        for shift in (0..9).map(|index| 7 * index) {
            let byte = self.fixed(1)?;
            number |= (byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Some(if signed && byte & 0x40 != 0 { number | u64::MAX << shift << 7 } else { number });
            }
        }
        None
    }

    fn block(&mut self) -> Option<Self> {
        let length = self.leb(false)?;
        self.take(length)
    }

    fn record(mut self) -> Option<Self> {
        let length = self.fixed(4)?;
        self.take(length)
    }

    fn pointer(&mut self, encoding: u64) -> Option<u64> {
        let base = if encoding & 0x70 == 0x10 { self.address() } else { 0 };
        Some(base.wrapping_add(match encoding & 0xf {
            0x0 | 0x4 | 0xc => self.fixed(8)?,
            0x3 => self.fixed(4)?,
            0xb => self.fixed(4)? as i32 as u64,
            _ => return None,
        }))
    }
}

fn segment<'a>(object: &'a Object, kind: u32) -> impl Iterator<Item = Reader<'a>> {
    let segments = object.segments().iter().filter(move |segment| segment.kind == kind);
    segments.filter_map(|segment| Reader::at(object, object.bias.wrapping_add(segment.address))?.take(segment.size))
}

/// The first eight bytes of the object's build id, or zero.
pub fn build_id(object: &Object) -> u64 {
    const NOTES: u32 = 4;
    let search = |mut notes: Reader| loop {
        let [name, body, kind] = [notes.fixed(4)?, notes.fixed(4)?, notes.fixed(4)?];
        let (name, mut body) = (notes.take(name.next_multiple_of(4))?, notes.take(body.next_multiple_of(4))?);
        if kind == 3 && name.0 == b"GNU\0" {
            return body.fixed(8);
        }
    };
    segment(object, NOTES).find_map(search).unwrap_or(0)
}

/// The description of the function that starts last at or before `address`.
fn description(object: &Object, address: u64) -> Option<Reader<'_>> {
    const EH_FRAME_HEADER: u32 = 0x6474_e550;
    let mut header = segment(object, EH_FRAME_HEADER).next()?;
    let base = header.address();
    let &[1, section_encoding, count_encoding, 0x3b] = header.take(4)?.0 else { return None };
    header.pointer(section_encoding.into())?;
    let count = header.pointer(count_encoding.into())?;
    let table = header.0.as_chunks::<8>().0.get(..count as usize)?;
    let field = |entry: &[u8; 8], shift: u32| base.wrapping_add((u64::from_le_bytes(*entry) >> shift) as i32 as u64);
    let entry = table.get(table.partition_point(|entry| field(entry, 0) <= address).checked_sub(1)?)?;
    Reader::at(object, field(entry, 32))?.record()
}

pub fn rule(object: &Object, address: u64) -> Option<Rule> {
    let mut function = description(object, address)?;
    let mut common = Reader::at(object, function.address().wrapping_sub(function.fixed(4)?))?.record()?;
    common.take(5)?;
    let augmentation = common.take(common.0.iter().position(|&byte| byte == 0)? as u64 + 1)?.0;
    let (code_factor, data_factor) = (common.leb(false)?, common.leb(true)?);
    common.leb(false)?;
    let mut data = common.block().filter(|_| augmentation.first() == Some(&b'z'))?;
    let mut encoding = 0;
    for letter in augmentation {
        match letter {
            b'R' => encoding = data.fixed(1)?,
            b'L' => _ = data.fixed(1)?,
            b'P' => _ = data.fixed(1).and_then(|encoding| data.pointer(encoding))?,
            _ => {}
        }
    }
    let (start, length) = (function.pointer(encoding)?, function.pointer(encoding & 0xf)?);
    function.block()?;
    let remaining = Some(address.wrapping_sub(start)).filter(|&into| into < length)?;

    let mut machine =
        Machine { row: Row::default(), saved: [Row::default(); 8], depth: 0, remaining, code_factor, data_factor };
    machine.run(common)?;
    machine.run(function)?;
    let Row { base, offset, pointer_below, return_below, outermost } = machine.row;
    let (return_below, lowest) = (if CALLS_PUSH { 8 } else { return_below }, pointer_below.max(return_below).max(8));
    let is_in_frame = base == FRAME_POINTER || base == STACK_POINTER && offset >= lowest;
    let fits = (offset | pointer_below | return_below) % 8 == 0 && offset < 8 << 24 && lowest < 8 << 16;
    let rule = Rule(base | (pointer_below / 8) << 8 | (return_below / 8) << 24 | (offset / 8) << 40);
    if outermost { Some(Rule::OUTERMOST) } else { (is_in_frame && fits && return_below != 0).then_some(rule) }
}

#[derive(Clone, Copy, Default)]
struct Row {
    base: u64,
    offset: u64,
    pointer_below: u64,
    return_below: u64,
    outermost: bool,
}

struct Machine {
    row: Row,
    saved: [Row; 8],
    depth: usize,
    /// Bytes of code from the current row to the address.
    remaining: u64,
    code_factor: u64,
    data_factor: u64,
}

impl Machine {
    fn run(&mut self, mut program: Reader) -> Option<()> {
        const ELSEWHERE: u64 = u64::MAX;
        while let Some(code) = program.fixed(1) {
            let (program, factor) = (&mut program, self.data_factor);
            let below = |offset: u64| offset.wrapping_mul(factor).wrapping_neg();
            let (mut advance, mut saved) = (0, None);
            match code {
                0x00 => {}
                0x40..0x80 => advance = code & 0x3f,
                0x02..=0x04 => advance = program.fixed(1 << (code - 2))?,
                0x80..0xc0 => saved = Some((code & 0x3f, below(program.leb(false)?))),
                0x05 | 0x11 => saved = Some((program.leb(false)?, below(program.leb(code == 0x11)?))),
                0xc0.. => saved = Some((code & 0x3f, 0)),
                0x06 | 0x08 => saved = Some((program.leb(false)?, 0)),
                0x07 => self.row.outermost |= program.leb(false)? == RETURN_ADDRESS,
                0x09 | 0x14 | 0x15 => saved = Some((program.leb(false)?, program.leb(false).and(Some(ELSEWHERE))?)),
                0x10 | 0x16 => saved = Some((program.leb(false)?, program.block().and(Some(ELSEWHERE))?)),
                0x0a => {
                    *self.saved.get_mut(self.depth)? = self.row;
                    self.depth += 1;
                }
                0x0b => {
                    self.depth = self.depth.checked_sub(1)?;
                    self.row = *self.saved.get(self.depth)?;
                }
                0x0c => (self.row.base, self.row.offset) = (program.leb(false)?, program.leb(false)?),
                0x12 => {
                    (self.row.base, self.row.offset) = (program.leb(false)?, program.leb(true)?.wrapping_mul(factor))
                }
                0x0d => self.row.base = program.leb(false)?,
                0x0e => self.row.offset = program.leb(false)?,
                0x13 => self.row.offset = program.leb(true)?.wrapping_mul(factor),
                0x0f => self.row.base = program.block().and(Some(ELSEWHERE))?,
                // Whether the return address is signed. It is stripped either way.
                0x2d if !CALLS_PUSH => {}
                0x2e => _ = program.leb(false)?,
                _ => return None,
            }
            match saved {
                Some((FRAME_POINTER, below)) => self.row.pointer_below = below,
                Some((RETURN_ADDRESS, below)) => self.row.return_below = below,
                _ => {}
            }
            match self.remaining.checked_sub(advance.wrapping_mul(self.code_factor)) {
                Some(remaining) => self.remaining = remaining,
                None => break,
            }
        }
        Some(())
    }
}
