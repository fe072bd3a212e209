//! The arguments and the environment that the process started with. No note has them, but its first stack does.

use super::layout::Layout;

/// Linux gives the strings and their pointers at most 6 MiB.
const LARGEST: u64 = 7 << 20;
const LONGEST_STRING: usize = 128 << 10;

#[derive(Default)]
pub struct Start {
    pub arguments: Vec<String>,
    pub environment: Vec<String>,
}

/// From low to high, the stack holds `argc`, the arguments, a null, the environment, a null and the auxiliary vector.
pub fn read(core: &Layout) -> Option<Start> {
    let top = core.auxiliary(libc::AT_RANDOM)?;
    let bottom = core.segment_at(top)?.start.max(top.saturating_sub(LARGEST)).checked_next_multiple_of(8)?;
    let stack = core.dumped_from(bottom)?;
    let stack = &stack[..stack.len().min(top.checked_sub(bottom)? as usize)];
    let vector = core.notes.auxiliary.get(..64)?;
    let end = (0..stack.len() / 8).rev().find(|&index| stack[8 * index..].starts_with(vector))?;

    let words = stack.as_chunks::<8>().0[..end].iter().rev().map(|word| u64::from_le_bytes(*word));
    // `unsetenv` moves the environment down, and leaves more nulls after it.
    let mut words = words.skip_while(|&word| word == 0);
    let is_string = |word: &u64| *word > top;
    let mut list = || words.by_ref().take_while(is_string).collect::<Vec<_>>();
    let (mut environment, mut arguments) = (list(), list());
    if arguments.is_empty() {
        // The environment was empty.
        std::mem::swap(&mut environment, &mut arguments);
    }
    let mut room = LARGEST as usize;
    let mut strings = |pointers: Vec<u64>| {
        let string = |pointer| {
            let bytes = core.dumped_from(pointer).unwrap_or_default();
            let text = bytes[..bytes.len().min(LONGEST_STRING)].split(|&byte| byte == 0).next()?;
            room = room.checked_sub(text.len() + 1)?;
            Some(String::from_utf8_lossy(text).into_owned())
        };
        pointers.into_iter().rev().map_while(string).collect()
    };
    Some(Start { arguments: strings(arguments), environment: strings(environment) })
}
