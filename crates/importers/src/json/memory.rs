//! The allocations in the JSON of `gpu memory`.

use model::Stack;
use model::gpu::CallStack;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::lenient::Sink;

/// Bytes by device and stack, summed while reading: a million allocations share a few stacks.
#[derive(Default)]
pub struct Holders(pub FxHashMap<(Option<u16>, CallStack), u64>);

#[derive(Deserialize)]
pub struct Held {
    bytes: u64,
    device: Option<u16>,
    #[serde(default)]
    truncated: bool,
    frames: Stack,
}

impl Sink for Holders {
    type Item = Held;

    fn take(&mut self, Held { bytes, device, truncated, frames }: Held) {
        let sum = self.0.entry((device, CallStack { complete: !truncated, frames })).or_default();
        *sum = sum.saturating_add(bytes);
    }
}
