//! Finds the rank that the others wait for, and the frames where it spends what they do not.
//!
//! Ranks that meet in collectives take equally long, so the straggler is the one that works while the rest wait.

use std::collections::{BTreeMap, BTreeSet};

use facts::{Lexicon, Sampled};
use model::profile::{Kind, Profile, StackId, ThreadId};

use super::call_tree::CallTree;

/// A lead below this share of a typical rank's time is not called straggling.
const LEAST_LEAD: f64 = 0.08;

/// Weights here are scaled to the longest input, so that ranks recorded for different lengths compare.
#[derive(Clone, Debug, Default)]
pub struct RankTime {
    pub rank: u32,
    pub hosts: BTreeSet<String>,
    pub working: f64,
    pub waiting: f64,
}

#[derive(Clone, Debug)]
pub struct Loss {
    /// A node of the call tree.
    pub node: u32,
    /// The straggler's weight there, and the mean of the other ranks'.
    pub weight: f64,
    pub others: f64,
}

#[derive(Clone, Debug)]
pub struct Straggler {
    pub time: RankTime,
    /// The medians of the other ranks.
    pub others_working: f64,
    pub others_waiting: f64,
    /// Greatest first. Empty if its extra time is in nothing that the profile shows.
    pub losses: Vec<Loss>,
}

impl Straggler {
    /// How much longer it works than a typical rank, or how much less it waits.
    ///
    /// In a GPU trace, a rank that is slow on its CPU works no more than the rest. It only waits less.
    pub fn extra(&self) -> f64 {
        (self.time.working - self.others_working).max(self.others_waiting - self.time.waiting)
    }

    /// What the losses leave of that. Below zero if it makes up time elsewhere.
    pub fn remainder(&self) -> f64 {
        self.extra() - self.losses.iter().map(|loss| loss.weight - loss.others).sum::<f64>()
    }
}

#[derive(Clone, Debug)]
pub struct Ranks {
    pub times: Vec<RankTime>,
    /// Whether waiting means being in a collective, rather than blocked on any lock, pipe or socket.
    pub in_collectives: bool,
    pub straggler: Option<Straggler>,
}

struct Share {
    rank: u32,
    stack: StackId,
    weight: f64,
    waiting: bool,
}

impl Ranks {
    /// Absent unless the profile holds time from several ranks.
    pub fn compare(profile: &Profile, tree: &CallTree) -> Option<Self> {
        profile.measure.nanoseconds()?;
        let mut times = BTreeMap::<u32, RankTime>::new();
        for process in &profile.processes {
            let Some(rank) = process.rank else { continue };
            times.entry(rank).or_insert(RankTime { rank, ..RankTime::default() }).hosts.insert(process.host.clone());
        }
        if times.len() < 2 {
            return None;
        }
        let (shares, in_collectives) = shares(profile, tree.lexicon);
        for share in &shares {
            let time = times.get_mut(&share.rank)?;
            *(if share.waiting { &mut time.waiting } else { &mut time.working }) += share.weight;
        }
        // A rank with no weight at all was filtered out or never sampled; it would pass for one that never waits.
        let times: Vec<_> = times.into_values().filter(|time| time.working + time.waiting > 0.0).collect();
        if times.len() < 2 {
            return None;
        }
        let straggler = straggler(&times, profile).map(|straggler| Straggler {
            losses: losses(tree, &shares, straggler.time.rank, times.len() - 1),
            ..straggler
        });
        Some(Self { times, in_collectives, straggler })
    }
}

fn shares(profile: &Profile, lexicon: Lexicon) -> (Vec<Share>, bool) {
    let holding = |role: Sampled| profile.stacks.holding(|location| (lexicon.location)(location) == role);
    let collective = holding(Sampled::Collective);
    let blocked = profile.stacks.holding(|location| location.kind == Kind::Wait);
    let on_a_peer = holding(Sampled::WaitForPeer);
    let mut by_thread = vec![(0, 0); profile.threads.len()];
    for (thread, stack, weight) in profile.totals() {
        let (all, idle) = &mut by_thread[thread.0 as usize];
        *all += weight;
        *idle += if blocked[stack.0 as usize] { weight } else { 0 };
    }
    // Ranks have different numbers of helper threads, and their idle time says nothing about the job.
    let is_idle_helper = |thread: ThreadId, stack: StackId| {
        let (all, idle) = by_thread[thread.0 as usize];
        let stack = stack.0 as usize;
        let is_idle = on_a_peer[stack] && !collective[stack] || blocked[stack] && idle as f64 > 0.95 * all as f64;
        is_idle && profile.thread(thread).tid != profile.process_of(thread).pid
    };
    let shares = profile.totals().filter(|&(thread, stack, _)| !is_idle_helper(thread, stack));
    let shares = shares.filter_map(|(thread, stack, weight)| {
        let process = profile.process_of(thread);
        let scale = process.observed_us.filter(|&us| us > 0).map_or(1.0, |us| profile.span_us() as f64 / us as f64);
        Some(Share { rank: process.rank?, stack, weight: weight as f64 * scale, waiting: collective[stack.0 as usize] })
    });
    let mut shares: Vec<Share> = shares.collect();
    let sum = |only_waiting: bool| shares.iter().filter(|s| s.waiting || !only_waiting).map(|s| s.weight).sum::<f64>();
    let in_collectives = sum(true) > 0.01 * sum(false);
    if !in_collectives {
        shares.iter_mut().for_each(|share| share.waiting |= on_a_peer[share.stack.0 as usize]);
    }
    (shares, in_collectives)
}

fn straggler(times: &[RankTime], profile: &Profile) -> Option<Straggler> {
    let sorted = |field: fn(&RankTime) -> f64| {
        let mut values: Vec<f64> = times.iter().map(field).collect();
        values.sort_by(f64::total_cmp);
        values
    };
    let (working, waiting) = (sorted(|time| time.working), sorted(|time| time.waiting));
    let candidates = times.iter().map(|time| Straggler {
        time: time.clone(),
        others_working: median_without(&working, time.working),
        others_waiting: median_without(&waiting, time.waiting),
        losses: Vec::new(),
    });
    let found = candidates.max_by(|a, b| a.extra().total_cmp(&b.extra()))?;

    let typical = found.others_working + found.others_waiting;
    let one_thread = profile.span_us() as f64 * 1e3 / profile.measure.nanoseconds()? as f64;
    let scale = if one_thread > 0.0 { typical.min(one_thread) } else { typical };
    let chance = if profile.measure.period_ns.is_some() { 3.0 * (typical + found.time.working).sqrt() } else { 0.0 };
    (found.extra() > (LEAST_LEAD * scale).max(chance)).then_some(found)
}

/// The median of sorted values, with one that equals `left_out` taken away.
fn median_without(sorted: &[f64], left_out: f64) -> f64 {
    let gap = sorted.partition_point(|&value| value < left_out);
    let rest = |index: usize| sorted[index + usize::from(index >= gap)];
    (rest((sorted.len() - 2) / 2) + rest((sorted.len() - 1) / 2)) / 2.0
}

/// The innermost frames that each hold a good part of the straggler's extra work.
fn losses(tree: &CallTree, shares: &[Share], rank: u32, others: usize) -> Vec<Loss> {
    let mut all: Vec<Loss> = (0..tree.nodes.len() as u32).map(|node| Loss { node, weight: 0.0, others: 0.0 }).collect();
    for share in shares.iter().filter(|share| !share.waiting) {
        let loss = &mut all[tree.node(0, share.stack) as usize];
        match share.rank == rank {
            true => loss.weight += share.weight,
            false => loss.others += share.weight / others as f64,
        }
    }
    for (index, node) in tree.nodes.iter().enumerate().skip(1).rev() {
        all[node.parent as usize].weight += all[index].weight;
        all[node.parent as usize].others += all[index].others;
    }
    let extra = |node: u32| all[node as usize].weight - all[node as usize].others;
    let least = (0.2 * extra(0)).max(LEAST_LEAD / 2.0 * all[0].weight);
    let mut found = Vec::new();
    let mut pending = vec![0];
    while let Some(node) = pending.pop() {
        let large: Vec<u32> = tree.children(node).filter(|&child| extra(child) > least).collect();
        // Going further in is worth it only while the frames there explain most of this one's extra.
        let explains = large.iter().map(|&child| extra(child)).sum::<f64>() >= 0.7 * extra(node) && !large.is_empty();
        // Several are separate causes only if they are the program's own calls, not parts of one line of Python.
        let is = |kind, label: u32| tree.label(label).kind == Some(kind);
        let own =
            if tree.labels_outwards(node).any(|label| is(Kind::Python, label)) { Kind::Python } else { Kind::Native };
        match explains && (large.len() == 1 || large.iter().all(|&child| is(own, tree.nodes[child as usize].label))) {
            false if node != 0 => found.push(all[node as usize].clone()),
            _ => pending.extend(large),
        }
    }
    found.sort_by(|a, b| extra(b.node).total_cmp(&extra(a.node)));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The straggler and the innermost frame of each loss, given each rank's folded stacks and seconds at 100 Hz.
    fn verdict(ranks: &[(&str, u64)]) -> Option<(u32, Vec<String>)> {
        let profiles = ranks.iter().zip(0..).map(|(&(folded, seconds), rank)| {
            let mut profile = Profile::from_folded(folded.as_bytes()).unwrap();
            (profile.processes[0].rank, profile.duration_us) = (Some(rank), seconds * 1_000_000);
            profile.measure.period_ns = Some(10_000_000);
            profile.threads.iter_mut().zip(0..).for_each(|(thread, tid)| thread.tid = tid);
            profile
        });
        let profile = profiles.reduce(|mut all, next| all.merge(next).map(|()| all).unwrap()).unwrap();
        let tree = CallTree::new(&profile, None, true, runtimes::LEXICON);
        let straggler = Ranks::compare(&profile, &tree).unwrap().straggler?;
        let frames = straggler.losses.iter().map(|loss| tree.path(loss.node).last().unwrap().text.to_string());
        Some((straggler.time.rank, frames.collect()))
    }

    const HEALTHY: (&str, u64) =
        ("t;step;load;decode 100\nt;step;train 400\nt;step;all_reduce;[waiting: futex] 500", 10);

    #[test]
    fn the_rank_that_works_while_the_rest_wait_is_named() {
        let slow = ("t;step;load;decode 580\nt;step;train 400\nt;step;all_reduce;[waiting: futex] 20", 10);
        assert_eq!(verdict(&[HEALTHY, slow, HEALTHY]), Some((1, vec!["decode".into()])));
        assert_eq!(verdict(&[HEALTHY, slow]), Some((1, vec!["decode".into()])));
    }

    #[test]
    fn one_line_of_python_is_one_loss_and_two_calls_are_two() {
        let healthy = ("t;step (a.py:1);train 500\nt;step (a.py:1);all_reduce 500", 10);
        let line = "t;step (a.py:1);train 500\nt;step (a.py:1);f (a.py:2);sum 250\nt;step (a.py:1);f (a.py:2);mul 250";
        assert_eq!(verdict(&[healthy, healthy, (line, 10)]), Some((2, vec!["f (a.py:2)".into()])));
        let calls = "t;step (a.py:1);train 500\nt;step (a.py:1);f (a.py:2) 300\nt;step (a.py:1);g (a.py:3) 200";
        assert_eq!(verdict(&[healthy, healthy, (calls, 10)]).unwrap().1, ["f (a.py:2)", "g (a.py:3)"]);
    }

    #[test]
    fn time_lost_waiting_for_data_is_not_waiting_for_ranks() {
        let slow = ("t;step;load;decode 100\nt;step;load;get;[waiting: futex] 500\nt;step;train 400", 10);
        assert_eq!(verdict(&[slow, HEALTHY, HEALTHY]), Some((0, vec!["[waiting: futex]".into()])));
    }

    #[test]
    fn a_barrier_of_the_job_s_own_making_counts_as_waiting() {
        let healthy = ("t;work 500\nt;meet;[waiting: read pipe] 500", 10);
        let slow = ("t;work 500\nt;fetch;[waiting: clock_nanosleep] 500", 10);
        assert_eq!(verdict(&[healthy, healthy, slow]), Some((2, vec!["[waiting: clock_nanosleep]".into()])));
    }

    #[test]
    fn idle_helpers_and_longer_recordings_make_no_straggler() {
        let with_helper =
            format!("{}\nstore;serve;[waiting: epoll_wait] 1000\nlog;[waiting: nanosleep] 1000", HEALTHY.0);
        let longer = ("t;step;load;decode 210\nt;step;train 800\nt;step;all_reduce;[waiting: futex] 990", 20);
        assert_eq!(verdict(&[(&with_helper, 10), HEALTHY, longer]), None);
    }
}
