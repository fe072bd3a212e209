//! Takes an intercepted call to its back end.

use core::sync::atomic::Ordering::Relaxed;

use super::arch::{Frame, Outcome, Passed, Wrappers};
use super::bind::{self, Target};
use super::call::Call;
use super::probe::Probe;
use super::threads::Thread;
use super::{cuda, lookup, opencl, poller};
use crate::shared::calls::Role;
use crate::shared::ring::Word;

/// # Safety
/// `frame` is that of a call to the wrapper with this binding.
pub unsafe extern "C" fn dispatch(frame: *mut Frame, binding: u32, wrappers: Wrappers) -> Outcome {
    let Some(target) = bind::target(binding as usize) else { return Outcome::result(0) };
    // SAFETY: the caller's promise.
    let (entry, arguments) = (target.entry, unsafe { Passed::new(frame, target.entry.arity) });
    let probe = match entry.role {
        _ if target.is_unbound => {
            lookup::report_unknown(entry.symbol().as_bytes(), 0);
            None
        }
        Role::Resolve => return Outcome::result(lookup::resolve(target.real, &arguments.first(), wrappers)),
        Role::Tensor | Role::TensorFailure if cuda::tensor_device(entry, arguments).is_none() => None,
        _ => Probe::started(),
    };
    let followed = probe.and_then(|probe| Some((probe, probe.threads.current()?)));
    let Some((probe, thread)) = followed.filter(|(_, thread)| !is_runtimes_own(thread, &target)) else {
        return Outcome::jump(target.real);
    };
    if !probe.used.load(Relaxed) {
        probe.used.store(true, Relaxed);
        probe.store.shared.header.used.set(1);
    }
    Outcome::result(Call::new(probe, thread, &target, arguments).run(
        #[inline(always)]
        |call| intercept(call),
    ))
}

#[inline(always)]
fn intercept(call: &mut Call) -> u64 {
    let result = match call.target.entry.role {
        Role::Cuda(role) => cuda::intercept(call, role),
        Role::OpenCl(role) => opencl::intercept(call, role),
        Role::Legacy(role) => cuda::intercept_legacy(call, role),
        Role::Tensor | Role::TensorFailure => cuda::note_tensor(call),
        Role::Plain | Role::Resolve => call.forward(),
    };
    // A program that finds no GPU gets no thread of ours.
    if call.succeeded() {
        call.probe.worker.start();
    }
    if call.record.stream != 0 {
        poller::start(call.probe);
    }
    result
}

/// A call within a call is the same one again, from another interposer, or the driver at work. But the legacy runtime
/// sits on the driver, and OpenCL runs the program's callbacks.
#[inline]
fn is_runtimes_own(thread: &Thread, target: &Target) -> bool {
    thread.outer_call().is_some_and(|outer| match outer.entry.c_symbol.as_bytes() {
        [b'c', b'u', b'A'..=b'Z', ..] => true,
        _ => outer.index == target.index,
    })
}
