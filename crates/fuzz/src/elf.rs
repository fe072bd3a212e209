//! A binary that a process has mapped: naming addresses all over its code, and unwinding from each.

use std::sync::Arc;

use capture::space::{AddressSpace, DebugFiles, FirstPage, Origin};
use model::{Bytes, Memory, MemoryCopy};
use symbols::{Elf, Files, SegmentKind};
use sys::proc::Mapping;
use unwind::{Registers, Unwinder};

const CODE: u64 = 0x5000_0000;
const STACK: u64 = 0x7000_0000;
const PROBES: u64 = 24;

struct OneFile(Bytes);

impl Memory for OneFile {
    fn read(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

impl Origin for OneFile {
    fn file(&self, _: &Mapping, _: FirstPage) -> Result<Bytes, String> {
        Ok(self.0.clone())
    }

    fn debug_files(&self) -> Arc<dyn Files> {
        Arc::new(DebugFiles::default())
    }
}

pub fn lookup(input: &[u8]) -> bool {
    let file: Bytes = Arc::new(input.to_vec());
    let Ok(elf) = Elf::parse(file.clone()) else { return false };
    let Some(code) = elf.segments.iter().find(|segment| segment.kind == SegmentKind::Code) else { return false };
    let length = code.file_size.clamp(1, 1 << 20);
    let mut space = AddressSpace::new(Arc::new(OneFile(file)), Arc::default());
    space.insert(Mapping {
        start: CODE,
        end: CODE + length,
        offset: code.offset,
        executable: true,
        path: "/fuzzed/binary".into(),
        ..Mapping::default()
    });

    let addresses = || (0..PROBES).map(|index| CODE + length * index / PROBES);
    let stack: Vec<u8> = addresses().flat_map(u64::to_le_bytes).collect();
    let (mut unwinder, mut frames) = (Unwinder::default(), Vec::new());
    for pc in addresses() {
        let registers = Registers::from_blocked(pc, STACK, None);
        let walk = unwinder.walk(&space, &registers, &MemoryCopy { start: STACK, bytes: &stack });
        walk.frames.iter().for_each(|frame| space.name(frame, &mut frames));
    }
    for data in elf.segments.iter().take(8) {
        space.variable_at(CODE.wrapping_sub(code.address).wrapping_add(data.address));
    }
    space.module_at(CODE).map(|loaded| (loaded.exported("main"), loaded.module.binary.detail())).is_some()
}
