//! Waits whose other end capture has found.

use facts::Party;
use model::{Blocker, Holder, Thread};

pub fn of(thread: &Thread) -> Option<&Blocker> {
    thread.wait.as_ref()?.on.as_ref()
}

pub fn parties<'a>(blocker: &Blocker) -> impl Iterator<Item = Party<'a>> {
    blocker.holders.iter().map(|holder| match *holder {
        Holder::Thread(tid) => Party::Thread(tid),
        Holder::Process(pid) => Party::Process(pid),
        Holder::Exited(tid) => Party::Gone(Some(tid)),
        Holder::Outside => Party::Outside,
    })
}
