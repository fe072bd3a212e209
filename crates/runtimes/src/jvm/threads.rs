//! The machine's list of Java threads.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::evidence::Owner;
use super::heap::Heap;
use crate::runtime::Target;

const MOST: i64 = 1 << 16;
/// `_thread_in_vm` and `_thread_in_Java`.
const UNSAFE_STATES: [i64; 2] = [6, 8];
/// In `threadStatus`.
const BLOCKED_ON_MONITOR: u32 = 0x400;

pub struct Thread {
    /// Of its `JavaThread`.
    pub address: u64,
    pub tid: u32,
    /// Its `java.lang.Thread`, and the object with those fields that a virtual one lacks.
    pub object: Option<u64>,
    pub holder: Option<u64>,
    pub stack: Range<u64>,
    pub is_unsafe: bool,
}

pub struct Threads {
    pub all: Vec<Thread>,
    by_address: FxHashMap<u64, u32>,
}

impl Threads {
    pub fn read(target: &Target, heap: &Heap) -> Option<Self> {
        let vm = heap.vm;
        let list = vm.pointer(0, "ThreadsSMRSupport::_java_thread_list")?;
        let (count, first) = (vm.int(list, "ThreadsList::_length")?, vm.pointer(list, "ThreadsList::_threads")?);
        let thread = |index: i64| {
            let address = vm.memory.u64(first.wrapping_add_signed(8 * index))?;
            let native = vm.pointer(address, "JavaThread::_osthread|Thread::_osthread")?;
            let (object, top) =
                (heap.handle(address, "JavaThread::_threadObj"), vm.word(address, "JavaThread::_stack_base")?);
            Some(Thread {
                tid: (target.outer_tid)(vm.int(native, "OSThread::_thread_id")? as u32)?,
                holder: if vm.tables.release < 21 { object } else { object.and_then(|it| heap.get(it, "holder")) },
                stack: top.wrapping_sub(vm.word(address, "JavaThread::_stack_size")?)..top,
                is_unsafe: UNSAFE_STATES.contains(&vm.int(address, "JavaThread::_thread_state")?),
                address,
                object,
            })
        };
        let all: Vec<_> = (0..count.min(MOST)).filter_map(thread).collect();
        Some(Self { by_address: all.iter().map(|thread| (thread.address, thread.tid)).collect(), all })
    }

    pub fn at(&self, address: u64) -> Option<Owner> {
        self.by_address.get(&address).copied().map(Owner::Thread)
    }

    /// By its `java.lang.Thread`, which points to its `JavaThread` while it lives.
    pub fn of_object(&self, heap: &Heap, object: u64) -> Option<Owner> {
        match heap.long(object, "eetop")? {
            0 if heap.class_name(object)?.ends_with("VirtualThread") => Some(Owner::Unread),
            0 => Some(Owner::Ended),
            address => self.at(address),
        }
    }

    pub fn find(&self, is_it: impl Fn(&Thread) -> bool) -> Option<Owner> {
        self.all.iter().find(|thread| is_it(thread)).map(|thread| Owner::Thread(thread.tid))
    }
}

impl Thread {
    /// The monitor that it is entering, or entering again after `Object.wait`.
    pub fn pending_monitor(&self, heap: &Heap) -> Option<u64> {
        let is_blocked = |_: &u64| {
            self.holder.and_then(|it| heap.int(it, "threadStatus")).is_some_and(|it| it & BLOCKED_ON_MONITOR != 0)
        };
        heap.vm
            .pointer(self.address, "JavaThread::_current_pending_monitor")
            .or_else(|| self.waiting_monitor(heap).filter(is_blocked))
    }

    pub fn waiting_monitor(&self, heap: &Heap) -> Option<u64> {
        heap.vm.pointer(self.address, "JavaThread::_current_waiting_monitor")
    }
}
