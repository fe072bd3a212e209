//! Setting Python frames among the native frames that run them.

/// A frame that really is on the C stack, as opposed to an inlined one.
#[derive(Clone, Copy, Debug)]
pub struct Native<'a> {
    /// The lowest address of the frame's part of the stack.
    pub sp: u64,
    /// The function that the others were inlined into.
    pub function: Option<&'a str>,
}

#[derive(Clone, Copy, Debug)]
pub enum Slot {
    /// An index into the native frames.
    Native(usize),
    /// An index into the runs.
    Run(usize),
}

#[derive(Debug)]
pub struct Woven {
    /// Every native frame and every run, innermost first. A run stands just before the native frame that runs it.
    pub order: Vec<Slot>,
    /// Whether runs and calls of the evaluation loop pair up, as far as the native frames go. If the two were read
    /// at different moments and this is false, the thread moved in between.
    pub agrees: bool,
}

impl Native<'_> {
    fn is_loop(&self) -> bool {
        self.function.is_some_and(|name| name.starts_with("_PyEval_EvalFrameDefault"))
    }
}

/// `runs` holds the [`c_stack`](crate::Run::c_stack) of each run. Both lists are innermost first.
/// `complete` says that the native frames reach the thread's entry point.
pub fn weave(native: &[Native], complete: bool, runs: &[Option<u64>]) -> Woven {
    let addresses: Option<Vec<u64>> = runs.iter().copied().collect();
    let places = match addresses {
        Some(addresses) => by_address(native, &addresses),
        None => by_name(native, complete, runs.len()),
    };
    let fits =
        |&place: &usize| native.get(place).map_or(!complete, |frame| frame.is_loop() || frame.function.is_none());
    let is_paired = |(index, frame): (usize, &Native)| !frame.is_loop() || places.binary_search(&index).is_ok();
    let is_distinct = |pair: &[usize]| pair[0] < pair[1] || pair[0] == native.len();
    let agrees =
        places.iter().all(fits) && native.iter().enumerate().all(is_paired) && places.windows(2).all(is_distinct);

    let mut order = Vec::with_capacity(native.len() + runs.len());
    let mut next = 0;
    for (run, &place) in places.iter().enumerate() {
        order.extend((next..place).map(Slot::Native));
        order.push(Slot::Run(run));
        next = place;
    }
    order.extend((next..native.len()).map(Slot::Native));
    Woven { order, agrees }
}

/// For each run, the index of the native frame that holds its address. It needs no names.
fn by_address(native: &[Native], addresses: &[u64]) -> Vec<usize> {
    let mut from = 0;
    let place = |&address: &u64| {
        let holds = |pair: &[Native]| (pair[0].sp..pair[1].sp).contains(&address);
        let last = native.len().saturating_sub(1);
        from = match native[from..].windows(2).position(holds) {
            Some(distance) => from + distance,
            None if native.last().is_some_and(|frame| address < frame.sp) => from,
            // Where the walk stopped early, the end of its last frame is unknown.
            None if from < last && native[last].is_loop() => last,
            None => native.len(),
        };
        from
    };
    addresses.iter().map(place).collect()
}

/// Pairs runs with the calls of the evaluation loop, in order.
fn by_name(native: &[Native], complete: bool, runs: usize) -> Vec<usize> {
    let all = || 0..native.len();
    let mut loops: Vec<usize> = all().filter(|&index| native[index].is_loop()).collect();
    if loops.len() < runs {
        // A stripped build has no name for the loop's cold half, but the frame there is of the same size.
        let size = |index: usize| native.get(index + 1).map(|caller| caller.sp.wrapping_sub(native[index].sp));
        let usual = loops.first().and_then(|&index| size(index));
        let is_cold = |index: usize| usual.is_some() && native[index].function.is_none() && size(index) == usual;
        let with_cold: Vec<usize> = all().filter(|&index| native[index].is_loop() || is_cold(index)).collect();
        if with_cold.len() == runs {
            loops = with_cold;
        }
    }
    // Only the innermost end changes while a thread runs, so count from the other where it was reached.
    match loops.first() {
        _ if loops.len() >= runs => loops.split_off(loops.len() - runs),
        Some(&first) if complete => std::iter::repeat_n(first, runs - loops.len()).chain(loops).collect(),
        _ => loops.into_iter().chain(std::iter::repeat(native.len())).take(runs).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOP: Option<&str> = Some("_PyEval_EvalFrameDefault");

    fn stack(frames: &[(u64, Option<&'static str>)]) -> Vec<Native<'static>> {
        frames.iter().map(|&(sp, function)| Native { sp, function }).collect()
    }

    fn runs(addresses: &[u64]) -> Vec<Option<u64>> {
        addresses.iter().copied().map(Some).collect()
    }

    #[test]
    fn addresses_place_runs_among_frames_without_names() {
        let native = stack(&[(100, None), (120, None), (200, None), (220, None), (300, None)]);
        assert_eq!(by_address(&native, &[150, 250, 900]), [1, 3, 5]);
        assert!(weave(&native, true, &runs(&[150, 250])).agrees);
        assert!(weave(&native, false, &runs(&[150, 900, 950])).agrees);
        assert!(!weave(&native, true, &runs(&[150, 900])).agrees);
    }

    #[test]
    fn a_thread_that_moved_between_the_reads_is_noticed() {
        let native = stack(&[(100, Some("read")), (120, LOOP), (200, Some("call")), (220, LOOP), (300, Some("main"))]);
        assert!(weave(&native, true, &runs(&[150, 250])).agrees);
        for moved in [&[250][..], &[50, 150, 250], &[210, 250], &[]] {
            assert!(!weave(&native, true, &runs(moved)).agrees, "{moved:?}");
        }
    }

    #[test]
    fn names_place_runs_that_have_no_address() {
        let native = stack(&[(100, None), (120, None), (200, None), (220, LOOP), (300, Some("main"))]);
        assert_eq!(by_name(&native, true, 1), [3]);
        assert_eq!(by_name(&native, true, 2), [1, 3]);
        assert_eq!(by_name(&native, false, 3), [3, 5, 5]);
        assert_eq!(by_name(&[], false, 2), [0, 0]);
    }
}
