//! Sharing a long list out among a few threads.

const MOST_THREADS: usize = 8;

/// The results of `work` on each share, in order. A share has at least `least` items, and one that gets no thread is
/// done by the caller.
pub fn in_shares<T: Sync, R: Send>(items: &[T], least: usize, work: impl Fn(&[T]) -> Vec<R> + Sync) -> Vec<R> {
    if items.len() <= least {
        return work(items);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let (mut shares, work) = (items.chunks(items.len().div_ceil(threads).max(least)), &work);
    std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let start = |share| (share, std::thread::Builder::new().spawn_scoped(scope, move || work(share)));
        let others: Vec<_> = shares.map(start).collect();
        let mut results = work(own);
        for (share, thread) in others {
            results.extend(thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| work(share)));
        }
        results
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_item_comes_back_in_its_place() {
        for (length, least) in [(0, 1), (1, 1), (7, 2), (100, 1), (100, 99)] {
            let items = Vec::from_iter(0..length);
            assert_eq!(super::in_shares(&items, least, <[u32]>::to_vec), items);
        }
    }
}
