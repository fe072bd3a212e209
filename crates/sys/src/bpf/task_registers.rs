//! All the registers of a blocked thread, from a BPF task iterator.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};

use super::btf;
use super::loader::create;

const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const ITER_CREATE: u32 = 33;
const PROG_TYPE_TRACING: u32 = 26;
const TRACE_ITER: u32 = 28;

/// The part of `pt_regs` that holds the user's registers.
const WORDS: usize = if cfg!(target_arch = "aarch64") { 34 } else { 21 };
const BYTES: i32 = WORDS as i32 * 8;

const fn instruction(opcode: u8, destination: u8, source: u8, offset: i16, immediate: i32) -> u64 {
    opcode as u64 | ((destination | source << 4) as u64) << 8 | (offset as u16 as u64) << 16 | (immediate as u64) << 32
}

const LOAD: u8 = 0x79;
const MOVE: u8 = 0xbf;
const SET: u8 = 0xb7;
const ADD: u8 = 0x07;
const JUMP_IF: u8 = 0x15;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

/// It reads no field of a kernel structure but the iterator's own context, so one program fits every kernel.
const PROGRAM: [u64; 17] = [
    instruction(MOVE, 6, 1, 0, 0),
    // if (!ctx->task) return 0;
    instruction(LOAD, 1, 6, 8, 0),
    instruction(JUMP_IF, 1, 0, 12, 0),
    // bpf_probe_read_kernel(copy, BYTES, bpf_task_pt_regs(ctx->task));
    instruction(CALL, 0, 0, 0, 175),
    instruction(MOVE, 3, 0, 0, 0),
    instruction(MOVE, 1, 10, 0, 0),
    instruction(ADD, 1, 0, 0, -BYTES),
    instruction(SET, 2, 0, 0, BYTES),
    instruction(CALL, 0, 0, 0, 113),
    // bpf_seq_write(ctx->meta->seq, copy, BYTES);
    instruction(LOAD, 1, 6, 0, 0),
    instruction(LOAD, 1, 1, 0, 0),
    instruction(MOVE, 2, 10, 0, 0),
    instruction(ADD, 2, 0, 0, -BYTES),
    instruction(SET, 3, 0, 0, BYTES),
    instruction(CALL, 0, 0, 0, 127),
    // return 0;
    instruction(SET, 0, 0, 0, 0),
    instruction(EXIT, 0, 0, 0, 0),
];

#[repr(C)]
#[derive(Default)]
struct Load {
    program_type: u32,
    length: u32,
    instructions: u64,
    license: u64,
    unused: [u32; 11],
    attach_type: u32,
    unused_too: [u32; 9],
    attach_btf_id: u32,
}

#[repr(C)]
#[derive(Default)]
struct Link {
    program: u32,
    target: u32,
    attach_type: u32,
    flags: u32,
    iterator_info: u64,
    iterator_info_length: u64,
}

pub struct TaskRegisters(OwnedFd);

impl TaskRegisters {
    /// Needs Linux 6.1 with BTF, and CAP_BPF with CAP_PERFMON.
    pub fn load() -> io::Result<Self> {
        let mut load = Load {
            program_type: PROG_TYPE_TRACING,
            length: PROGRAM.len() as u32,
            instructions: PROGRAM.as_ptr() as u64,
            // The kernel offers these helpers only to programs that the GPL can cover, as it can MIT's.
            license: c"Dual MIT/GPL".as_ptr() as u64,
            attach_type: TRACE_ITER,
            ..Load::default()
        };
        // SAFETY: `Load` is the start of PROG_LOAD's attributes, and points to constants.
        let try_load = |load: &Load| unsafe { create(PROG_LOAD, load) };
        // Without an attachment it cannot load, but a denial comes first and saves reading the BTF.
        if let Err(error) = try_load(&load)
            && error.raw_os_error() != Some(libc::EINVAL)
        {
            return Err(error);
        }
        let types = std::fs::read("/sys/kernel/btf/vmlinux")?;
        // An older kernel ignores the thread id, and would visit every task on the machine.
        load.attach_btf_id = btf::type_id(&types, btf::ENUM, "bpf_iter_task_type")
            .and_then(|_| btf::type_id(&types, btf::FUNC, "bpf_iter_task"))
            .ok_or_else(|| io::Error::new(ErrorKind::Unsupported, "needs Linux 6.1"))?;
        try_load(&load).map(Self)
    }

    /// The thread's `pt_regs` from its last entry into the kernel, which are current only while it is blocked.
    pub fn read(&self, tid: u32) -> io::Result<[u64; WORDS]> {
        // Zero would mean every task.
        let only_this_thread = [tid.max(1), 0, 0];
        let link = Link {
            program: self.0.as_raw_fd() as u32,
            attach_type: TRACE_ITER,
            iterator_info: only_this_thread.as_ptr() as u64,
            iterator_info_length: size_of_val(&only_this_thread) as u64,
            ..Link::default()
        };
        // SAFETY: `Link` is the start of LINK_CREATE's attributes, and its pointer outlives the call.
        let link = unsafe { create(LINK_CREATE, &link) }?;
        // SAFETY: ITER_CREATE takes a descriptor and flags.
        let iterator = unsafe { create(ITER_CREATE, &[link.as_raw_fd(), 0]) }?;
        let mut bytes = [[0; 8]; WORDS];
        File::from(iterator).read_exact(bytes.as_flattened_mut())?;
        Ok(bytes.map(u64::from_ne_bytes))
    }
}
