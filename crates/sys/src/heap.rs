//! Our own heap.

/// For work that frees millions of small blocks between large ones. glibc would set the small ones aside, and then
/// merge them all before each large request, by when they have left the cache.
pub fn merge_freed_blocks_at_once() {
    // SAFETY: it only sets a limit of the allocator, under that one's lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MXFAST, 0);
    }
}
