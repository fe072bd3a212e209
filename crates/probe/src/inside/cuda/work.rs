//! Calls that queue work. Each is followed by an event of ours, and under a trace is preceded by one too.

use super::markers::{Mark, Marker};
use super::place::Place;
use crate::inside::call::{Call, Queued};
use crate::inside::callback::Callback;
use crate::inside::objects;
use crate::inside::streams::Markers;
use crate::os::{self, Text};
use crate::shared::calls::{Form, Legacy, Size, Task};
use crate::shared::ring::Word;
use crate::shared::{self, Record};

/// `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: u64,
    attributes: u64,
    attribute_count: u32,
}

impl Config {
    fn is_dependent(&self) -> bool {
        const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
        const ATTRIBUTE_BYTES: u64 = 72;
        const MOST_ATTRIBUTES: u32 = 64;
        let count = if self.attributes == 0 { 0 } else { self.attribute_count.min(MOST_ATTRIBUTES) };
        (0..u64::from(count)).any(|index| {
            // SAFETY: the start of a CUlaunchAttribute in the array, which the driver is about to read too.
            let [id, _, value] = unsafe { os::peek::<[u32; 3]>(self.attributes.wrapping_add(index * ATTRIBUTE_BYTES)) };
            id == PROGRAMMATIC_STREAM_SERIALIZATION && value != 0
        })
    }
}

/// What decides where markers may go.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Kernel,
    /// It may start before the kernel ahead of it ends, and an event between the two may prevent that.
    DependentKernel,
    /// The call may block for long after it has queued its work.
    Copy,
    Other,
}

/// The callback is taken if it will be run.
#[inline(never)]
pub fn queue(call: &mut Call, task: Task, size: Size, callback: &mut Option<Callback>) -> u64 {
    let (probe, place) = (call.probe, Place::of(call));
    // With nothing to do the driver may order nothing either, and a marker would.
    if matches!(size, Size::Count(..) | Size::Area(..)) && call.bytes(size) == 0 {
        return call.forward();
    }
    if task == Task::WaitEvent {
        call.record.subject = probe.handles.stream_of_event(call.argument(1));
    }
    let kind = if matches!(task, Task::Copy(_)) { Kind::Copy } else { Kind::Other };
    queue_at(call, place, kind, callback, |call| {
        let result = match task == Task::WaitEvent && probe.captures.is_any_open() {
            true => probe.captures.exclude_markers(&probe.threads, || call.forward()),
            false => call.forward(),
        };
        call.record.bytes = call.bytes(size);
        result
    })
}

#[inline(always)]
fn queue_at(
    call: &mut Call,
    place: Option<Place>,
    kind: Kind,
    callback: &mut Option<Callback>,
    run: impl FnOnce(&mut Call) -> u64,
) -> u64 {
    call.thread.queued.set(call.thread.queued.get().wrapping_add(1));
    let stream = place.and_then(|place| place.stream(call));
    stream.inspect(|&stream| call.on(stream));
    let marker = place.zip(stream).and_then(|(place, stream)| Marker::new(call, place.driver, place.handle, stream));
    // Even when the ring is full, or a chain that has filled it would never leave.
    if let Some(marker) = marker.filter(|_| kind != Kind::DependentKernel) {
        marker.close_chain(call);
    }
    let Some(marker) = marker.filter(|marker| marker.stream.has_room()) else {
        let result = run(call);
        match call.succeeded() {
            true if place.is_some_and(Place::is_capturing) => note_captured(call),
            true => call.lose_track(stream),
            false => {}
        }
        return result;
    };
    let Marker { driver, stream, context, .. } = marker;

    // Once a stream has had one dependent kernel, any of its kernels may be followed by another.
    let is_chained = kind == Kind::DependentKernel || kind == Kind::Kernel && stream.has(shared::Stream::DEPENDENT);
    let expected = stream.next_position();
    let is_timed = call.audience.device != 0 && !is_chained && call.probe.contexts.may_time();
    let start = if is_timed { marker.record(call, true).event() } else { 0 };
    let turn = context.order.take_turn(stream);
    let others = (kind == Kind::Copy).then(|| context.order.calls_of_others(stream));

    let result = run(call);

    // A marker now would come after what other threads queued while the call blocked, and would wait for that too.
    let is_late = others.is_some_and(|others| others != context.order.calls_of_others(stream));
    let end = match () {
        _ if !call.succeeded() => Mark::Nothing,
        _ if is_chained || is_late => marker.obstacle(call).unwrap_or(Mark::Nothing),
        _ => marker.record(call, start != 0),
    };
    let mut markers = Markers { start, end: end.event() };
    if markers.end == 0 {
        context.put_back(driver, core::mem::take(&mut markers.start), true);
    }
    let queued = Queued { markers, expected, turn, unseen_waits: call.probe.contexts.waits.get() };
    if !call.succeeded() {
        context.order.give_back(turn);
    } else if end == Mark::Captured {
        note_captured(call);
    } else if call.submit(stream, queued, callback) {
        marker.note_submitted(markers.end != 0);
        if kind == Kind::DependentKernel && !stream.has(shared::Stream::DEPENDENT) {
            stream.shown.flags.modify(|flags| Some(flags | shared::Stream::DEPENDENT));
        }
    } else {
        context.recycle(driver, markers);
        call.lose_track(Some(stream));
    }
    result
}

fn note_captured(call: &mut Call) {
    call.record.flags |= Record::CAPTURED;
    call.record.stream = 0;
}

#[inline(never)]
pub fn launch(call: &mut Call, form: Form) -> u64 {
    let mut redirected;
    let (place, kind) = if form == Form::Config && call.argument(0) != 0 {
        // SAFETY: cuLaunchKernelEx takes a pointer to one.
        let config = unsafe { os::peek::<Config>(call.argument(0)) };
        (call.record.grid, call.record.block, call.record.shared_bytes) =
            (config.grid, config.block, config.shared_bytes);
        let mut place = Place::new(call, config.stream);
        if let Some(private) = place.and_then(|place| place.private(call)) {
            (place, redirected) = (Some(private), Config { stream: private.handle, ..config });
            call.set_argument(0, &raw mut redirected as u64);
        }
        (place, if config.is_dependent() { Kind::DependentKernel } else { Kind::Kernel })
    } else {
        if call.audience.calls != 0 {
            describe_dimensions(call, form);
        }
        (Place::of(call), Kind::Kernel)
    };
    let function = call.argument((form == Form::Config).into());
    queue_at(
        call,
        place,
        kind,
        &mut None,
        #[inline(always)]
        |call| {
            let (result, probe) = (call.forward(), call.probe);
            call.record.subject = probe.handles.name_of(&probe.store, call.target.real, function, call.succeeded());
            result
        },
    )
}

fn describe_dimensions(call: &mut Call, form: Form) {
    let number = |index| call.argument(index) as u32;
    (call.record.grid, call.record.block, call.record.shared_bytes) = match form {
        Form::Arguments => ([number(1), number(2), number(3)], [number(4), number(5), number(6)], number(7)),
        Form::Grid => ([number(1), number(2), 1], [0; 3], 0),
        Form::Config | Form::Single => ([1; 3], [0; 3], 0),
    };
}

/// `cudaConfigureCall`, `cudaSetupArgument` and `cudaLaunch`, from before CUDA 9.2.
#[inline(never)]
pub(in crate::inside) fn intercept_legacy(call: &mut Call, role: Legacy) -> u64 {
    if role == Legacy::Configure {
        call.thread.configuration.set(call.arguments.first());
    }
    // A dim3 takes two registers.
    let [grid_xy, grid_z, block_xy, block_z, shared_bytes, stream] = call.thread.configuration.get();
    let dimensions = |xy: u64, z: u64| [xy as u32, (xy >> 32) as u32, z as u32];
    (call.record.grid, call.record.block) = (dimensions(grid_xy, grid_z), dimensions(block_xy, block_z));
    call.record.shared_bytes = shared_bytes as u32;
    let queued = call.thread.queued.get();
    let result = call.forward();
    if role == Legacy::Configure || !call.succeeded() {
        return result;
    }
    // The argument is the kernel's stub in the host's code, which has the kernel's name.
    let stub = call.argument(0);
    let name = call.probe.handles.names.get_or(stub, || {
        let mut name = Text::<1024>::of(&[objects::symbol_at(stub)]);
        if name.as_bytes().is_empty() {
            name.push(b"0x");
            name.push_number::<16>(stub);
        }
        Some(call.probe.store.text(name.as_bytes()).into())
    });
    call.record.subject = name.unwrap_or(0) as u32;
    // A runtime that went through the driver's own entry point has had its launch counted there.
    if call.thread.queued.get() == queued {
        let place = Place::new(call, stream);
        let audience = core::mem::take(&mut call.audience.device);
        queue_at(call, place, Kind::Kernel, &mut None, |call| {
            // Too late for a start event: the work is followed, and has no times.
            call.audience.device = audience;
            result
        });
    }
    result
}
