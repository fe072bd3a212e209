//! CUDA's allocations, and the tensors that PyTorch's allocator cuts from them.

use super::driver::{Driver, OUT_OF_MEMORY};
use super::place::Place;
use super::work;
use crate::inside::arch::Passed;
use crate::inside::call::Call;
use crate::inside::callback::Callback;
use crate::inside::ledger::{Book, Key, Ticket};
use crate::shared::calls::{Cuda, Entry, Role, Size, Task};
use crate::shared::ring::Word;
use crate::shared::{Allocation, MemoryKind, Record};

const HOST: i32 = -1;

#[inline(never)]
pub(super) fn intercept(call: &mut Call, role: Cuda) -> u64 {
    let (probe, first) = (call.probe, call.argument(0));
    let handle_key = |handle| Key::of(MemoryKind::Virtual, handle);
    match role {
        Cuda::Allocate(kind) => allocate(call, kind, |call| call.pointee(0, 0)),
        Cuda::Register => allocate(call, MemoryKind::Pinned, |_| first),
        Cuda::FreeAsync => free_on_stream(call),
        Cuda::Create => create(call),
        Cuda::Unmap => unmap(call),
        Cuda::Free | Cuda::Release => {
            let ticket = call.freeing(if role == Cuda::Free { Key::address(first) } else { handle_key(first) });
            // Freeing device memory waits for the device.
            if let Some(ticket) = ticket.filter(|_| role == Cuda::Free && call.target.entry.name() == "cuMemFree") {
                call.within(0, probe.ledger.book().link(ticket.cell).map_or(0, |link| link.owner.into()));
            }
            let result = call.forward();
            match ticket.filter(|_| call.succeeded()) {
                Some(ticket) if role == Cuda::Free => probe.ledger.book().remove(ticket),
                Some(ticket) => probe.ledger.book().count_users(ticket, -1),
                None => {}
            }
            result
        }
        // Both add a user to virtual memory.
        _ => {
            let result = call.forward();
            let is_map = role == Cuda::Map;
            let handle = if is_map { call.argument(3) } else { call.pointee(0, 0) };
            let mut book = probe.ledger.book();
            if let Some(memory) = book.find(handle_key(handle)).filter(|_| call.succeeded()) {
                book.count_users(memory, 1);
                if is_map {
                    let (kind, bytes) = (MemoryKind::Mapping, call.argument(1));
                    let mapping = Allocation { address: first, bytes, kind: kind as u8, ..Allocation::default() };
                    book.add(Key::of(kind, first), mapping, memory.cell);
                    book.set_address(memory, first);
                }
            }
            result
        }
    }
}

impl Book {
    /// Virtual memory lasts until its last handle is released and its last mapping is gone.
    fn count_users(&mut self, memory: Ticket, change: i32) {
        let Some(link) = self.link(memory.cell) else { return };
        link.owner = link.owner.saturating_add_signed(change);
        if link.owner == 0 {
            self.remove(memory);
        }
    }
}

fn settle(call: &Call, key: Key, allocation: Allocation, owner: u32) {
    match call.record.result {
        0 => _ = call.probe.ledger.book().add(key, allocation, owner),
        OUT_OF_MEMORY => call.probe.allocation_failed(allocation),
        _ => {}
    }
}

fn allocate(call: &mut Call, kind: MemoryKind, address: impl Fn(&Call) -> u64) -> u64 {
    let mut device = None;
    if kind == MemoryKind::Pooled
        && let Some(place) = Place::of(call)
    {
        // Under capture this only adds a node to a graph.
        if place.is_capturing() {
            call.record.flags |= Record::CAPTURED;
            return call.forward();
        }
        if let Some(stream) = place.stream(call) {
            call.on(stream);
            device = Some(call.record.device);
        }
    }
    let result = call.forward();
    let bytes = match kind {
        MemoryKind::Pitched => call.pointee(1, 0).max(call.argument(2)).wrapping_mul(call.argument(3)),
        _ => call.argument(1),
    };
    let context = Driver::get(call.target.real).and_then(|driver| call.probe.contexts.get(driver, driver.context()?));
    let device = device.or(context.map(|(_, context)| context.device())).unwrap_or(0);
    let allocation =
        call.allocation(kind, address(call), bytes, if kind == MemoryKind::Pinned { HOST } else { device });
    if bytes != 0 {
        settle(call, Key::address(allocation.address), allocation, context.map_or(0, |(index, _)| index as u32 + 1));
    }
    result
}

fn free_on_stream(call: &mut Call) -> u64 {
    let probe = call.probe;
    let ticket = call.freeing(Key::address(call.argument(0)));
    let mut callback = ticket.and_then(|ticket| Callback::new(move || probe.ledger.book().remove(ticket)));
    let result = work::queue(call, Task::Free, Size::None, &mut callback);
    if let Some(ticket) = ticket.filter(|_| call.succeeded() && call.record.flags & Record::CAPTURED == 0) {
        match callback.is_none() && call.record.flags & Record::QUEUED != 0 {
            true => probe.ledger.book().request_free(ticket),
            false => probe.ledger.book().remove(ticket),
        }
    }
    result
}

fn create(call: &mut Call) -> u64 {
    const ON_A_DEVICE: u32 = 1;
    let result = call.forward();
    let properties = call.argument(2);
    if matches!(call.record.result, 0 | OUT_OF_MEMORY) && properties != 0 {
        // SAFETY: the location in a CUmemAllocationProp that the driver has accepted.
        let [place, ordinal] = unsafe { crate::os::peek::<[u32; 2]>(properties + 8) };
        let device = if place == ON_A_DEVICE { ordinal as i32 } else { HOST };
        let allocation = call.allocation(MemoryKind::Virtual, 0, call.argument(1), device);
        settle(call, Key::of(MemoryKind::Virtual, call.pointee(0, 0)), allocation, 1);
    }
    result
}

/// One call may take away many mappings that lie side by side.
fn unmap(call: &mut Call) -> u64 {
    let result = call.forward();
    let (mut address, mut book) = (call.argument(0), call.probe.ledger.book());
    let end = if call.succeeded() { address.saturating_add(call.argument(1)) } else { 0 };
    while address < end
        && let Some(mapping) = book.find(Key::of(MemoryKind::Mapping, address))
    {
        address = address.saturating_add(book.read(mapping.cell).map_or(u64::MAX, |mapping| mapping.bytes));
        let memory = book.link(mapping.cell).map_or(0, |link| link.owner);
        book.remove(mapping);
        if let Some(memory) = book.ticket(memory) {
            book.count_users(memory, -1);
        }
    }
    result
}

/// The index of the `c10::Device` that ends the arguments, if it is a CUDA device.
#[inline]
pub(in crate::inside) fn tensor_device(entry: &Entry, arguments: Passed) -> Option<i32> {
    const CUDA: u8 = 1;
    let [kind, index, ..] = arguments.get(entry.arity.wrapping_sub(1)).to_le_bytes();
    (kind == CUDA).then_some(i32::from(index as i8).max(0))
}

/// `c10::reportMemoryUsageToProfiler` and `reportOutOfMemoryToProfiler`, which run under the allocator's lock.
pub(in crate::inside) fn note_tensor(call: &mut Call) -> u64 {
    let (probe, [first, size, _, reserved]) = (call.probe, call.arguments.first());
    let (kind, device) = (MemoryKind::Tensor, tensor_device(call.target.entry, call.arguments).unwrap_or(0));
    if call.target.entry.role == Role::TensorFailure {
        probe.allocation_failed(call.allocation(kind, 0, first, device));
    } else {
        let allocation = (size as i64 > 0).then(|| call.allocation(kind, first, size, device));
        let mut book = probe.ledger.book();
        probe.ledger.totals(device as i16).inspect(|totals| totals.allocator_reserved.set(reserved));
        if let Some(ticket) = book.find(Key::of(kind, first)) {
            book.remove(ticket);
        }
        allocation.map(|allocation| book.add(Key::of(kind, first), allocation, 0));
    }
    let result = call.forward();
    call.record.result = 0;
    result
}
