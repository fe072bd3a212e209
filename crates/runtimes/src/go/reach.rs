//! Goroutines that can never be woken, because nothing that can still run has a way to get at what they wait on.
//!
//! It is the collector's marking, begun from the goroutines that are not blocked on an object. Every word that may be a
//! pointer is taken for one, so a doubt leaves a goroutine wakeable. No other package can name the variables of package
//! `main`, so where they have symbols they count only once code that can still run names them.

use std::ops::Range;

use model::Memory;
use python::Pages;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::Code;
use super::evidence::{On, Stranded};
use super::goroutines::{Goroutine, Goroutines};
use super::heap::Heap;
use super::layout::Layout;
use super::program::{Program, words};
use super::{ahead, roots};

/// Past this many words, which is 64 MB, nothing is claimed.
const MOST_WORDS: u64 = 8 << 20;
const MOST_RELATED: usize = 256;
/// In `hchan`.
const ELEMENT_SIZE: u64 = 24;
const MOST_METHODS: u64 = 256;

struct World<'a> {
    program: &'a Program<'a>,
    layout: &'a Layout,
    goroutines: &'a Goroutines,
    memory: Pages<'a>,
    heap: Heap,
    /// In order of address.
    mains_variables: Vec<Range<u64>>,
    /// From an object's start to the places of the goroutines that wait on it.
    waiters: FxHashMap<u64, Vec<usize>>,
}

#[derive(Default)]
struct Marking {
    marked: FxHashSet<u64>,
    pending: Vec<u64>,
    /// Pointers that lead into no object, and may lead to code.
    foreign: Vec<u64>,
    words: u64,
}

fn is_blocked(goroutine: &Goroutine) -> bool {
    (goroutine.on.is_channel() || goroutine.on == On::Nothing || goroutine.object().is_some()) && !goroutine.is_runtimes
}

/// `registers` are those of the threads.
pub fn stranded(code: &mut Code, layout: &Layout, goroutines: &Goroutines, registers: &[u64]) -> Option<Vec<Stranded>> {
    let program = code.program;
    goroutines.all.iter().any(is_blocked).then_some(()).filter(|_| !goroutines.is_cut)?;
    let heap = Heap::read(program, layout, *goroutines.addresses.first()?)?;
    let extent = |symbol: &symbols::Symbol| {
        let start = symbol.address.wrapping_add(program.bias);
        (symbol.size > 0).then_some(start..start.saturating_add(symbol.size))
    };
    let mut mains_variables: Vec<_> = program.binary.objects_beginning("main.").iter().filter_map(extent).collect();
    mains_variables.sort_unstable_by_key(|extent| extent.start);
    let mut world = World {
        program,
        layout,
        goroutines,
        heap,
        mains_variables,
        memory: Pages::new(program.memory),
        waiters: FxHashMap::default(),
    };
    let mut is_live: Vec<_> = goroutines.all.iter().map(|it| !is_blocked(it)).collect();
    for (at, goroutine) in goroutines.all.iter().enumerate().filter(|it| is_blocked(it.1)) {
        for &(_, object) in &goroutine.queued {
            match world.object_at(object) {
                Some((object, _)) => world.waiters.entry(object.start).or_default().push(at),
                None => is_live[at] = true,
            }
        }
    }
    world.mark_live(code, &mut is_live, registers)?;
    // A pointer that was being moved may have been missed.
    world.memory = Pages::new(program.memory);
    let marking = world.mark_live(code, &mut is_live, registers)?;

    let dead = || goroutines.all.iter().enumerate().filter(|&(at, _)| !is_live[at]);
    let mut wakers = FxHashMap::<usize, Vec<u64>>::default();
    let mut own = Marking { words: marking.words, ..Marking::default() };
    for (at, goroutine) in dead().take(if dead().count() <= MOST_RELATED { usize::MAX } else { 0 }) {
        own.marked.clear();
        world.add_goroutine(code, &mut own, goroutine)?;
        while let Some(object) = world.next(code, &mut own, &marking.marked)? {
            let is_other = |&&it: &&usize| {
                it != at && (goroutines.all[it].on, goroutines.all[it].object()) != (goroutine.on, goroutine.object())
            };
            world.waiters[&object]
                .iter()
                .filter(is_other)
                .for_each(|&it| wakers.entry(it).or_default().push(goroutine.id));
        }
    }
    let mut futures = FxHashMap::default();
    let describe = |(at, goroutine): (usize, &Goroutine)| {
        let ahead = || ahead::of(code, layout, &world.memory, goroutine, &goroutines.places.all[goroutine.place]);
        let ahead = futures.entry(goroutine.place).or_insert_with(ahead).as_ref()?;
        let has_value =
            |it: &(u64, u64)| world.memory.u32(it.1.wrapping_add(ELEMENT_SIZE)).is_some_and(|size| size as u16 > 1);
        Some(Stranded {
            id: goroutine.id,
            wakers: wakers.remove(&at).unwrap_or_default(),
            is_in_loop: ahead.comes_back,
            has_purpose: ahead.makes_calls || (goroutine.on.is_channel() && goroutine.queued.iter().any(has_value)),
        })
    };
    Some(dead().filter(|it| it.1.on != On::Nothing).filter_map(describe).collect())
}

impl World<'_> {
    fn mains_variable(&self, address: u64) -> Option<Range<u64>> {
        let at = self.mains_variables.partition_point(|extent| extent.start <= address).checked_sub(1)?;
        self.mains_variables.get(at).filter(|extent| extent.contains(&address)).cloned()
    }

    fn object_at(&self, address: u64) -> Option<(Range<u64>, bool)> {
        self.heap.object_at(address).or_else(|| Some((self.mains_variable(address)?, true)))
    }

    /// Nothing if the budget ran out.
    fn mark_live(&self, code: &mut Code, is_live: &mut [bool], registers: &[u64]) -> Option<Marking> {
        let all = &self.goroutines.all;
        // The runtime's own lists lead to every goroutine and to whatever it waits on.
        let sudogs = all.iter().flat_map(|goroutine| &goroutine.queued).map(|queued| queued.0);
        let own = self
            .goroutines
            .addresses
            .iter()
            .copied()
            .chain(sudogs)
            .filter_map(|at| Some(self.heap.object_at(at)?.0.start));
        let mut marking = Marking { marked: own.collect(), pending: registers.into(), ..Marking::default() };
        for variables in [&self.program.data, &self.program.bss] {
            let slots = variables.clone().step_by(8).zip(words(self.program.memory, variables.clone()));
            let is_root = |&(slot, word): &(u64, u64)| {
                word >= self.program.text.start.min(1 << 20) && self.mains_variable(slot).is_none()
            };
            marking.pending.extend(slots.filter(is_root).map(|it| it.1));
        }
        let mut woken: Vec<_> = (0..all.len()).filter(|&at| is_live[at]).collect();
        let (mut left, nothing) = (
            all.iter().zip(&*is_live).filter(|(it, is_live)| !**is_live && it.on != On::Nothing).count(),
            FxHashSet::default(),
        );
        while left > 0 {
            if let Some(object) = self.next(code, &mut marking, &nothing)? {
                let before = woken.len();
                woken.extend(self.waiters[&object].iter().filter(|&&at| !std::mem::replace(&mut is_live[at], true)));
                left -= woken.len() - before;
            } else if let Some(at) = woken.pop() {
                self.add_goroutine(code, &mut marking, &all[at])?;
            } else {
                break;
            }
        }
        Some(marking)
    }

    fn add_goroutine(&self, code: &mut Code, marking: &mut Marking, goroutine: &Goroutine) -> Option<()> {
        let place = &self.goroutines.places.all[goroutine.place];
        let roots = roots::of(self.program, self.layout, &self.memory, goroutine, place);
        marking.words += roots.len() as u64;
        marking.pending.extend(roots);
        for frame in place.raw.iter().filter(|frame| self.program.name_at(frame.address()).starts_with("main.")) {
            let mentions = code.mentions_after(frame.pc)?;
            marking.words += mentions.len() as u64;
            marking.pending.extend(mentions);
        }
        (marking.words <= MOST_WORDS).then_some(())
    }

    /// Marks on until it comes to an object that is waited on, or to the end. It does not go into those `known`.
    fn next(&self, code: &mut Code, marking: &mut Marking, known: &FxHashSet<u64>) -> Option<Option<u64>> {
        while marking.words <= MOST_WORDS {
            let Some(word) = marking.pending.pop() else {
                let Some(word) = marking.foreign.pop() else { return Some(None) };
                self.add_code(code, marking, word)?;
                continue;
            };
            let Some((object, has_pointers)) = self.object_at(word) else {
                let may_be_one = word >= self.program.text.start.min(1 << 20) && word >> 48 == 0;
                marking
                    .foreign
                    .extend((may_be_one && !known.contains(&word) && marking.marked.insert(word)).then_some(word));
                continue;
            };
            if known.contains(&object.start) || !marking.marked.insert(object.start) {
                continue;
            }
            if has_pointers {
                marking.words += (object.end - object.start) / 8;
                marking.pending.extend(words(&self.memory, object.clone()).into_iter().filter(|&word| word > 1 << 16));
            }
            if self.waiters.contains_key(&object.start) {
                return Some(Some(object.start));
            }
        }
        None
    }

    /// The pointer may be to a function of package `main`, to a closure that captures nothing, or to an interface's methods.
    fn add_code(&self, code: &mut Code, marking: &mut Marking, word: u64) -> Option<()> {
        let Program { text, plain_bss, .. } = self.program;
        marking.words += 8;
        if text.contains(&word) {
            let is_entry = self.program.function_at(word).is_some_and(|it| self.program.extent(&it).start == word);
            if is_entry && self.program.name_at(word).starts_with("main.") {
                marking.pending.extend(code.mentions_after(word)?);
            }
        } else if word.is_multiple_of(8) {
            let function = |offset: u64| self.memory.u64(word + offset).filter(|it| text.contains(it));
            let is_table = || self.memory.u64(word).is_some_and(|it| (text.end..plain_bss.end).contains(&it));
            let methods = if self.program.release < 10 { 32 } else { 24 };
            match function(0) {
                Some(function) => marking.pending.push(function),
                None if is_table() => {
                    marking.pending.extend((0..MOST_METHODS).map_while(|at| function(methods + 8 * at)))
                }
                None => {}
            }
        }
        Some(())
    }
}
