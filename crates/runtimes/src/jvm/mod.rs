//! HotSpot. A parked thread may wait for work or for a lock, and which is not read.

use facts::Facts;

use crate::runtime::{Runtime, mark_unread};

pub struct Jvm;

impl Runtime for Jvm {
    fn explain(&self, facts: &mut Facts) {
        mark_unread(facts, &["Unsafe_Park"], "the locks of java.util.concurrent");
    }
}
