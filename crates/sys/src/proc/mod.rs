//! The files of one process or thread under /proc.

mod dir;
mod maps;
mod sockets;
mod stat;
mod syscall;

pub use dir::{Dir, all_pids, is_gone, is_hidden, robust_list};
pub use maps::Mapping;
pub use sockets::{Protocol, Socket};
pub use stat::{Schedule, Stat, Status};
pub use syscall::{Blocked, Syscall};
