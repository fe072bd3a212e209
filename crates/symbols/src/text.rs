//! Names and ids as files hold them.

/// Lower-case hexadecimal, as build ids are written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The longest name that is read from any table.
pub(crate) const LONGEST_NAME: usize = 1 << 16;

/// The NUL-terminated string at an offset.
pub(crate) fn string_at(strings: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = strings.get(offset..)?;
    Some(std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(LONGEST_NAME)]).ok()?.to_bytes())
}

/// Copies before it checks, since a mapped file may change between the two.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap_or_else(|copy| String::from_utf8_lossy(copy.as_bytes()).into_owned())
}
