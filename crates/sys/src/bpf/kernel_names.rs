//! The names of single kernel addresses. Listing them all in /proc/kallsyms takes the kernel a tenth of a second.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use super::loader::{self, MAP_VALUE, Map};
use crate::result::checked;

const OBJECT: &[u8] = include_bytes!("kernel_names.bpf.o");

const PROG_TEST_RUN: u32 = 10;
const PROG_TYPE_SYSCALL: u32 = 31;
const SLEEPABLE: u32 = 1 << 4;

pub struct KernelNames(OwnedFd);

#[repr(C)]
struct Query {
    address: u64,
    name: [u8; 128],
}

#[repr(C)]
struct Run {
    program: u32,
    unused: [u32; 9],
    context_size: u64,
    context: u64,
}

impl KernelNames {
    /// Needs Linux 5.14, and CAP_BPF with CAP_PERFMON.
    pub fn load() -> io::Result<Self> {
        let format = Map::constant(*b"%ps\0")?;
        let values = [("as_symbol", MAP_VALUE, format.number())];
        loader::load(OBJECT, "syscall", PROG_TYPE_SYSCALL, SLEEPABLE, &values).map(Self)
    }

    pub fn name(&self, address: u64) -> Option<String> {
        let mut query = Query { address, name: [0; 128] };
        let (program, context) = (self.0.as_raw_fd() as u32, &raw mut query as u64);
        let mut run = Run { program, unused: [0; 9], context_size: size_of::<Query>() as u64, context };
        // SAFETY: `Run` is the start of this command's attributes, and the kernel writes only to it and to `query`.
        checked(unsafe { libc::syscall(libc::SYS_bpf, PROG_TEST_RUN, &raw mut run, size_of::<Run>()) }).ok()?;
        // A module's name may follow, and an address without a name is written as a number.
        let name = str::from_utf8(query.name.split(|&byte| byte == 0 || byte == b' ').next()?).ok()?;
        (!name.is_empty() && !name.starts_with("0x")).then(|| name.into())
    }
}
