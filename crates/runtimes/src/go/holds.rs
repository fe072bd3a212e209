//! Who has the locks that goroutines wait for, and who owes a `WaitGroup` its `Done`.

use python::Pages;
use rustc_hash::FxHashSet;

use super::ahead;
use super::code::Code;
use super::evidence::{Hold, On, Share};
use super::goroutines::Goroutines;
use super::layout::Layout;

/// About a twentieth of a second.
const MOST_STEPS: usize = 1_000_000;
/// A goroutine costs this many steps before its first.
const STEPS_TO_BEGIN: usize = 50;

/// With whether every goroutine was followed to its end.
pub fn find(code: &mut Code, layout: &Layout, goroutines: &Goroutines) -> (Vec<Hold>, bool) {
    let wanted: FxHashSet<_> = goroutines.all.iter().filter_map(|it| it.object().zip(it.on.needs())).collect();
    if wanted.is_empty() {
        return (Vec::new(), true);
    }
    let (memory, places) = (Pages::new(code.program.memory), &goroutines.places.all);
    // A holder is seldom where thousands of others are.
    let mut order: Vec<_> = goroutines.all.iter().filter(|it| !it.is_runtimes).collect();
    order.sort_by_key(|goroutine| places[goroutine.place].count);
    let (mut holds, mut is_whole, mut steps) = (Vec::new(), !goroutines.is_cut, 0);
    let mut barren = FxHashSet::default();
    for goroutine in order {
        // A writer that waits for readers keeps new ones out.
        let pending = goroutine.object().filter(|_| goroutine.on == On::Readers).map(|object| (object, Share::Whole));
        let mut things = Vec::from_iter(pending);
        if !barren.contains(&goroutine.place) {
            let ahead =
                (steps < MOST_STEPS).then(|| ahead::of(code, layout, &memory, goroutine, &places[goroutine.place]));
            let ahead = ahead.flatten().unwrap_or_default();
            (steps, is_whole) = (steps + ahead.steps + STEPS_TO_BEGIN, is_whole && ahead.is_whole);
            barren.extend((ahead.is_whole && ahead.releases.is_empty()).then_some(goroutine.place));
            things.extend(ahead.releases);
        }
        things.retain(|thing| wanted.contains(thing) || thing.0 == 0);
        holds.extend(things.into_iter().map(|(object, share)| Hold { object, share, by: goroutine.id }));
    }
    (holds, is_whole)
}
