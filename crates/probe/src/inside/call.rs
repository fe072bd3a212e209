//! One intercepted call, from its arrival to its record.

use core::sync::atomic::Ordering::Relaxed;

use super::arch::{self, Arguments, Caller, Frame};
use super::bind::{self, Target};
use super::stack::Depth;
use super::threads::Thread;
use super::{Probe, cuda, opencl, resolve};
use crate::os;
use crate::shared::calls::{Cuda, Role, Size};
use crate::shared::requests::{Config, Topic};
use crate::shared::ring::Word;
use crate::shared::{RECORD_WORDS, Record};

pub struct Call<'a> {
    pub probe: &'static Probe,
    pub thread: &'static Thread,
    pub target: &'a Target,
    /// A back end may change them before [`Self::forward`].
    pub arguments: Arguments,
    pub caller: Caller,
    pub audience: Audience,
    /// What the back end has learnt of the call.
    pub record: Record,
}

/// The requests that were open when a call began, as a bit for each slot.
#[derive(Clone, Copy, Default)]
pub struct Audience {
    pub calls: u16,
    pub device: u16,
    pub stacks: bool,
}

pub extern "C" fn dispatch(frame: &Frame, binding: u32) -> u64 {
    let caller = frame.caller();
    let Some(target) = bind::target(binding as usize, caller.pc) else { return 0 };
    let (entry, arguments) = (target.entry, || frame.arguments(target.entry.arity));
    if target.real == 0 {
        return if entry.is_opencl() { opencl::absent(entry) } else { cuda::NOT_FOUND };
    }
    let probe = match entry.role {
        Role::Resolve => return resolve::resolve(target.real, &arguments()),
        Role::Tensor | Role::TensorFailure if cuda::tensor_device(entry, &arguments()).is_none() => None,
        _ => Probe::started(),
    };
    let followed = probe.and_then(|probe| Some((probe, probe.thread()?)));
    let Some((probe, thread)) = followed.filter(|(_, thread)| !is_runtimes_own(thread, &target)) else {
        // SAFETY: the program's own call.
        return unsafe { arch::invoke(target.real, &arguments()) };
    };
    if !probe.used.load(Relaxed) {
        probe.used.store(true, Relaxed);
        probe.shared().header.used.set(1);
    }
    let (audience, record) = (Audience::default(), Record::default());
    Call { probe, thread, target: &target, arguments: frame.arguments(entry.arity), caller, audience, record }.run()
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

impl Call<'_> {
    #[inline]
    fn run(&mut self) -> u64 {
        let (shown, role) = (self.thread.shown(), self.target.entry.role);
        let (outer, outer_shown) = (self.thread.inside.replace(self.target), shown.call.read(Relaxed));
        self.record.start_ns = os::coarse_ns();
        let is_logged = !matches!(role, Role::Tensor | Role::TensorFailure | Role::Cuda(Cuda::QueryStream));
        if is_logged && self.probe.shared().requests.active.get() != 0 {
            self.find_audience();
        }
        shown.since_ns.write(self.record.start_ns, Relaxed);
        shown.stream.write(0, Relaxed);
        shown.call.set(u64::from(self.target.index) + 1);

        let result = match role {
            Role::Cuda(role) => cuda::intercept(self, role),
            Role::OpenCl(role) => opencl::intercept(self, role),
            Role::Legacy(role) => cuda::intercept_legacy(self, role),
            Role::Tensor | Role::TensorFailure => cuda::note_tensor(self),
            Role::Plain | Role::Resolve => self.forward(),
        };

        if self.audience.calls != 0 {
            self.log();
        }
        // A program that finds no GPU gets no thread of ours.
        if self.record.result == 0 {
            self.probe.start_worker();
        }
        shown.call.set(outer_shown);
        self.thread.inside.set(outer);
        result
    }

    fn find_audience(&mut self) {
        let now = os::now_ns();
        for (index, slot) in self.probe.shared().requests.in_use() {
            if let Some((_, config)) = slot.request().filter(|(_, config)| config.covers(now)) {
                self.audience.calls |= u16::from(config.kind.wants(Topic::HostCall)) << index;
                self.audience.device |= u16::from(config.kind.wants(Topic::DeviceWork)) << index;
                self.audience.stacks |= config.kind.wants_stacks();
            }
        }
        if self.audience.calls != 0 {
            self.record.start_ns = now;
            self.record.correlation = self.probe.last_correlation.add(1).wrapping_add(1);
        }
    }

    fn log(&mut self) {
        self.record.end_ns = os::now_ns();
        (self.record.call, self.record.tid) = (self.target.index, self.thread.tid.get());
        let stack = if self.audience.stacks { self.stack() } else { 0 };
        self.probe.offer(self.audience.calls.into(), Topic::HostCall, self.record.start_ns, |config| {
            Record { stack: if config.kind.wants_stacks() { stack } else { 0 }, ..self.record }.into()
        });
    }

    /// Makes the real call. Its result counts as a status unless the back end says otherwise.
    #[inline]
    pub fn forward(&mut self) -> u64 {
        // SAFETY: the program's own call, or one with arguments of ours in the same roles.
        let result = unsafe { arch::invoke(self.target.real, &self.arguments) };
        self.record.result = result as i32;
        result
    }

    #[inline]
    pub fn succeeded(&self) -> bool {
        self.record.result == 0
    }

    #[inline]
    pub fn argument(&self, index: u8) -> u64 {
        self.arguments.get(usize::from(index)).copied().unwrap_or(0)
    }

    #[inline]
    pub fn set_argument(&mut self, index: u8, value: u64) {
        if let Some(argument) = self.arguments.get_mut(usize::from(index)) {
            *argument = value;
        }
    }

    /// A word from where an argument points, once the runtime has accepted the pointer; otherwise zero.
    #[inline]
    pub fn pointee(&self, argument: u8, word: u64) -> u64 {
        let address = self.argument(argument);
        // SAFETY: the call succeeded, so the runtime has read or written this word itself.
        if self.succeeded() && address != 0 { unsafe { os::peek(address.wrapping_add(8 * word)) } } else { 0 }
    }

    /// Only after the call.
    pub fn bytes(&self, size: Size) -> u64 {
        match size {
            Size::None => 0,
            Size::Count(count, each) => self.argument(count).wrapping_mul(each.into()),
            Size::Area(width, each) => self.bytes(Size::Count(width, each)).wrapping_mul(self.argument(width + 1)),
            Size::Extent { argument, offset, words } => {
                (offset..offset + words).map(|word| self.pointee(argument, word.into())).fold(1, u64::wrapping_mul)
            }
            Size::Batch if !self.succeeded() => 0,
            Size::Batch => (0..self.argument(3)).map(|word| self.pointee(2, word)).fold(0, u64::wrapping_add),
        }
    }

    /// The whole stack of the call.
    pub fn stack(&mut self) -> u32 {
        if self.record.stack == 0 {
            self.record.stack = self.probe.stack(self.thread, self.caller, Depth::Whole);
        }
        self.record.stack
    }

    /// As much of it as every launch can afford.
    #[inline]
    pub fn site(&mut self) -> u32 {
        if self.audience.stacks { self.stack() } else { self.probe.stack(self.thread, self.caller, Depth::Site) }
    }
}

impl Probe {
    /// Gives a record to each request in `slots` whose own configuration asks for it.
    #[inline]
    pub fn offer(&self, slots: u64, topic: Topic, time_ns: u64, record: impl Fn(Config) -> [u64; RECORD_WORDS]) {
        let shared = self.shared();
        for (index, slot) in shared.requests.among(slots) {
            let Some(buffer) = shared.buffers.get(index) else { continue };
            slot.offer(&buffer.0, |config| {
                (config.kind.wants(topic) && config.covers(time_ns)).then(|| record(config))
            });
        }
    }
}
