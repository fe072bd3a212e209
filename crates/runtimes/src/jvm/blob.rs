//! The pieces of the code cache: compiled methods and the machine's stubs.

use std::ops::Range;

use model::Name;

use super::tables::Vm;

const MOST_HEAPS: i64 = 8;
/// The map has a byte for each segment, with how far to go back towards its block's start.
const FREE_SEGMENT: u8 = 0xff;
const MOST_HOPS: usize = 1 << 12;
const LARGEST_TABLE: u64 = 4 << 20;
const DEEPEST_INLINING: usize = 128;

pub struct Blob {
    pub address: u64,
    pub name: Name,
    pub code: Range<u64>,
    /// In bytes, with the return address.
    pub frame_size: u64,
    /// The frame is built from here on. Absent where that is never promised.
    pub complete_at: Option<u64>,
    pub compiled: Option<Compiled>,
}

pub struct Compiled {
    /// Another method that takes its place in the cache has another.
    pub id: i64,
    pub method: u64,
    /// A frame that is to be given back to the interpreter returns to one of these, and keeps its true address itself.
    pub deoptimizers: [u64; 2],
    pub original_pc: i64,
    /// The addresses that have scopes, in order, each with the offset of its innermost.
    places: Vec<(u64, u32)>,
    scopes: u64,
    metadata: u64,
}

/// A method, and the index of a bytecode in it.
pub type Scope = (u64, Option<u32>);

impl Blob {
    pub fn start_of(vm: Vm, pc: u64) -> Option<u64> {
        let heaps = vm.pointer(0, "CodeCache::_heaps")?;
        let (count, list) =
            (vm.int(heaps, "GrowableArrayBase::_len")?, vm.pointer(heaps, "GrowableArray<int>::_data")?);
        let start_of = |heap: u64| {
            let space = vm.at(heap, "CodeHeap::_memory")?;
            let (low, high) = (vm.word(space, "VirtualSpace::_low")?, vm.word(space, "VirtualSpace::_high")?);
            (low..high).contains(&pc).then_some((heap, low))
        };
        let (heap, low) =
            (0..count.min(MOST_HEAPS)).find_map(|at| start_of(vm.memory.u64(list.wrapping_add_signed(8 * at))?))?;
        let shift = vm.int(heap, "CodeHeap::_log2_segment_size").filter(|shift| (0..32).contains(shift))?;
        let (map, mut segment) =
            (vm.word(vm.at(heap, "CodeHeap::_segmap")?, "VirtualSpace::_low")?, (pc - low) >> shift);
        for _ in 0..MOST_HOPS {
            match vm.memory.bytes(map.wrapping_add(segment), 1)?[0] {
                FREE_SEGMENT => break,
                0 => return vm.at(low + (segment << shift), "HeapBlock"),
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }

    pub fn read(vm: Vm, address: u64) -> Option<Self> {
        let name = vm.memory.c_string(vm.pointer(address, "CodeBlob::_name")?, 128)?;
        let code = vm
            .word(address, "CodeBlob::_code_begin")
            .or_else(|| vm.offset_from(address, address, "CodeBlob::_code_offset"))?;
        let complete_at = u64::try_from(vm.short(address, "CodeBlob::_frame_complete_offset")? as i16).ok();
        Some(Self {
            frame_size: 8 * u64::try_from(vm.int(address, "CodeBlob::_frame_size")?).unwrap_or(0),
            complete_at: complete_at.map(|offset| code.wrapping_add(offset)),
            compiled: if name.ends_with("nmethod") { Some(Compiled::read(vm, address, code)?) } else { None },
            code: code..vm.offset_from(address, address, "CodeBlob::_size")?,
            name: name.into(),
            address,
        })
    }

    pub fn is_current(&self, vm: Vm) -> bool {
        self.compiled.as_ref().is_none_or(|compiled| vm.int(self.address, "nmethod::_compile_id") == Some(compiled.id))
    }
}

impl Compiled {
    fn read(vm: Vm, blob: u64, code: u64) -> Option<Self> {
        let within = |field| vm.offset_from(blob, blob, field);
        // Since Java 23 the tables lie outside the cache.
        let (places, scopes, metadata, deoptimizers) = match vm.word(blob, "nmethod::_immutable_data") {
            Some(data) => {
                let scopes = vm.offset_from(data, blob, "nmethod::_scopes_data_offset")?;
                let metadata =
                    vm.offset_from(vm.word(blob, "CodeBlob::_mutable_data")?, blob, "CodeBlob::_relocation_size")?;
                let handlers = [
                    within("nmethod::_deopt_handler_offset")?,
                    within("nmethod::_deopt_mh_handler_offset").unwrap_or(0),
                ];
                (vm.offset_from(data, blob, "nmethod::_scopes_pcs_offset")?..scopes, scopes, metadata, handlers)
            }
            None => (
                within("nmethod::_scopes_pcs_offset")?..within("nmethod::_dependencies_offset")?,
                vm.word(blob, "CompiledMethod::_scopes_data_begin")?,
                within("nmethod::_metadata_offset")?,
                [
                    vm.word(blob, "CompiledMethod::_deopt_handler_begin")?,
                    vm.word(blob, "CompiledMethod::_deopt_mh_handler_begin")?,
                ],
            ),
        };
        let table = vm.memory.some_bytes(
            places.start,
            places.end.checked_sub(places.start).filter(|&size| size <= LARGEST_TABLE)? as usize,
        );
        let (pc, scope) =
            (vm.tables.get("PcDesc::_pc_offset")? as usize, vm.tables.get("PcDesc::_scope_decode_offset")? as usize);
        let place = |entry: &[u8]| {
            let number = |at: usize| Some(u32::from_le_bytes(*entry.get(at..)?.first_chunk()?));
            Some((code.wrapping_add(number(pc)?.into()), number(scope).filter(|&offset| offset != 0)?))
        };
        Some(Self {
            id: vm.int(blob, "nmethod::_compile_id")?,
            method: vm.pointer(blob, "nmethod::_method|CompiledMethod::_method")?,
            original_pc: vm.int(blob, "nmethod::_orig_pc_offset")?,
            places: table.chunks(vm.tables.get("PcDesc")?.max(1) as usize).filter_map(place).collect(),
            deoptimizers,
            scopes,
            metadata,
        })
    }

    /// Every call of Java or of the machine returns to such an address. A wrapper of native code has no table.
    pub fn has_call_before(&self, pc: u64) -> bool {
        self.places.is_empty() || self.places.binary_search_by_key(&pc, |place| place.0).is_ok()
    }

    /// Outermost first. Between two addresses that have scopes, it is what those have in common.
    pub fn scopes_at(&self, vm: Vm, pc: u64, is_described_throughout: bool) -> Option<Vec<Scope>> {
        let next = self.places.partition_point(|place| place.0 < pc);
        let chain = |at: usize| self.chain(vm, self.places.get(at)?.1);
        if self.places.get(next).is_some_and(|place| place.0 == pc || is_described_throughout) {
            return chain(next);
        }
        let (before, after) =
            (next.checked_sub(1).and_then(chain).unwrap_or_default(), chain(next).unwrap_or_default());
        let same = before.iter().zip(&after).take_while(|(before, after)| before == after).count();
        let parting = before.get(same).zip(after.get(same)).filter(|(before, after)| before.0 == after.0);
        let common: Vec<_> = before[..same].iter().copied().chain(parting.map(|it| (it.0.0, None))).collect();
        Some(if common.is_empty() { vec![(self.method, None)] } else { common })
    }

    fn chain(&self, vm: Vm, mut offset: u32) -> Option<Vec<Scope>> {
        let mut chain = Vec::new();
        while offset != 0 && chain.len() < DEEPEST_INLINING {
            let bytes = vm.memory.some_bytes(self.scopes.wrapping_add(offset.into()), 15);
            let mut bytes = &bytes[..];
            let (caller, method, index) = (vm.number(&mut bytes)?, vm.number(&mut bytes)?, vm.number(&mut bytes)?);
            // Both count from one. The index before the first stands for a method's entry.
            let method = vm.memory.u64(self.metadata.wrapping_add(8 * u64::from(method.checked_sub(1)?)))?;
            chain.push((method, Some(index.saturating_sub(1))));
            offset = caller;
        }
        chain.reverse();
        (chain.first()?.0 == self.method).then_some(chain)
    }
}
