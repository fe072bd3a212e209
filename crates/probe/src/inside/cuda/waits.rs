//! Calls that wait for work, or record an event for others to wait for.

use super::driver::Driver;
use super::markers::{self, Marker};
use super::place::Place;
use crate::inside::call::Call;
use crate::shared::MAX_CONTEXTS;
use crate::shared::ring::Word;

/// The legacy stream stands for the blocking streams too, so it is of interest before it has work of its own.
fn marker(call: &mut Call) -> Option<Marker> {
    let place = Place::of(call)?;
    let stream = if place.is_legacy() { place.stream(call) } else { place.known_stream(call) }?;
    call.on(stream);
    Marker::new(call, place.driver, place.handle, stream)
}

pub fn on_stream(call: &mut Call, blocks: bool) -> u64 {
    if let Some(marker) = marker(call).filter(|_| blocks) {
        marker.close_chain_if_apart(call);
    }
    call.forward()
}

pub fn record_event(call: &mut Call) -> u64 {
    let marker = marker(call).inspect(|marker| marker.close_chain(call));
    let result = call.forward();
    if call.succeeded() {
        // On the legacy stream it orders the blocking streams, as work does.
        marker.map(|marker| marker.context.order.take_turn(marker.stream));
        call.probe.handles.note_recorded(call.argument(0), call.record.stream);
    }
    result
}

pub fn sync_context(call: &mut Call) -> u64 {
    let probe = call.probe;
    let Some(driver) = Driver::get(call.target.real) else { return call.forward() };
    let current = driver.context();
    let named = Some(call.argument(0)).filter(|&handle| call.target.entry.arity == 1 && handle != 0);
    let Some(handle) = named.or(current) else { return call.forward() };

    let of_green = probe.streams.all().find(|stream| stream.lane.green.get() == handle);
    let index = of_green.map(|stream| stream.lane.context.get());
    let Some(index) = index.or_else(|| Some(probe.contexts.known(handle)?.0 as u64)) else {
        // A number that no stream has.
        call.within(0, MAX_CONTEXTS as u64 + 1);
        return call.forward();
    };
    call.within(0, index + 1);
    // During a capture the call fails, and waits for nothing.
    for stream in
        probe.streams.all().filter(|stream| stream.lane.context.get() == index && !probe.captures.is_any_open())
    {
        if of_green.is_none() || stream.lane.green.get() == handle {
            markers::close_chain_of(call, stream, current == Some(handle));
        }
    }
    call.forward()
}
