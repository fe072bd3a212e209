//! OpenMP, and the pools of numerical libraries that behave like it.

mod time;

use facts::{ByStack, Facts, Purpose, Role};

use crate::runtime::{Runtime, starts_with_any};

/// Their idle workers may be set to spin.
const LIBRARIES: [&str; 6] = ["libgomp", "libiomp", "libomp", "libopenblas", "libscipy_openblas", "libtbb"];
/// How many frames lie between a pool's loop and where its idle worker is found.
const WAITING_DEPTH: usize = 3;

pub struct OpenMp;

impl Runtime for OpenMp {
    fn explain(&self, facts: &mut Facts) {
        let mut in_pool = ByStack::default();
        for actor in facts.actors.iter_mut().filter(|actor| !actor.is_main()) {
            let mut innermost = actor.frames.iter().take(WAITING_DEPTH);
            if *in_pool.get(actor.frames, || innermost.any(|frame| starts_with_any(&frame.module, &LIBRARIES))) {
                actor.purpose = Purpose::SpinningHelper;
            }
        }
    }

    fn role(&self, _: &model::Process, frame: &model::Frame) -> Option<Role> {
        starts_with_any(&frame.module, &LIBRARIES).then_some(Role::Template)
    }

    fn meaning(&self, location: &model::profile::Location) -> Option<facts::Meaning> {
        time::meaning(location)
    }
}
