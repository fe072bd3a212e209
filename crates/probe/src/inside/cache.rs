//! A table of words that any thread reads and writes without waiting, and that forgets when it is crowded.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::shared::ring::Word;

/// An odd multiplier that spreads small differences over the whole word.
pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Adds a word to a hash.
#[inline]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * u128::from(SPREAD);
    (product as u64 ^ (product >> 64) as u64).wrapping_add(hash)
}

/// Each key is stored xored with its value, so a pair that two writers tore matches no key.
#[repr(align(64))]
struct Bucket([[AtomicU64; 2]; 4]);

/// `N` buckets. Zero is neither a key nor a value.
pub struct Cache<const N: usize>([Bucket; N]);

impl<const N: usize> Cache<N> {
    #[inline]
    fn bucket(&self, key: u64) -> &Bucket {
        &self.0[(key.wrapping_mul(SPREAD) >> 40) as usize % N]
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<u64> {
        self.bucket(key).0.iter().find_map(|[check, value]| {
            let value = value.get();
            (check.read(Relaxed) ^ value == key && value != 0).then_some(value)
        })
    }

    pub fn insert(&self, key: u64, new: u64) {
        let places = &self.bucket(key).0;
        let place = places.iter().find(|[check, value]| value.get() == 0 || check.get() ^ value.get() == key);
        let [check, value] = place.unwrap_or(&places[mix(key, new) as usize % 4]);
        check.write(key ^ new, Relaxed);
        value.set(new);
    }

    #[inline]
    pub fn get_or(&self, key: u64, make: impl FnOnce() -> Option<u64>) -> Option<u64> {
        self.get(key).or_else(|| make().inspect(|&value| self.insert(key, value)))
    }
}
