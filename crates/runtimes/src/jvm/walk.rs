//! Walking Java frames from the registers at the innermost, to the stub through which native code called them.
//!
//! A thread may be found while it builds or leaves a frame. So each way out of the first is tried, and one counts only if
//! every frame above it fits the machine's tables.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use model::{FoundBy, Memory, Stack};
use unwind::{MAX_FRAMES, RawFrame, Registers, Run, Stop};

use super::sites::Sites;
use super::tables::{Tables, Vm};
use super::{arch, flags};
use crate::runtime::GeneratedCode;

/// Words below an interpreted frame's pointer.
const CALLERS_SP_SLOT: u64 = 1;
const LAST_SP_SLOT: u64 = 2;
const METHOD_SLOT: u64 = 3;
/// How far above the stack pointer an interpreted frame is looked for.
const MOST_SCANNED_WORDS: u64 = 512;
/// So many frames that fit are no accident, even if the copy of the stack ends before the walk does.
const CONVINCING: usize = 4;
/// Above these bits a return address may be signed.
const ADDRESS: u64 = (1 << 48) - 1;

pub struct JavaCode {
    tables: Tables,
    /// Absent until the machine has made its interpreter.
    bounds: OnceLock<Bounds>,
    sites: Mutex<Sites>,
}

struct Bounds {
    cache: Range<u64>,
    interpreter: Range<u64>,
    /// Where the outermost Java frame returns to.
    entry: u64,
    is_described_throughout: bool,
}

#[derive(Clone, Copy)]
struct Position {
    pc: u64,
    sp: u64,
    fp: u64,
}

struct Walker<'a> {
    vm: Vm<'a>,
    bounds: &'a Bounds,
    stack: &'a dyn Memory,
    sites: &'a mut Sites,
}

impl JavaCode {
    pub fn new(tables: Tables) -> Self {
        Self { tables, bounds: OnceLock::new(), sites: Mutex::default() }
    }
}

impl Bounds {
    fn read(vm: Vm) -> Option<Self> {
        let queue = vm.pointer(0, "AbstractInterpreter::_code")?;
        let start = vm.pointer(queue, "StubQueue::_stub_buffer")?;
        Some(Self {
            cache: vm.word(0, "CodeCache::_low_bound")?..vm.word(0, "CodeCache::_high_bound")?,
            interpreter: start..vm.offset_from(start, queue, "StubQueue::_queue_end").filter(|&end| end > start)?,
            entry: vm.pointer(0, "StubRoutines::_call_stub_return_address")?,
            is_described_throughout: flags::set(vm).iter().any(|flag| flag == "DebugNonSafepoints"),
        })
    }
}

impl GeneratedCode for JavaCode {
    fn walk(
        &self,
        memory: &dyn Memory,
        registers: &Registers,
        is_interrupted: bool,
        stack: &dyn Memory,
    ) -> Option<Run> {
        let vm = self.tables.over(memory);
        let bounds = match self.bounds.get() {
            Some(bounds) => bounds,
            None => has_java_threads(vm).then(|| Bounds::read(vm))?.map(|bounds| self.bounds.get_or_init(|| bounds))?,
        };
        let at = Position { pc: registers.pc()?, sp: registers.sp()?, fp: registers.fp().unwrap_or(0) };
        let mut sites = self.sites.lock().unwrap_or_else(PoisonError::into_inner);
        let mut walker = Walker { vm, bounds, stack, sites: &mut sites };
        let unsettled = || Run { frames: Vec::new(), caller: Err(Stop::Unsettled) };
        match () {
            _ if bounds.interpreter.contains(&at.pc) => {
                Some(walker.begin_interpreted(at, registers, is_interrupted).unwrap_or_else(|| {
                    let site = walker.sites.stub("interpreter");
                    Run { frames: vec![frame(at, FoundBy::CodeCache, site)], ..unsettled() }
                }))
            }
            _ if bounds.cache.contains(&at.pc) => {
                Some(walker.begin_compiled(at, registers, is_interrupted).unwrap_or_else(unsettled))
            }
            _ => None,
        }
    }

    fn frames(&self, site: u32) -> Option<Stack> {
        self.sites.lock().unwrap_or_else(PoisonError::into_inner).frames(site)
    }
}

/// The first is listed once the interpreter is whole.
fn has_java_threads(vm: Vm) -> bool {
    vm.pointer(0, "ThreadsSMRSupport::_java_thread_list").and_then(|list| vm.int(list, "ThreadsList::_length"))
        > Some(0)
}

fn frame(at: Position, found_by: FoundBy, site: u32) -> RawFrame {
    RawFrame { site, ..RawFrame::new(at.pc, at.sp, found_by, false) }
}

fn is_believed(run: &Run) -> bool {
    run.caller.is_ok() || run.frames.len() >= CONVINCING
}

impl Walker<'_> {
    fn word(&self, address: u64) -> Result<u64, Stop> {
        self.stack.u64(address).ok_or(Stop::Unreadable(address))
    }

    fn slot(&self, fp: u64, slot: u64) -> Result<u64, Stop> {
        self.word(fp.wrapping_sub(8 * slot))
    }

    /// Every frame has its caller's frame pointer and address just below its caller's stack pointer.
    fn below(&self, sp: u64) -> Result<Position, Stop> {
        Ok(Position { pc: self.slot(sp, 1)? & ADDRESS, fp: self.slot(sp, 2)?, sp })
    }

    fn interpreted(&mut self, at: Position, running_bytecode: Option<u64>) -> Result<(u32, Position), Stop> {
        (at.fp > at.sp && at.fp.is_multiple_of(8)).then_some(()).ok_or(Stop::Unsettled)?;
        let (method, saved) = (self.slot(at.fp, METHOD_SLOT)?, self.slot(at.fp, arch::BYTECODE_SLOT)?);
        let caller = Position { sp: self.slot(at.fp, CALLERS_SP_SLOT)?, ..self.below(at.fp.wrapping_add(16))? };
        (caller.sp > at.fp && self.bounds.cache.contains(&caller.pc)).then_some(()).ok_or(Stop::Unsettled)?;
        let mut bytecodes = running_bytecode.into_iter().chain([saved]);
        Ok((bytecodes.find_map(|it| self.sites.interpreted(self.vm, method, it)).ok_or(Stop::Unsettled)?, caller))
    }

    /// With the frame's size. `is_sure` says that the address is known to be this frame's.
    fn compiled(&mut self, at: Position, is_sure: bool) -> Result<(u32, u64), Stop> {
        let blob = self.sites.blob_at(self.vm, at.pc).ok_or(Stop::Unsettled)?;
        let pc = match &blob.compiled {
            Some(it) if it.deoptimizers.contains(&at.pc) => self.word(at.sp.wrapping_add_signed(it.original_pc))?,
            _ => at.pc,
        };
        let fits = blob.frame_size > 0 && blob.compiled.as_ref().is_none_or(|it| it.has_call_before(pc));
        let site =
            (is_sure || fits).then(|| self.sites.in_blob(self.vm, &blob, pc, self.bounds.is_described_throughout));
        Ok((site.flatten().ok_or(Stop::Unsettled)?, blob.frame_size))
    }

    /// Adds the frames from `at` outwards.
    fn finish(&mut self, first: Option<RawFrame>, mut at: Position) -> Run {
        let mut frames = Vec::from_iter(first);
        let mut walk = || {
            while at.pc != self.bounds.entry {
                let (found_by, (site, caller)) = match () {
                    _ if frames.len() >= MAX_FRAMES => return Err(Stop::TooDeep),
                    _ if self.bounds.interpreter.contains(&at.pc) => {
                        (FoundBy::Interpreter, self.interpreted(at, None)?)
                    }
                    _ if !self.bounds.cache.contains(&at.pc) => return Err(Stop::Unsettled),
                    _ => {
                        let (site, size) = self.compiled(at, false)?;
                        (FoundBy::CodeCache, (site, self.below(at.sp.checked_add(size).ok_or(Stop::Unsettled)?)?))
                    }
                };
                frames.push(frame(at, found_by, site));
                at = caller;
            }
            (at.fp >= at.sp).then_some(()).ok_or(Stop::Unsettled)?;
            frames.push(frame(at, FoundBy::CodeCache, self.sites.stub("call_stub")));
            self.below(at.fp.wrapping_add(16)).map(|caller| Registers::of_frame(caller.pc, caller.sp, caller.fp))
        };
        let caller = walk();
        Run { frames, caller }
    }

    fn begin_interpreted(&mut self, at: Position, registers: &Registers, is_interrupted: bool) -> Option<Run> {
        // Until a method has built its frame, the frame pointer is that of the last interpreted one, beyond any compiled.
        if is_interrupted && self.slot(at.fp, LAST_SP_SLOT) != Ok(0) {
            let between =
                (at.sp..at.fp).step_by(8).take(MOST_SCANNED_WORDS as usize).filter_map(|at| self.stack.u64(at));
            let is_compiled = |word: &u64| self.bounds.cache.contains(word) && !self.bounds.interpreter.contains(word);
            between
                .chain(arch::without_frame(registers, self.stack).map(|it| it.0))
                .find(is_compiled)
                .is_none()
                .then_some(())?;
        }
        let running = registers.get(arch::BYTECODE_REGISTER).filter(|_| is_interrupted);
        let mut attempt = |fp: u64, found_by| {
            let (site, caller) = self.interpreted(Position { fp, ..at }, running).ok()?;
            Some(self.finish(Some(frame(at, found_by, site)), caller))
        };
        // No native frame may have saved the frame pointer of a thread that sleeps.
        let mut scanned =
            (1..MOST_SCANNED_WORDS).take_while(|_| !is_interrupted).map(|word| at.sp.wrapping_add(8 * word));
        attempt(at.fp, FoundBy::Interpreter)
            .or_else(|| scanned.find_map(|fp| attempt(fp, FoundBy::Scan).filter(is_believed)))
    }

    fn begin_compiled(&mut self, at: Position, registers: &Registers, is_interrupted: bool) -> Option<Run> {
        if at.pc == self.bounds.entry {
            return Some(self.finish(None, at));
        }
        let blob = self.sites.blob_at(self.vm, at.pc)?;
        let (site, size) = self.compiled(at, true).ok()?;
        let first = Some(frame(at, FoundBy::CodeCache, site));
        let whole = self.below(at.sp.wrapping_add(size)).ok().filter(|_| size > 0);
        let bare = arch::without_frame(registers, self.stack).map(|(pc, sp)| Position { pc: pc & ADDRESS, sp, ..at });
        let pushed = self.below(at.sp.wrapping_add(16)).ok();
        let linked = self.below(at.fp.wrapping_add(16)).ok().filter(|_| blob.compiled.is_none() && at.fp >= at.sp);
        let is_built = blob.complete_at.is_some_and(|start| at.pc >= start) && at.sp.is_multiple_of(16);
        let ways = match () {
            _ if !is_interrupted => [whole, linked, None, None],
            _ if blob.compiled.is_none() => [whole.filter(|_| is_built), bare, linked, pushed],
            _ if is_built && !arch::is_leaving(self.vm.memory, at.pc) => [whole, None, None, None],
            // The frame may have its size before the frame pointer is saved in it.
            _ => [bare, pushed, whole.map(|it| Position { fp: at.fp, ..it }), whole],
        };
        let mut runs = ways.into_iter().flatten().map(|caller| self.finish(first, caller));
        let run =
            runs.find(|run| is_believed(run) || (!is_interrupted && matches!(run.caller, Err(Stop::Unreadable(_)))));
        Some(run.unwrap_or(Run { frames: Vec::from_iter(first), caller: Err(Stop::Unsettled) }))
    }
}
