//! Looking one type up in the kernel's BTF (Documentation/bpf/btf.rst). A full parse costs ten times as much.

const STRUCT: u32 = 4;
pub const ENUM: u32 = 6;
pub const FUNC: u32 = 12;

/// The id of the type with this kind and name.
pub fn type_id(btf: &[u8], kind: u32, name: &str) -> Option<u32> {
    find(btf, kind, name).map(|(id, _)| id)
}

/// In bytes.
pub fn member_offset(btf: &[u8], structure: &str, member: &str) -> Option<u32> {
    let (_, start) = find(btf, STRUCT, structure)?;
    let mut members = (1..=word(btf, start + 4)? & 0xffff).map(|index| start + 12 * index);
    Some(word(btf, members.find(|&at| is_named(btf, at, member))? + 8)? as u32 / 8)
}

fn word(btf: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*btf.get(at..)?.first_chunk()?) as usize)
}

fn is_named(btf: &[u8], at: usize, name: &str) -> bool {
    let rest = || btf.get(word(btf, 4)? + word(btf, 16)? + word(btf, at)?..)?.strip_prefix(name.as_bytes());
    rest().is_some_and(|rest| rest.starts_with(&[0]))
}

/// A type's id, and where its record starts.
fn find(btf: &[u8], kind: u32, name: &str) -> Option<(u32, usize)> {
    let mut at = word(btf, 4)? + word(btf, 8)?;
    let end = at + word(btf, 12)?;
    for id in 1.. {
        if at >= end {
            break;
        }
        let info = word(btf, at + 4)?;
        let (this_kind, members) = ((info >> 24 & 0x1f) as u32, info & 0xffff);
        if this_kind == kind && is_named(btf, at, name) {
            return Some((id, at));
        }
        at += 12
            + match this_kind {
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
    }
    None
}
