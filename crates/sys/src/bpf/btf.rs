//! Looking one type up in the kernel's BTF (Documentation/bpf/btf.rst). A full parse costs ten times as much.

pub const ENUM: u32 = 6;
pub const FUNC: u32 = 12;

/// The id of the type with this kind and name.
pub fn type_id(btf: &[u8], kind: u32, name: &str) -> Option<u32> {
    let word = |at: usize| Some(u32::from_ne_bytes(*btf.get(at..)?.first_chunk()?) as usize);
    let header = word(4)?;
    let (mut at, strings) = (header + word(8)?, btf.get(header + word(16)?..)?);
    let end = at + word(12)?;
    for id in 1.. {
        if at >= end {
            break;
        }
        let info = word(at + 4)?;
        let (this_kind, members) = ((info >> 24 & 0x1f) as u32, info & 0xffff);
        if this_kind == kind
            && strings.get(word(at)?..)?.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]))
        {
            return Some(id);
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
