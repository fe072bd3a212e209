//! The one definition of motion, for `why`, `diff` and the watchdog.
//!
//! Motion is the program's work advancing: its place, its variables, a loop counter, a collective's number, work on a
//! device. A spin, a retry or a runtime's housekeeping is none, however busy.

mod activity;
mod between;
mod summary;

pub use activity::{
    Activity, Advance, advance_of_process, is_in_rut, is_short_sleep, only_sleeps, only_times_out, stalled_work,
    wakes_only_by_timeout,
};
pub use between::{Change, Count, Movement, between};
pub use summary::{Summary, summarise, write_summaries};
