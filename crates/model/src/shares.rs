//! Sharing a long list out among a few threads.

use std::thread::{Builder, scope};

const MOST_THREADS: usize = 8;
const MADE_AT_ONCE: usize = 256;

/// The results of `work` on each share, in order. A share has at least `least` items, and one that gets no thread is
/// done by the caller.
pub fn in_shares<T: Sync, R: Send>(items: &[T], least: usize, work: impl Fn(&[T]) -> Vec<R> + Sync) -> Vec<R> {
    if items.len() <= least {
        return work(items);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let (shares, work) = (items.chunks(items.len().div_ceil(threads).max(least)), &work);
    // The caller takes none. The work leaves holes in its thread's heap, which slow every later allocation there.
    scope(|scope| {
        let started =
            Vec::from_iter(shares.map(|share| (share, Builder::new().spawn_scoped(scope, move || work(share)))));
        let mut results = Vec::with_capacity(items.len());
        for (share, thread) in started {
            results.extend(thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| work(share)));
        }
        results
    })
}

/// Hands `take` each item's place and what `make` gave for it, in order. For a long list, another thread makes the
/// next ones meanwhile, and also frees them.
pub fn made_ahead<'a, T: Sync, R: Send>(
    items: &'a [T],
    make: impl Fn(&'a T) -> R + Sync,
    mut take: impl FnMut(usize, &mut R),
) {
    let (mut ready, mut next, mut places) = (Vec::new(), Vec::new(), 0..);
    for batch in items.chunks(MADE_AT_ONCE).chain([&items[..0]]) {
        let mut fill = || {
            next.clear();
            next.extend(batch.iter().map(&make));
        };
        let is_filled = scope(|scope| {
            let overlaps = !ready.is_empty() && !batch.is_empty();
            let has_started = overlaps && Builder::new().spawn_scoped(scope, &mut fill).is_ok();
            ready.iter_mut().zip(&mut places).for_each(|(made, place)| take(place, made));
            has_started
        });
        if !is_filled {
            fill();
        }
        std::mem::swap(&mut ready, &mut next);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_comes_back_in_its_place() {
        for (length, least) in [(0, 1), (1, 1), (7, 2), (100, 1), (100, 99)] {
            let items = Vec::from_iter(0..length);
            assert_eq!(in_shares(&items, least, <[u32]>::to_vec), items);
        }
    }

    #[test]
    fn what_is_made_ahead_is_taken_once_and_in_order() {
        for length in [0, 1, MADE_AT_ONCE, MADE_AT_ONCE + 1, 3 * MADE_AT_ONCE] {
            let mut taken = Vec::new();
            made_ahead(&Vec::from_iter(0..length), |item| item * 2, |place, made| taken.push((place, *made)));
            assert_eq!(taken, Vec::from_iter((0..length).map(|item| (item, item * 2))));
        }
    }
}
