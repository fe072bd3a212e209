//! What the readers of all processes have in common.

use std::sync::{Arc, OnceLock};

use symbols::Debuginfod;
use sys::bpf::TaskRegisters;

use super::options::Options;
use super::sockets;
use crate::space::Modules;

pub struct Shared {
    pub options: Options,
    pub modules: Arc<Modules>,
    pub servers: Option<Arc<Debuginfod>>,
    pub bpf: OnceLock<Option<TaskRegisters>>,
    pub sockets: sockets::Namespaces,
}
