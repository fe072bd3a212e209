//! The ranks of a group. Every rank lists every group that it is in, so a large job needs them short.

use serde::{Deserialize, Serialize};

/// A job with more ranks is not believed.
const MOST: usize = 1 << 20;

/// In the group's own order, as runs of a first rank, a step and a count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Members(Vec<(u32, u32, u32)>);

impl Members {
    pub fn all(count: u32) -> Self {
        // As collecting them would give it, so that the two compare equal.
        Self(Vec::from_iter((count > 0).then_some((0, u32::from(count > 1), count))))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let run =
            |&(first, step, count): &(u32, u32, u32)| (0..count).map(move |n| first.wrapping_add(step.wrapping_mul(n)));
        self.0.iter().flat_map(run).take(MOST)
    }

    pub fn len(&self) -> usize {
        self.0.iter().fold(0, |sum, run| MOST.min(sum + run.2 as usize))
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The member with this number in the group.
    pub fn get(&self, mut index: u32) -> Option<u32> {
        for &(first, step, count) in &self.0 {
            match index.checked_sub(count) {
                Some(rest) => index = rest,
                None => return Some(first.wrapping_add(step.wrapping_mul(index))),
            }
        }
        None
    }
}

impl FromIterator<u32> for Members {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let mut runs: Vec<(u32, u32, u32)> = Vec::new();
        for rank in ranks.into_iter().take(MOST) {
            match runs.last_mut() {
                Some((first, step, count @ 1)) => (*step, *count) = (rank.wrapping_sub(*first), 2),
                Some((first, step, count)) if first.wrapping_add(step.wrapping_mul(*count)) == rank => *count += 1,
                _ => runs.push((rank, 0, 1)),
            }
        }
        Self(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_comes_back_and_a_regular_one_is_short() {
        for ranks in [vec![], vec![7], vec![3, 1, 2, 9, 8, 7], (5..9000).step_by(8).collect()] {
            let members: Members = ranks.iter().copied().collect();
            assert_eq!(members.iter().collect::<Vec<_>>(), ranks);
            assert_eq!((0..).map_while(|index| members.get(index)).collect::<Vec<_>>(), ranks);
            assert!(members.len() == ranks.len() && members.0.len() <= 3);
        }
        (0..3).for_each(|count| assert_eq!(Members::all(count), (0..count).collect()));
    }
}
