//! What a goroutine will do when it goes on, found by following its code with the values on its stack.
//!
//! Go's locks record no owner. One that a goroutine will unlock without locking it first is taken to be that one's.

use std::ops::Range;

use model::{Memory, MemoryCopy};
use rustc_hash::FxHashSet;

use super::arch::{self, Address, Effect, Flow, Value};
use super::code::Code;
use super::evidence::{On, Share};
use super::goroutines::Goroutine;
use super::layout::Layout;
use super::names::{is_runtimes, never_returns};
use super::places::Place;
use crate::runtime::starts_with_any;

const MOST_STEPS: usize = 30_000;
const MOST_FRAMES: usize = 64;
const DEEPEST_CALL: u32 = 3;
/// A function that only locks or unlocks for its caller is no longer than this.
const SHORT_FUNCTION: u64 = 256;
/// From the branch of an inlined `Lock` to its call of the slow path.
const SLOW_PATH_STEPS: usize = 12;
const OPEN_CODED_DEFERS: usize = 4;
const LOCKING: [&str; 5] =
    ["sync.(*Mutex).", "sync.(*RWMutex).", "sync.(*rlocker).", "sync.runtime_", "sync.(*WaitGroup).Wait"];

/// An address of zero stands for one that is not known.
type Thing = (u64, Share);

#[derive(Default)]
pub struct Ahead {
    pub releases: Vec<Thing>,
    pub comes_back: bool,
    pub makes_calls: bool,
    pub is_whole: bool,
    pub steps: usize,
}

#[derive(Clone, Default)]
struct State {
    registers: [Option<u64>; 32],
    stores: Vec<(u64, Option<u64>)>,
    taken: Vec<Thing>,
}

enum Act {
    Take(Share, u64),
    Release(Share),
    Add,
}

struct Follower<'f, 'a> {
    code: &'f mut Code<'a>,
    stack: MemoryCopy<'f>,
    memory: &'f dyn Memory,
    found: Ahead,
}

/// Where the fast path is inlined, the call of the slow path still names the lock.
fn act_of(name: &str) -> Option<Act> {
    Some(match name.trim_start_matches("internal/").strip_prefix("sync.")? {
        "(*Mutex).Lock" | "(*Mutex).lockSlow" | "(*Mutex).TryLock" | "(*RWMutex).Lock" | "(*RWMutex).TryLock" => {
            Act::Take(Share::Whole, 0)
        }
        "(*Mutex).Unlock" | "(*Mutex).unlockSlow" | "(*RWMutex).Unlock" => Act::Release(Share::Whole),
        "(*RWMutex).RLock" | "(*RWMutex).TryRLock" => Act::Take(Share::Reading, 0),
        "runtime_SemacquireRWMutexR" | "runtime_SemacquireMutex" => Act::Take(Share::Reading, 12),
        "(*RWMutex).RUnlock" | "(*RWMutex).rUnlockSlow" => Act::Release(Share::Reading),
        "(*WaitGroup).Done" => Act::Release(Share::Count),
        "(*WaitGroup).Add" => Act::Add,
        _ => return None,
    })
}

/// Nothing if it has moved since it was read.
pub fn of(
    code: &mut Code,
    layout: &Layout,
    memory: &dyn Memory,
    goroutine: &Goroutine,
    place: &Place,
) -> Option<Ahead> {
    let (program, stack) = (code.program, goroutine.same_stack(memory)?);
    let mut follower =
        Follower { code, stack: MemoryCopy { start: goroutine.sp, bytes: &stack }, memory, found: Ahead::default() };
    let wanted = match goroutine.on {
        On::Mutex | On::Once | On::WriteLock | On::Readers => Some(Share::Whole),
        On::ReadLock => Some(Share::Reading),
        _ => None,
    };
    let mut taken = Vec::from_iter(goroutine.object().zip(wanted));
    let start = |sp: u64, taken: &[Thing]| {
        let mut state = State { taken: taken.into(), ..State::default() };
        state.registers[usize::from(arch::SP)] = Some(sp);
        state
    };
    for frame in place.raw.iter().take(MOST_FRAMES) {
        let (name, Some(function)) = (program.name_at(frame.address()), program.function_at(frame.address())) else {
            continue;
        };
        if is_runtimes(name) || starts_with_any(name.trim_start_matches("internal/"), &LOCKING) {
            continue;
        }
        match follower.follow(
            program.extent(&function),
            frame.pc,
            start(goroutine.sp.wrapping_add(frame.sp), &taken),
            0,
        ) {
            Some(left) => taken = left,
            // The compiler leaves out the deferred calls of a function that never returns.
            None if program.release >= 16 && function.data(OPEN_CODED_DEFERS).is_some() => {
                follower.found.releases.push((0, Share::Count))
            }
            None => {}
        }
    }
    for record in layout.defers(memory, goroutine.defers) {
        // Before Go 1.17 the arguments follow the record.
        let mut state = start(record.wrapping_add(layout.defer.size).wrapping_sub(arch::STACK_ARGUMENTS), &taken);
        let closure = layout.defer.closure.at(memory, record);
        state.registers[usize::from(arch::CLOSURE)] = closure;
        follower.call(closure.and_then(|at| memory.u64(at)), false, &mut state, 0);
        taken = state.taken;
    }
    follower.found.is_whole = follower.found.steps < MOST_STEPS && place.raw.len() <= MOST_FRAMES;
    Some(follower.found)
}

impl Follower<'_, '_> {
    fn address(state: &State, address: Address) -> Option<u64> {
        let register = |number: u8| *state.registers.get(usize::from(number))?;
        let index =
            address.index.map_or(Some(0), |(index, scale)| Some(register(index)?.wrapping_mul(scale.into())))?;
        Some(address.base.map_or(Some(0), register)?.wrapping_add(index).wrapping_add(address.offset))
    }

    fn value(&self, state: &State, value: Value) -> Option<u64> {
        match value {
            Value::Unknown => None,
            Value::Sum(address) => Self::address(state, address),
            Value::Load(address) => {
                let at = Self::address(state, address).filter(|&at| at >= 1 << 12)?;
                let stored = state.stores.iter().find(|store| store.0 == at);
                stored.map_or_else(|| self.stack.u64(at).or_else(|| self.memory.u64(at)), |store| store.1)
            }
        }
    }

    fn apply(&self, state: &mut State, effects: &[Effect]) {
        let mut registers = state.registers;
        for &effect in effects {
            match effect {
                Effect::Set(to, value) => registers[usize::from(to) % registers.len()] = self.value(state, value),
                Effect::Store(address, value) => {
                    let (at, value) = (Self::address(state, address), self.value(state, value));
                    state.stores.retain(|store| Some(store.0) != at);
                    state.stores.extend(at.map(|at| (at, value)));
                }
            }
        }
        state.registers = registers;
    }

    /// Takes each way through a function once. Returns what is still taken when it returns, if it does.
    fn follow(&mut self, extent: Range<u64>, start: u64, state: State, depth: u32) -> Option<Vec<Thing>> {
        let (mut pending, mut seen, mut left) = (vec![(start, state)], FxHashSet::default(), None::<Vec<Thing>>);
        while let Some((mut pc, mut state)) = pending.pop() {
            while extent.contains(&pc) && self.found.steps < MOST_STEPS && seen.insert(pc) {
                self.found.steps += 1;
                let instruction = self.code.at(pc);
                self.apply(&mut state, &instruction.effects);
                pc = pc.wrapping_add(instruction.length);
                match instruction.flow {
                    Flow::Next => continue,
                    Flow::Trap => break,
                    Flow::Call(callee) => {
                        self.found.comes_back |= depth == 0 && pc == start;
                        let is_direct = callee.as_constant().is_some();
                        if self.call(self.value(&state, callee), is_direct, &mut state, depth) {
                            continue;
                        } else {
                            break;
                        }
                    }
                    // Past its fast path, the taking of a lock would not be seen.
                    Flow::Branch(target) => {
                        if self.is_slow_path(target) {
                            pc = target;
                        } else if !self.is_slow_path(pc) {
                            pending.push((target, state.clone()));
                        }
                        continue;
                    }
                    Flow::Jump(target) => match self.value(&state, target) {
                        Some(target) if extent.contains(&target) => {
                            pc = target;
                            continue;
                        }
                        Some(target) => {
                            // A tail call: the return address is in place already.
                            let sp = &mut state.registers[usize::from(arch::SP)];
                            *sp = sp.map(|sp| sp.wrapping_add(arch::PUSHED_BY_CALL));
                            self.call(Some(target), false, &mut state, depth);
                        }
                        None => break,
                    },
                    Flow::Return => {}
                }
                let left = left.get_or_insert_default();
                state.taken.retain(|thing| !left.contains(thing));
                left.append(&mut state.taken);
                break;
            }
        }
        left
    }

    fn is_slow_path(&mut self, mut pc: u64) -> bool {
        for _ in 0..SLOW_PATH_STEPS {
            let instruction = self.code.at(pc);
            pc = match instruction.flow {
                Flow::Next => pc.wrapping_add(instruction.length),
                Flow::Jump(target) => target.as_constant().unwrap_or(0),
                Flow::Call(callee) => {
                    let name = self.code.callee(callee.as_constant().unwrap_or(0)).0;
                    return name.ends_with(").lockSlow") || name.starts_with("sync.runtime_Semacquire");
                }
                _ => break,
            };
        }
        false
    }

    fn argument(&self, state: &State, index: usize) -> Option<u64> {
        match self.code.program.release >= arch::FIRST_WITH_REGISTERS {
            true => state.registers[usize::from(arch::ARGUMENTS[index])],
            false => self.value(state, Value::Load(Address::from(arch::SP, arch::STACK_ARGUMENTS + 8 * index as u64))),
        }
    }

    /// Returns whether the call returns.
    fn call(&mut self, callee: Option<u64>, is_direct: bool, state: &mut State, depth: u32) -> bool {
        let (name, length) = callee.map_or(("", 0), |at| self.code.callee(at));
        let (object, sp) = (self.argument(state, 0).unwrap_or(0), state.registers[usize::from(arch::SP)]);
        let is_done = self.argument(state, 1).is_some_and(|amount| (amount as i64) < 0);
        self.found.makes_calls |= depth == 0 && is_direct && !is_runtimes(name);
        match act_of(name) {
            Some(Act::Take(share, offset)) => state.taken.push((object.saturating_sub(offset), share)),
            Some(Act::Release(share)) => self.release(state, (object, share)),
            Some(Act::Add) if is_done => self.release(state, (object, Share::Count)),
            Some(Act::Add) => {}
            None if never_returns(name) => return false,
            // These keep the registers.
            None if starts_with_any(name, &["runtime.gcWriteBarrier", "gcWriteBarrier", "runtime.duff"]) => {
                state.registers[usize::from(arch::BARRIER_RESULT)] = None;
                return true;
            }
            // What is deferred straight after a lock is taken is its release.
            None if name.starts_with("runtime.deferproc") => drop(state.taken.pop()),
            None if is_runtimes(name) || depth >= DEEPEST_CALL || (is_direct && length > SHORT_FUNCTION) => {}
            None => {
                let (entry, mut inner) = (callee.unwrap_or(0), state.clone());
                inner.registers[usize::from(arch::SP)] = sp.map(|sp| sp.wrapping_sub(arch::PUSHED_BY_CALL));
                if let Some(left) = self.follow(entry..entry.saturating_add(length), entry, inner, depth + 1) {
                    state.taken = left;
                }
            }
        }
        state.registers = Default::default();
        state.registers[usize::from(arch::SP)] = sp;
        true
    }

    fn release(&mut self, state: &mut State, thing: Thing) {
        let may_be_it = |taken: &Thing| taken.1 == thing.1 && (taken.0 == 0 || thing.0 == 0);
        let exact = state.taken.iter().rposition(|&taken| taken == thing);
        match exact.or_else(|| state.taken.iter().rposition(may_be_it)) {
            Some(at) => drop(state.taken.remove(at)),
            None if self.found.releases.contains(&thing) => {}
            None => self.found.releases.push(thing),
        }
    }
}
