//! The machine's `-XX` options.

use python::Pages;

use super::tables::Vm;

/// Those that change how its memory is read. Each is a boolean.
const TELLING: [&str; 6] = [
    "UseCompressedOops",
    "UseCompressedClassPointers",
    "UseCompactObjectHeaders",
    "UseZGC",
    "ZGenerational",
    "DebugNonSafepoints",
];
const MOST: u64 = 1 << 12;

/// The telling ones that are on.
pub fn set(vm: Vm) -> Vec<String> {
    let pages = Pages::new(vm.memory);
    let vm = vm.tables.over(&pages);
    let flag = |index: u64| {
        let flag = vm.pointer(0, "JVMFlag::flags")?.wrapping_add(index.wrapping_mul(vm.tables.get("JVMFlag")?));
        let name =
            vm.memory.c_string(vm.pointer(flag, "JVMFlag::_name")?, 32).filter(|name| TELLING.contains(&&**name))?;
        (vm.memory.bytes(vm.pointer(flag, "JVMFlag::_addr")?, 1)? != [0]).then_some(name)
    };
    (0..vm.word(0, "JVMFlag::numFlags").unwrap_or(0).min(MOST)).filter_map(flag).collect()
}
