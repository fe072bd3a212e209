//! Looking one type up in the kernel's BTF (Documentation/bpf/btf.rst). A full parse costs ten times as much.

const STRUCT: u32 = 4;
pub const ENUM: u32 = 6;
pub const FUNC: u32 = 12;

/// The id of the type with this kind and name.
pub fn type_id(btf: &[u8], kind: u32, name: &str) -> Option<u32> {
    Some(records(btf).position(|at| is(btf, at, kind) && is_named(btf, at, name))? as u32 + 1)
}

/// In bytes.
pub fn member_offset(btf: &[u8], structure: &str, member: &str) -> Option<u32> {
    offset_in(btf, records(btf).find(|&at| is(btf, at, STRUCT) && is_named(btf, at, structure))?, member)
}

/// Looks into unnamed structures too.
fn offset_in(btf: &[u8], structure: usize, member: &str) -> Option<u32> {
    (1..=word(btf, structure + 4)? & 0xffff).map(|index| structure + 12 * index).find_map(|at| {
        let offset = (word(btf, at + 8)? as u32 & 0xff_ffff) / 8;
        if !is_named(btf, at, "") {
            return is_named(btf, at, member).then_some(offset);
        }
        let inner = records(btf).nth(word(btf, at + 4)?.checked_sub(1)?).filter(|&inner| is(btf, inner, STRUCT))?;
        Some(offset + offset_in(btf, inner, member)?)
    })
}

fn word(btf: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*btf.get(at..)?.first_chunk()?) as usize)
}

fn is(btf: &[u8], record: usize, kind: u32) -> bool {
    word(btf, record + 4).is_some_and(|info| info >> 24 & 0x1f == kind as usize)
}

fn is_named(btf: &[u8], at: usize, name: &str) -> bool {
    let rest = || btf.get(word(btf, 4)? + word(btf, 16)? + word(btf, at)?..)?.strip_prefix(name.as_bytes());
    rest().is_some_and(|rest| rest.starts_with(&[0]))
}

/// Where each type's record starts, in order of id from 1.
fn records(btf: &[u8]) -> impl Iterator<Item = usize> {
    let first = word(btf, 4).zip(word(btf, 8)).map(|(header, offset)| header + offset);
    let end = first.unwrap_or(0) + word(btf, 12).unwrap_or(0);
    let next = |&at: &usize| {
        let info = word(btf, at + 4)?;
        let (this_kind, members) = (info >> 24 & 0x1f, info & 0xffff);
        let extra = match this_kind {
            // int, var, decl_tag
            1 | 14 | 17 => 4,
            // array
            3 => 12,
            // struct, union, datasec, enum64
            4 | 5 | 15 | 19 => 12 * members,
            // enum, func_proto
            6 | 13 => 8 * members,
            2 | 7..=12 | 16 | 18 => 0,
            _ => return None,
        };
        Some(at + 12 + extra)
    };
    std::iter::successors(first, next).take_while(move |&at| at < end)
}
