//! Decodes a code object's table of lines.
//!
//! The probe includes this file, so it uses nothing but `core` and cannot panic.

/// Calls `add` with the size in bytes and the line of each range of instructions, in order.
pub fn decode(minor: u8, table: &[u8], mut line: i32, mut add: impl FnMut(u32, Option<i32>)) {
    match minor {
        ..=9 => {
            for pair in table.chunks_exact(2) {
                add(pair[0].into(), Some(line));
                line = line.wrapping_add((pair[1] as i8).into());
            }
            add(u32::MAX, Some(line));
        }
        10 => {
            for pair in table.chunks_exact(2) {
                let change = Some(pair[1] as i8).filter(|&change| change != i8::MIN);
                line = line.wrapping_add(change.unwrap_or(0).into());
                add(pair[0].into(), change.map(|_| line));
            }
        }
        // Only the first byte of an entry has its top bit set.
        _ => {
            let mut bytes = table.iter();
            while let Some(first) = bytes.find(|&byte| byte & 0x80 != 0) {
                let form = first >> 3 & 15;
                line = line.wrapping_add(match form {
                    10..=12 => i32::from(form - 10),
                    13 | 14 => signed_varint(bytes.as_slice()),
                    _ => 0,
                });
                add(2 * (u32::from(first & 7) + 1), (form != 15).then_some(line));
            }
        }
    }
}

/// Six bits a byte, lowest first, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 64 == 0).map_or(bytes.len(), |last| last + 1);
    let value = bytes.iter().take(length).rev().fold(0u32, |value, byte| value << 6 | u32::from(byte & 63));
    if value & 1 == 1 { -((value >> 1) as i32) } else { (value >> 1) as i32 }
}
