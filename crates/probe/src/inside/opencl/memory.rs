//! OpenCL's buffers and shared virtual memory.

use super::loader::Loader;
use super::work::{enqueue, forward};
use crate::inside::call::Call;
use crate::inside::callback::Callback;
use crate::inside::ledger::Key;
use crate::inside::probe::Probe;
use crate::os;
use crate::shared::calls::{OpenCl, Size};
use crate::shared::{MAX_DEVICES, MemoryKind};

const CONTEXT_DEVICES: u32 = 0x1081;
/// Allocation failure, out of resources, out of host memory, and larger than the device allows.
const FOR_WANT_OF_MEMORY: [i32; 4] = [-4, -5, -6, -61];

pub fn intercept(call: &mut Call, loader: &Loader, role: OpenCl) -> u64 {
    let probe = call.probe;
    match role {
        OpenCl::CreateBuffer(size) => {
            let (buffer, kind) = (forward(call), MemoryKind::Buffer);
            let failed = call.argument(size) != 0 && FOR_WANT_OF_MEMORY.contains(&call.record.result);
            // A buffer goes when its last reference does, which may be a command's or a sub-buffer's.
            if failed || buffer != 0 && (loader.on_destruction)(buffer, destroyed, 0) == 0 {
                settle(call, loader, kind, buffer, call.argument(size));
            }
            buffer
        }
        OpenCl::SvmAllocate => {
            let address = call.forward();
            call.record.result = if address == 0 { FOR_WANT_OF_MEMORY[0] } else { 0 };
            if call.argument(0) != 0 && call.argument(2) != 0 {
                settle(call, loader, MemoryKind::Svm, address, call.argument(2));
            }
            address
        }
        OpenCl::SvmFree => {
            call.freeing(Key::of(MemoryKind::Svm, call.argument(1)))
                .inspect(|&ticket| probe.ledger.book().remove(ticket));
            call.forward();
            call.record.result = 0;
            0
        }
        _ => free_on_queue(call, loader),
    }
}

/// A context of several devices counts as its first.
fn settle(call: &mut Call, loader: &Loader, kind: MemoryKind, name: u64, bytes: u64) {
    let mut devices = [0u64; MAX_DEVICES];
    (loader.context_info)(
        call.argument(0),
        CONTEXT_DEVICES,
        size_of_val(&devices),
        devices.as_mut_ptr().cast(),
        &mut 0,
    );
    let allocation = call.allocation(kind, name, bytes, call.probe.opencl.ordinal(devices[0]));
    match name {
        0 => call.probe.allocation_failed(allocation),
        _ => _ = call.probe.ledger.book().add(Key::of(kind, name), allocation, 0),
    }
}

extern "C" fn destroyed(buffer: u64, _: u64) {
    if let Some(mut book) = Probe::current().map(|probe| probe.ledger.book())
        && let Some(ticket) = book.find(Key::of(MemoryKind::Buffer, buffer))
    {
        book.remove(ticket);
    }
}

fn free_on_queue(call: &mut Call, loader: &Loader) -> u64 {
    let (probe, [_, count, list, own_function]) = (call.probe, call.arguments.first());
    // With a function of its own, the program frees them itself.
    let count = if own_function == 0 && list != 0 { count as u32 } else { 0 };

    let mut tickets = [None; 64];
    for (place, index) in tickets.iter_mut().zip(0..u64::from(count)) {
        // SAFETY: the call takes an array of that many pointers.
        *place = call.freeing(Key::of(MemoryKind::Svm, unsafe { os::peek(list + 8 * index) }));
    }
    let remove_all = move || tickets.into_iter().flatten().for_each(|ticket| probe.ledger.book().remove(ticket));
    let mut callback = Callback::new(remove_all);
    let had_callback = callback.is_some();
    let result = enqueue(call, loader, Size::None, &mut callback);
    if call.succeeded() {
        match had_callback && callback.is_none() {
            true => tickets.into_iter().flatten().for_each(|ticket| probe.ledger.book().request_free(ticket)),
            false => remove_all(),
        }
        // Those past the first 64 leave the ledger at once.
        for index in tickets.len() as u64..u64::from(count) {
            call.freeing(Key::of(MemoryKind::Svm, call.pointee(2, index)))
                .inspect(|&ticket| probe.ledger.book().remove(ticket));
        }
    }
    result
}
