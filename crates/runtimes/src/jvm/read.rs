//! From memory to the names and waits of a process's Java threads.

use model::{ManagedThread, Process};
use python::Pages;
use rustc_hash::FxHashMap;

use super::evidence::{Awaited, Evidence, JavaThread, On, Owner};
use super::heap::Heap;
use super::tables::{LIBRARY, Tables};
use super::threads::Threads;
use super::waits::Waits;
use crate::runtime::Target;

const INITIALISED: u64 = 4;
const SYNCHRONIZING: u32 = 1;

/// Nothing if the process has no such machine in it.
pub fn read(target: &Target, process: &mut Process) -> Option<Evidence<String>> {
    target.space.binary_named(LIBRARY)?;
    let (tables, memory) = (Tables::read(target.space), Pages::new(target.memory));
    let vm = tables.as_ref().map(|tables| tables.over(&memory));
    let version = vm.and_then(|vm| vm.memory.c_string(vm.pointer(0, "Abstract_VM_Version::_s_vm_release")?, 64));
    let title = version.map_or_else(
        || "this Java".into(),
        |it| format!("HotSpot {}", it.split(['+', '-']).next().unwrap_or_default()),
    );
    let evidence = match vm.filter(|vm| vm.tables.release != 0) {
        None => Err("only HotSpot 17, 21 and 25 are known"),
        Some(vm) => Heap::new(vm)
            .and_then(|heap| read_threads(target, &heap, process))
            .ok_or("its list of threads was not found"),
    };
    match &evidence {
        Err(reason) => process.notices.push(format!("the Java frames and locks of {title} are not read: {reason}")),
        Ok(it) if it.has_virtual_threads => {
            process.notices.push("virtual threads are in use, and only those that are on a carrier are read".into())
        }
        Ok(_) => {}
    }
    process.runtimes.extend(vm.map(|_| title));
    Some(evidence.unwrap_or_default())
}

fn read_threads(target: &Target, heap: &Heap, process: &mut Process) -> Option<Evidence<String>> {
    let threads = Threads::read(target, heap)?;
    let (waits, by_tid) = (Waits::new(heap, &threads), FxHashMap::from_iter(threads.all.iter().map(|it| (it.tid, it))));
    let mut found = Vec::new();
    for (shown, (walk, _)) in process.threads.iter_mut().zip(target.walks) {
        let Some(thread) = by_tid.get(&shown.tid) else { continue };
        let awaits = shown.wait.as_ref().and_then(|_| waits.of(thread, &shown.frames, walk));
        let name = thread.object.and_then(|object| heap.string(heap.get(object, "name")?));
        shown.managed = name.map(|name| ManagedThread { name, waits_for: awaits.as_ref().map(in_words) }.into());
        let is_daemon = thread.holder.and_then(|holder| heap.int(holder, "daemon")).is_none_or(|it| it as u8 != 0);
        found.push(JavaThread { tid: thread.tid, is_daemon, is_unsafe: thread.is_unsafe, awaits });
    }
    let vm = heap.vm;
    let is_used = |&class: &u64| {
        vm.short(class, "InstanceKlass::_init_state").is_some_and(|state| state & 0xff == INITIALISED)
            && vm.class_name(class).is_some_and(|name| name == "java.lang.VirtualThread")
    };
    // These two are not in the tables.
    let global = |name| (target.symbol)(LIBRARY, name);
    let is_stopping =
        global("_ZN20SafepointSynchronize6_stateE").and_then(|at| vm.memory.u32(at)) == Some(SYNCHRONIZING);
    Some(Evidence {
        threads: found,
        safepoint: is_stopping
            .then(|| vm.memory.u64(global("_ZN20SafepointSynchronize18_safepoint_counterE")?))
            .flatten(),
        has_virtual_threads: vm.tables.release >= 21 && kinds_of_thread(heap).any(|class| is_used(&class)),
    })
}

/// The subclasses of `Thread`, and theirs.
fn kinds_of_thread(heap: &Heap) -> impl Iterator<Item = u64> {
    const MOST: usize = 4096;
    let vm = heap.vm;
    let children = move |class| {
        std::iter::successors(vm.pointer(class, "Klass::_subklass"), move |&it| vm.pointer(it, "Klass::_next_sibling"))
            .take(MOST)
    };
    let root = vm.pointer(0, "vmClasses::_klasses[static_cast<int>(vmClassID::Thread_klass_knum)]");
    root.into_iter().flat_map(children).flat_map(children).take(MOST)
}

fn in_words(awaited: &Awaited<String>) -> String {
    let name = awaited.name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    let relation = match awaited.on {
        On::Monitor | On::Lock => "held by",
        On::Readers => "read by",
        On::QueuedFuture => "queued for",
        On::Join | On::Future | On::Class => "up to",
    };
    let owner = match awaited.owners[..] {
        [] => String::new(),
        [Owner::Thread(tid)] => format!(", {relation} thread {tid}"),
        [Owner::Thread(tid), ..] => format!(", {relation} thread {tid} and {} more", awaited.owners.len() - 1),
        [Owner::Ended, ..] => format!(", {relation} a thread that has ended"),
        [Owner::Unread, ..] => format!(", {relation} a virtual thread"),
    };
    format!("{}{name}{owner}{}", awaited.noun, if awaited.is_inferred { " (inferred)" } else { "" })
}
