//! What a thread's Python variables hold that the kernel knows too: sockets, and the names of files.

use python::{Frame, Reach, Surveyor};

const MOST_FRAMES: usize = 32;
const MOST_OBJECTS: usize = 512;

/// The descriptors of the sockets in the frames' variables, or in the attributes of a `self`.
pub fn sockets<'a>(python: &Surveyor, frames: impl Iterator<Item = &'a Frame>) -> Vec<u32> {
    let heap = &python.heap;
    let variables = frames.take(MOST_FRAMES).filter(|frame| *frame.code.function != *"<module>");
    let objects = variables.flat_map(|frame| heap.variables(frame)).flat_map(|(name, object)| {
        let attributes = (*name == *"self").then(|| heap.attributes(object)).flatten();
        attributes.into_iter().flatten().map(|attribute| attribute.1).chain([object])
    });
    let is_socket = |&object: &u64| ["socket", "SSLSocket"].iter().any(|name| heap.is_named(object, name));
    objects.filter(is_socket).filter_map(|socket| heap.int(socket, heap.layout.object_body)?.try_into().ok()).collect()
}

/// The strings nearest to the frames.
pub fn texts<'a>(python: &Surveyor, frames: impl Iterator<Item = &'a Frame>) -> Vec<String> {
    let mut reach = Reach::new(python, false);
    frames.take(MOST_FRAMES).for_each(|frame| reach.add_frame(frame));
    reach.take(MOST_OBJECTS).filter_map(|object| Some(python.heap.string(object)?.to_string())).collect()
}
