//! The parts of a core file: its pieces of memory, and the notes that the kernel and gdb write.

use std::io;

use model::{Bytes, Memory};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use sys::proc::Mapping;
use unwind::arch;

const MOST_SEGMENTS: usize = 1 << 21;
const MOST_THREADS: usize = 1 << 17;
const LONGEST_PATH: usize = 4200;

#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is a program or a library, not a core file; name the core file alone, which lists its binaries")]
    NotACore,
    #[error("it is not the core of a 64-bit {} process; open it on a machine of its own kind", std::env::consts::ARCH)]
    Foreign,
    #[error("the core file is cut off before its list of threads; check `ulimit -c` and free space, or copy it again")]
    Cut,
    #[error("the core file is corrupt ({0}); copy it again")]
    Corrupt(&'static str),
    #[error("the core file is too large ({0})")]
    TooLarge(&'static str),
    #[error("the core file was cut short or written over while it was being read; try again once it is whole")]
    Changed,
}

/// A range of the address space.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub start: u64,
    pub end: u64,
    pub writable: bool,
    pub executable: bool,
    /// How many of its bytes were dumped. The rest is as in the mapped file.
    pub dumped: u64,
    offset: u64,
}

#[derive(Clone, Debug)]
pub struct ThreadNote {
    pub tid: u32,
    pub signal: u16,
    /// The kernel's `user_regs_struct`.
    pub registers: Vec<u64>,
    pub thread_pointer: Option<u64>,
}

#[derive(Default)]
pub struct Notes {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    /// The first 80 bytes of the command line.
    pub command: String,
    pub threads: Vec<ThreadNote>,
    pub auxiliary: Vec<u8>,
    /// In order of address, without permissions.
    pub files: Vec<Mapping>,
}

pub struct Layout {
    file: Bytes,
    /// In order of address.
    pub segments: Vec<Segment>,
    pub notes: Notes,
    /// How many bytes the file lacks at its end.
    pub missing: u64,
}

impl Layout {
    pub fn parse(file: Bytes) -> Result<Self, CoreError> {
        let data = (*file).as_ref();
        let headers = program_headers(data)?;
        let mut notes = Notes::default();
        for header in headers.iter().filter(|header| header.p_type(LE) == elf::PT_NOTE).take(16) {
            let Ok(Some(list)) = header.notes(LE, data) else { return Err(CoreError::Cut) };
            for note in list {
                let note = note.map_err(|_| CoreError::Corrupt("a note overruns its segment"))?;
                if note.name() == elf::ELF_NOTE_CORE {
                    notes.add(note.n_type(LE), note.desc())?;
                } else if let (elf::ELF_NOTE_LINUX, elf::NT_ARM_TLS, Some(thread)) =
                    (note.name(), note.n_type(LE), notes.threads.last_mut())
                {
                    thread.thread_pointer = word(note.desc(), 0);
                }
            }
        }
        if notes.threads.is_empty() {
            return Err(CoreError::Corrupt("it lists no thread"));
        }
        let mut segments: Vec<Segment> = headers.iter().filter_map(segment).collect();
        segments.sort_by_key(|segment| segment.start);
        segments.dedup_by(|later, earlier| later.start < earlier.end);
        let ends = segments.iter().filter(|segment| segment.dumped > 0).map(|segment| segment.offset + segment.dumped);
        let missing = ends.max().unwrap_or(0).saturating_sub(data.len() as u64);
        Ok(Self { file: file.clone(), segments, notes, missing })
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments
            .get(self.segments.partition_point(|segment| segment.end <= address))
            .filter(|s| s.start <= address)
    }

    /// The dumped bytes from an address to the end of its segment: none if they were cut off, and `None` if they
    /// were never dumped.
    pub fn dumped_from(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segment_at(address).filter(|segment| address - segment.start < segment.dumped)?;
        let data = (*self.file).as_ref();
        let end = (segment.offset + segment.dumped).min(data.len() as u64);
        Some(data.get((segment.offset + (address - segment.start)) as usize..end as usize).unwrap_or_default())
    }

    /// A value of the auxiliary vector, such as `AT_SYSINFO_EHDR`.
    pub fn auxiliary(&self, kind: u64) -> Option<u64> {
        self.notes.auxiliary.chunks_exact(16).find(|pair| word(pair, 0) == Some(kind)).and_then(|pair| word(pair, 8))
    }
}

impl Memory for Layout {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        read_pieces(address, buffer, |address| self.dumped_from(address))
    }
}

/// Fills `buffer` from adjacent pieces; `piece` gives the bytes from an address on.
pub fn read_pieces<'a>(address: u64, buffer: &mut [u8], piece: impl Fn(u64) -> Option<&'a [u8]>) -> usize {
    let mut filled = 0;
    while filled < buffer.len()
        && let Some(bytes) = address.checked_add(filled as u64).and_then(&piece).filter(|bytes| !bytes.is_empty())
    {
        let length = bytes.len().min(buffer.len() - filled);
        buffer[filled..filled + length].copy_from_slice(&bytes[..length]);
        filled += length;
    }
    filled
}

fn program_headers(data: &[u8]) -> Result<&[ProgramHeader64<LE>], CoreError> {
    if data.len() < size_of::<FileHeader64<LE>>() {
        return Err(CoreError::Cut);
    }
    let header = FileHeader64::<LE>::parse(data).ok().filter(|h| h.is_little_endian()).ok_or(CoreError::Foreign)?;
    if header.e_type(LE) != elf::ET_CORE {
        return Err(CoreError::NotACore);
    }
    if header.e_machine(LE) != if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 } {
        return Err(CoreError::Foreign);
    }
    match header.program_headers(LE, data) {
        Ok(headers) if headers.len() > MOST_SEGMENTS => Err(CoreError::TooLarge("over 2 million mappings")),
        headers => headers.map_err(|_| CoreError::Cut),
    }
}

fn segment(header: &ProgramHeader64<LE>) -> Option<Segment> {
    let (start, size) = (header.p_vaddr(LE), header.p_memsz(LE));
    let (offset, dumped) = header.file_range(LE);
    (header.p_type(LE) == elf::PT_LOAD && size > 0 && offset.checked_add(dumped).is_some()).then_some(Segment {
        start,
        end: start.checked_add(size)?,
        writable: header.p_flags(LE).contains(elf::PF_W),
        executable: header.p_flags(LE).contains(elf::PF_X),
        dumped: dumped.min(size),
        offset,
    })
}

impl Notes {
    /// The offsets are those of `elf_prstatus` and `elf_prpsinfo` in the kernel's `linux/elfcore.h`.
    fn add(&mut self, kind: elf::NoteType, note: &[u8]) -> Result<(), CoreError> {
        let id = |offset| word(note, offset).map_or(0, |word| word as u32);
        let text = |range| {
            Some(
                String::from_utf8_lossy(note.get::<std::ops::Range<usize>>(range)?.split(|&byte| byte == 0).next()?)
                    .into_owned(),
            )
        };
        match kind {
            elf::NT_PRSTATUS if self.threads.len() == MOST_THREADS => {
                return Err(CoreError::TooLarge("over 131,072 threads"));
            }
            elf::NT_PRSTATUS => {
                let registers: Vec<u64> =
                    (0..arch::KERNEL_REGISTERS).map_while(|index| word(note, 112 + 8 * index)).collect();
                if registers.len() < arch::KERNEL_REGISTERS {
                    return Err(CoreError::Corrupt("a thread lacks its registers"));
                }
                let thread_pointer = arch::thread_pointer(&registers);
                self.threads.push(ThreadNote { tid: id(32), signal: id(12) as u16, registers, thread_pointer });
            }
            elf::NT_PRPSINFO => {
                (self.pid, self.parent) = (id(24), id(28));
                self.name = text(40..56).unwrap_or_default();
                self.command = text(56..136).unwrap_or_default();
            }
            elf::NT_AUXV => self.auxiliary = note[..note.len().min(4096)].to_vec(),
            elf::NT_FILE => self.files = files(note).ok_or(CoreError::Corrupt("its list of files is damaged"))?,
            _ => {}
        }
        Ok(())
    }
}

/// A count and a page size; a start, an end and a page for each mapping; then the paths.
fn files(note: &[u8]) -> Option<Vec<Mapping>> {
    let count = usize::try_from(word(note, 0)?).ok().filter(|&count| count <= MOST_SEGMENTS)?;
    let page = word(note, 8)?;
    let (ranges, paths) = note[16..].split_at_checked(count * 24)?;
    let mapping = |(range, path): (&[u8], &[u8])| {
        let (start, end, offset) = (word(range, 0)?, word(range, 8)?, word(range, 16)?.checked_mul(page)?);
        (start < end && path.len() < LONGEST_PATH && offset.checked_add(end - start).is_some()).then_some(())?;
        let mut mapping = Mapping { start, end, offset, readable: true, ..Mapping::default() };
        mapping.set_path(path);
        Some(mapping)
    };
    let mut files =
        ranges.chunks_exact(24).zip(paths.split(|&byte| byte == 0)).map(mapping).collect::<Option<Vec<_>>>()?;
    files.sort_by_key(|mapping| mapping.start);
    files.dedup_by(|later, earlier| later.start < earlier.end);
    Some(files)
}

fn word(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().map(|word| u64::from_le_bytes(*word))
}
