//! The calling thread's own stack, as an id in the arena. Native frames get their names outside.

mod cfi;
#[allow(dead_code)]
#[path = "../../../../python/src/layout.rs"]
mod layout;
#[path = "../../../../python/src/line_table.rs"]
mod line_table;
mod python;

use core::cell::Cell;

use cfi::Rule;
use python::Python;

use super::arch::Caller;
use super::cache::{Cache, SPREAD, mix};
use super::objects::{self, Object, Segment};
use super::store::{self, Store};
use crate::os::{self, Text};
use crate::shared::arena::{ARENA_WORDS, CUT, NativeFrame};
use crate::shared::ring::Word;

/// Stacks leave this much of the arena to names.
const SPARE_WORDS: usize = ARENA_WORDS / 8;

pub struct Stacks {
    store: Store,
    /// From a return address to its packed [`Rule`].
    rules: &'static Cache<{ 1 << 13 }>,
    /// From the hash of a stack to its id.
    ids: &'static Cache<{ 1 << 16 }>,
}

/// What walks keep for one thread.
pub struct Walker {
    bounds: Cell<[u64; 2]>,
    /// The return address and rule at each depth of the last walk. When they match, as they mostly do, the processor
    /// runs ahead to the next frame without waiting for a lookup.
    recent_rules: [Cell<(u64, u64)>; 128],
}

impl Walker {
    /// Makes it the calling thread's.
    pub fn adopt(&self) {
        let (mut attributes, mut low, mut size) = ([0; 16], 0, 0);
        // SAFETY: `attributes` is larger than a pthread_attr_t, and is used only once it is filled in.
        unsafe {
            if os::pthread_getattr_np(os::pthread_self(), &mut attributes) == 0 {
                os::pthread_attr_getstack(&attributes, &mut low, &mut size);
                os::pthread_attr_destroy(&mut attributes);
            }
        }
        self.bounds.set([low, low.wrapping_add(size)]);
    }
}

/// The most native and Python frames of a stack.
#[derive(Clone, Copy)]
struct Limits(usize, usize);

const WHOLE: Limits = Limits(256, 256);
/// Enough to get from the runtime's frames to the program's line.
const NATIVE_SITE: Limits = Limits(8, 0);
const PYTHON_SITE: Limits = Limits(1, 8);

/// Adds a frame to a hash, in a third of the instructions of [`mix`].
#[inline(always)]
fn step(hash: u64, frame: u64) -> u64 {
    (hash.rotate_left(26) ^ frame).wrapping_mul(SPREAD)
}

impl Stacks {
    pub fn new(store: Store) -> Option<Self> {
        // SAFETY: a cache is made of atomics.
        unsafe { Some(Self { store, rules: os::zeroed()?, ids: os::zeroed()? }) }
    }

    /// Zero if the arena is full. A stack that was seen before costs one walk, for its hash.
    #[inline(never)]
    pub fn whole(&self, walker: &Walker, caller: Caller) -> u32 {
        self.id(walker, caller, Python::of_this_thread(), WHOLE)
    }

    /// As much of it as every launch can afford.
    #[inline(never)]
    pub fn site(&self, walker: &Walker, caller: Caller) -> u32 {
        match Python::of_this_thread() {
            None => self.id(walker, caller, None, NATIVE_SITE),
            python => self.id(walker, caller, python, PYTHON_SITE),
        }
    }

    #[inline(always)]
    fn id(&self, walker: &Walker, caller: Caller, python: Option<Python>, limits: Limits) -> u32 {
        let mut hash = step(0, caller.pc);
        self.walk(walker, caller, limits.0 - 1, |_, above| hash = step(hash, above.map_or(0, |above| above.pc)));
        if let Some(python) = python {
            hash = python.hash(limits.1, hash, step);
        }
        let key = hash | 1;
        self.ids.get(key).unwrap_or_else(|| self.write(walker, caller, python, limits, key).unwrap_or(0)) as u32
    }

    #[cold]
    #[inline(never)]
    fn write(&self, walker: &Walker, caller: Caller, python: Option<Python>, limits: Limits, key: u64) -> Option<u64> {
        let (mut native_count, mut python_count) = (0, 0);
        let mut is_whole = self.walk(walker, caller, limits.0, |_, _| native_count += 1);
        is_whole &= python.is_none_or(|python| python.walk(limits.1, |_| python_count += 1));
        let (shared, detail) = (self.store.shared, native_count as u32 | if is_whole { 0 } else { CUT });
        let Some((id, body)) = shared.arena.reserve(native_count + 2 * python_count, detail, SPARE_WORDS) else {
            shared.header.kept.dropped_stacks.add(1);
            return None;
        };
        let mut places = body.iter();
        let mut put = |word| _ = places.next().map(|place| place.set(word));
        self.walk(walker, caller, native_count, |at, above| {
            let size = above.map_or(0, |above| above.sp.wrapping_sub(at.sp));
            put(NativeFrame { return_address: at.pc, size }.word());
        });
        if let Some(python) = python {
            python.walk(python_count, |frame| frame.describe(&self.store).words().into_iter().for_each(&mut put));
        }
        self.ids.insert(key, id.into());
        Some(id.into())
    }

    /// Visits each frame with its caller, and says whether it reached the thread's entry point. It reads nothing
    /// outside the thread's own stack.
    #[inline(always)]
    fn walk(
        &self,
        walker: &Walker,
        mut at: Caller,
        most: usize,
        mut visit: impl FnMut(Caller, Option<Caller>),
    ) -> bool {
        let [low, high] = walker.bounds.get();
        // A coroutine runs on a stack whose end we do not know.
        let high = if (low..high).contains(&at.sp) { high } else { 0 };
        for depth in 0..most {
            let recent = &walker.recent_rules[depth % walker.recent_rules.len()];
            if recent.get().0 != at.pc {
                recent.set((at.pc, self.rule(at.pc)));
            }
            let rule = Rule(recent.get().1);
            // SAFETY: a frame of this thread, whose stack ends at `high`.
            let above = unsafe { rule.caller(at, high) };
            visit(at, above);
            match above {
                Some(above) if above.pc != 0 => at = above,
                _ => return rule == Rule::OUTERMOST,
            }
        }
        false
    }

    #[cold]
    #[inline(never)]
    fn rule(&self, return_address: u64) -> u64 {
        self.rules.get_or(return_address, || Some(self.learn_rule(return_address).0)).unwrap_or(0)
    }

    #[cold]
    fn learn_rule(&self, return_address: u64) -> Rule {
        let address = return_address.wrapping_sub(1);
        let learn = |object: &Object| {
            self.list_module(object, object.segment_at(address)?);
            Some(cfi::rule(object, address))
        };
        objects::find(learn).flatten().unwrap_or(Rule::UNKNOWN)
    }

    /// The list lets a client name frames after the library is unloaded or the process has ended.
    fn list_module(&self, object: &Object, segment: &Segment) {
        let start = object.bias.wrapping_add(segment.address);
        // SAFETY: the loader's name for the object.
        let name = unsafe { os::c_bytes(object.name) };
        self.store.list_once(&self.store.shared.header.kept.modules, mix(start, store::hash(name)), || {
            let mut resolved = Text::<4097>::of(&[]);
            let given = if name.is_empty() { c"/proc/self/exe".as_ptr() } else { object.name };
            // SAFETY: the buffer holds PATH_MAX bytes, and the result is null or points into it.
            let path = unsafe { os::c_bytes(os::realpath(given, resolved.as_ptr())) };
            let path = self.store.text(if path.is_empty() { name } else { path }).into();
            [start, start.wrapping_add(segment.size), segment.offset, path, cfi::build_id(object)]
        });
    }
}
