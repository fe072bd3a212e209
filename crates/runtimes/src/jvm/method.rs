//! A Java method's name and lines.

use std::ops::Range;

use model::{FoundBy, Frame, FrameKind, Name};

use super::tables::Vm;

pub const MODULE: &str = "[java]";
const HAS_LINES: u64 = 1;
const LONGEST_LINE_TABLE: u64 = 1 << 18;

pub struct Method {
    /// Its `ConstMethod`, by which another method at the same address is told from it.
    pub constant_part: u64,
    pub bytecodes: Range<u64>,
    name: Name,
    file: Option<Name>,
    /// Pairs of a bytecode's index and a line.
    lines: Vec<(u32, u32)>,
}

impl Method {
    pub fn read(vm: Vm, constant_part: u64) -> Option<Self> {
        let pool = vm.pointer(constant_part, "ConstMethod::_constants")?;
        let class = vm.pointer(pool, "ConstantPool::_pool_holder")?;
        let name = format!(
            "{}.{}",
            vm.class_name(class)?,
            vm.constant(pool, vm.short(constant_part, "ConstMethod::_name_index")?)?
        );
        let start = vm.at(constant_part, "ConstMethod")?;
        let bytecodes = start..start.checked_add(vm.short(constant_part, "ConstMethod::_code_size")?)?;
        let end = constant_part.wrapping_add_signed(8 * vm.int(constant_part, "ConstMethod::_constMethod_size")?);
        let has_lines = vm.short(constant_part, "ConstMethod::_flags._flags|ConstMethod::_flags")? & HAS_LINES != 0;
        let table = vm.memory.some_bytes(
            bytecodes.end,
            if has_lines { end.checked_sub(bytecodes.end)?.min(LONGEST_LINE_TABLE) as usize } else { 0 },
        );
        Some(Self {
            name: name.into(),
            file: vm.constant(pool, vm.short(pool, "ConstantPool::_source_file_name_index")?).map(Name::from),
            lines: lines(vm, &table),
            constant_part,
            bytecodes,
        })
    }

    pub fn frame(&self, bytecode: Option<u32>, inlined: bool) -> Frame {
        let line = |index| self.lines.iter().rev().filter(|it| it.0 <= index).max_by_key(|it| it.0).map(|it| it.1);
        Frame {
            kind: FrameKind::Java,
            function: Some(self.name.clone()),
            file: self.file.clone(),
            line: bytecode.and_then(line),
            offset: None,
            inlined,
            ..Frame::native(MODULE.into(), 0, FoundBy::CodeCache)
        }
    }
}

/// Each byte has a small step of both numbers. 255 stands before two steps of any size, and zero ends the table.
fn lines(vm: Vm, mut table: &[u8]) -> Vec<(u32, u32)> {
    let (mut index, mut line) = (0u32, 0u32);
    let signed = |table: &mut &[u8]| vm.number(table).map(|it| (it >> 1) ^ (it & 1).wrapping_neg());
    let next = || {
        let (index_step, line_step) = match *table.split_off_first()? {
            0 => return None,
            255 => (signed(&mut table)?, signed(&mut table)?),
            both => (u32::from(both >> 3), u32::from(both & 7)),
        };
        (index, line) = (index.wrapping_add(index_step), line.wrapping_add(line_step));
        Some((index, line))
    };
    std::iter::from_fn(next).collect()
}
