//! Go. Its goroutines are not read, so any of them may be held up behind a thread that rests.

use facts::Facts;

use crate::runtime::{Runtime, mark_unread};

pub struct Go;

impl Runtime for Go {
    fn explain(&self, facts: &mut Facts) {
        mark_unread(facts, &["runtime.mstart", "runtime.mcall"], "goroutines");
    }
}
