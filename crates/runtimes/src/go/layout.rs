//! The runtime's structures, from the type descriptors that the collector needs and stripping therefore leaves.

use model::Memory;
use python::Pages;

use super::program::Program;

/// Offsets in a descriptor, and in what follows it for a pointer and a struct.
const FLAGS: u64 = 20;
const NAME: u64 = 40;
const ELEMENT: u64 = 48;
const FIELDS: u64 = 56;
const HAS_EXTRA_STAR: u32 = 2;
const MOST_FIELDS: u64 = 256;
const LARGEST_STRUCT: u64 = 1 << 14;

#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u64,
    pub size: u64,
    of: u64,
}

/// `runtime.g`.
pub struct G {
    pub size: u64,
    pub stack: Field,
    pub sp: Field,
    pub pc: Field,
    pub link_register: Field,
    pub itself: Field,
    pub closure: Field,
    pub syscall_sp: Field,
    pub syscall_pc: Field,
    pub status: Field,
    pub id: Field,
    pub waiting_since: Field,
    pub reason: Field,
    pub created_at: Field,
    pub entry: Field,
    pub sudogs: Field,
    pub defers: Field,
    pub thread: Field,
    pub locked_thread: Field,
    /// Since Go 1.17.
    pub runs: Option<Field>,
    /// Since Go 1.10; with the field of the timer that says when it fires.
    pub timer: Option<(Field, Field)>,
}

/// `runtime.sudog`: a goroutine's place in the queue of a channel or a semaphore.
pub struct Sudog {
    pub goroutine: Field,
    pub element: Field,
    pub channel: Field,
    pub next: Field,
}

pub struct Defer {
    pub size: u64,
    pub closure: Field,
    pub next: Field,
}

/// `runtime.mspan`.
pub struct Span {
    pub size: u64,
    pub start: Field,
    pub pages: Field,
    pub state: Field,
    pub object_size: Field,
    /// Since Go 1.9.
    pub class: Option<Field>,
}

pub struct Layout {
    pub g: G,
    pub thread_id: Field,
    pub sudog: Sudog,
    pub defer: Defer,
    pub span: Option<Span>,
}

impl Field {
    /// Of one that is wider than a word, the last: Go 1.26 hides some pointers from the collector in a pair.
    pub fn of(self, bytes: &[u8]) -> u64 {
        let end = self.offset + self.size;
        let bytes = bytes.get((end - self.size.min(8)) as usize..end as usize).unwrap_or_default();
        bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    pub fn first_word(self) -> Self {
        Self { size: self.size.min(8), ..self }
    }

    /// For a field that is at least a word wide.
    pub fn at(self, memory: &dyn Memory, address: u64) -> Option<u64> {
        memory.u64(address.wrapping_add(self.offset + self.size).wrapping_sub(8))
    }
}

struct Types<'a> {
    program: &'a Program<'a>,
    memory: Pages<'a>,
}

struct Struct {
    size: u64,
    fields: Vec<(Vec<u8>, Field)>,
}

impl Struct {
    fn get(&self, name: &str) -> Option<Field> {
        self.fields.iter().find(|field| field.0 == name.as_bytes()).map(|field| field.1)
    }
}

impl Types<'_> {
    fn name(&self, address: u64) -> Option<Vec<u8>> {
        let (start, length) = match self.memory.u32(address)?.to_le_bytes() {
            [_, high, low, _] if self.program.release < 17 => (3, u16::from_be_bytes([high, low]).into()),
            [_, only @ ..0x80, ..] => (2, only.into()),
            [_, low, high, _] => (3, usize::from(low & 0x7f) | usize::from(high) << 7),
        };
        self.memory.bytes(address.wrapping_add(start), length)
    }

    fn pointee(&self, pointer: u64) -> Option<Struct> {
        self.structure(self.memory.u64(pointer.wrapping_add(ELEMENT))?)
    }

    fn pointed_to_by(&self, wanted: &str) -> Option<Struct> {
        let links = &self.program.type_links;
        let at = |offset: u32| self.program.types.wrapping_add(offset.into());
        let (mut low, mut high) = (0, (links.end - links.start) / 4);
        while low < high {
            let middle = low.midpoint(high);
            let found = at(self.memory.u32(links.start + 4 * middle)?);
            let name = self.name(at(self.memory.u32(found.wrapping_add(NAME))?))?;
            let star = self.memory.u32(found.wrapping_add(FLAGS))? & HAS_EXTRA_STAR != 0;
            match name.get(star.into()..)?.cmp(wanted.as_bytes()) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return self.pointee(found),
            }
        }
        None
    }

    fn structure(&self, descriptor: u64) -> Option<Struct> {
        let word = |address: u64, offset: u64| self.memory.u64(address.wrapping_add(offset));
        let (size, first) = (word(descriptor, 0).filter(|&size| size <= LARGEST_STRUCT)?, word(descriptor, FIELDS)?);
        // The lowest bit said that the field is embedded.
        let shift = u32::from((9..19).contains(&self.program.release));
        let field = |index: u64| {
            let (at, of) = (first.wrapping_add(24 * index), word(first, 24 * index + 8)?);
            let field = Field { offset: word(at, 16)? >> shift, size: word(of, 0)?, of };
            (field.offset.checked_add(field.size)? <= size).then_some((self.name(word(at, 0)?)?, field))
        };
        let count = word(descriptor, FIELDS + 8)?.min(MOST_FIELDS);
        Some(Struct { size, fields: (0..count).map(field).collect::<Option<_>>()? })
    }
}

impl Layout {
    pub fn read(program: &Program) -> Option<Self> {
        let types = Types { program, memory: Pages::new(program.memory) };
        let g = types.pointed_to_by("*runtime.g")?;
        let (context, pointee) = (g.get("sched")?, |name| types.pointee(g.get(name)?.of));
        let saved = types.structure(context.of)?;
        let saved = |name| saved.get(name).map(|field| Field { offset: context.offset + field.offset, ..field });
        let (sudog, defer) = (pointee("waiting")?, pointee("_defer")?);
        let span = |span: Struct| {
            Some(Span {
                size: span.size,
                start: span.get("startAddr")?,
                pages: span.get("npages")?,
                state: span.get("state")?,
                object_size: span.get("elemsize")?,
                class: span.get("spanclass"),
            })
        };
        Some(Self {
            thread_id: pointee("m")?.get("procid")?,
            sudog: Sudog {
                goroutine: sudog.get("g")?,
                element: sudog.get("elem")?,
                channel: sudog.get("c")?,
                next: sudog.get("waitlink")?,
            },
            defer: Defer { size: defer.size, closure: defer.get("fn")?, next: defer.get("link")? },
            span: types.pointed_to_by("*runtime.mspan").and_then(span),
            g: G {
                size: g.size,
                stack: g.get("stack")?,
                sp: saved("sp")?,
                pc: saved("pc")?,
                link_register: saved("lr")?,
                itself: saved("g")?,
                closure: saved("ctxt")?,
                syscall_sp: g.get("syscallsp")?,
                syscall_pc: g.get("syscallpc")?,
                status: g.get("atomicstatus")?,
                id: g.get("goid")?,
                waiting_since: g.get("waitsince")?,
                reason: g.get("waitreason")?,
                created_at: g.get("gopc")?,
                entry: g.get("startpc")?,
                sudogs: g.get("waiting")?,
                defers: g.get("_defer")?,
                thread: g.get("m")?,
                locked_thread: g.get("lockedm")?,
                runs: g.get("trackingSeq"),
                timer: g.get("timer").zip(pointee("timer").and_then(|timer| timer.get("when"))),
            },
        })
    }

    /// The records of a goroutine's deferred calls, the next to run first.
    pub fn defers<'a>(&'a self, memory: &'a dyn Memory, first: u64) -> impl Iterator<Item = u64> {
        const MOST: usize = 256;
        std::iter::successors(Some(first), |&at| self.defer.next.at(memory, at)).take_while(|&at| at != 0).take(MOST)
    }
}
