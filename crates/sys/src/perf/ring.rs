//! The buffer that the kernel writes an event's records to.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

const HEADER: usize = 8;

pub struct Ring {
    map: MmapRaw,
    page: usize,
    /// Holds a record that wraps around the end.
    joined: Vec<u8>,
}

impl Ring {
    /// `bytes` is rounded up to a power of two. The memory counts against the user's limit on locked pages.
    /// The ring keeps the event alive, even once its descriptor is closed.
    pub fn new(event: &OwnedFd, bytes: usize) -> io::Result<Self> {
        let page = crate::host::page_size();
        let map = MmapOptions::new().len(page + bytes.max(page).next_power_of_two()).map_raw(event.as_raw_fd())?;
        Ok(Self { map, page, joined: Vec::new() })
    }

    /// Shows each waiting record to `visit`, as its type, its `misc` bits and its body, and frees its room.
    pub fn drain(&mut self, mut visit: impl FnMut(u32, u16, &[u8])) {
        let size = self.map.len() - self.page;
        let head = self.counter(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let mut tail = self.counter(offset_of!(perf_event_mmap_page, data_tail)).load(Ordering::Relaxed);
        let data = self.map.as_ptr().wrapping_add(self.page);
        // SAFETY: callers stay inside the data pages, between tail and head, where the kernel does not write.
        let written = |start: usize, length: usize| unsafe { std::slice::from_raw_parts(data.add(start), length) };
        while tail < head {
            // Records are multiples of eight bytes, so a header never wraps.
            let start = tail as usize % size;
            let header = written(start, HEADER);
            let length = usize::from(u16::from_ne_bytes([header[6], header[7]])).clamp(HEADER, size);
            let mut record = written(start, length.min(size - start));
            if record.len() < length {
                self.joined.clear();
                self.joined.extend_from_slice(record);
                self.joined.extend_from_slice(written(0, length - record.len()));
                record = &self.joined;
            }
            let kind = u32::from_ne_bytes([header[0], header[1], header[2], header[3]]);
            visit(kind, u16::from_ne_bytes([header[4], header[5]]), &record[HEADER..]);
            tail += length as u64;
            self.counter(offset_of!(perf_event_mmap_page, data_tail)).store(tail, Ordering::Release);
        }
    }

    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: an aligned word of the first page, which lives as long as `self` and is only accessed atomically.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }
}
