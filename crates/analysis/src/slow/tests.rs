use std::time::Duration;

use model::profile::{Counted, DeviceUse, Processors, Quota};

use super::bottleneck::{Cause, Crowding};
use super::scene::Scene;

const SECONDS_US: u64 = 10_000_000;

#[test]
fn time_in_a_thread_that_nobody_waits_for_costs_nothing() {
    let scene = Scene::job("work 1").thread(2, "beat;sleep 1").thread(3, "log 1, log;server 9");
    assert_eq!(scene.verdict(), "Compute 100 1 work");
    assert_eq!(Scene::job("work 2, retry;sleep 8").thread(2, "spin 1").verdict(), "Sleep 80 1 retry");
}

#[test]
fn a_join_passes_time_on_to_the_thread_that_is_joined() {
    let scene = Scene::job("main;join=2 1").thread(2, "work 4, fetch;server 6").thread(3, "other 1");
    assert_eq!(scene.verdict(), "Network 60 2 fetch");
}

#[test]
fn a_first_thread_that_only_sleeps_or_listens_stands_by() {
    for rest in ["main;sleep 1", "main;listen 1", "main;child 1"] {
        assert_eq!(Scene::job(rest).process(2, 1, None, "work 1").verdict(), "Compute 100 2 work", "{rest}");
    }
}

#[test]
fn a_first_thread_that_is_kept_from_the_gil_does_not_stand_by() {
    let verdict = |cycle| Scene::job(cycle).thread(2, "hog 1").woken(1, &[]).verdict();
    assert_eq!(verdict("serve;sleep 1, serve;gil=2 9"), "Gil 90 2 hog, Sleep 10 1 serve");
    assert_eq!(verdict("main;sleep 9, main;gil=2 1"), "Compute 100 2 hog");
}

#[test]
fn the_last_at_a_barrier_is_found_though_it_never_waits_there() {
    let (early, late) = ("step 2, step;barrier;parked 8", "step 2, step;sort 8");
    let verdict = |first, second| Scene::job(first).thread(2, second).thread(3, early).entered_at("step").verdict();
    assert_eq!([verdict(early, late), verdict(late, early)], ["Straggler 80 2 sort", "Straggler 80 1 sort"]);
}

#[test]
fn a_barrier_that_all_known_members_wait_at_is_not_computing() {
    let early = "step 2, step;barrier;parked 8";
    assert!(Scene::job(early).thread(2, early).slowness().unexplained > 0.75);
}

#[test]
fn a_straggler_that_waits_for_its_own_input_is_followed_to_the_producer() {
    let scene = Scene::ranks(&["train 2, s;meet;parked 8", "train 2, next;pipe=20 8"]).process(20, 11, None, "unzip 1");
    assert_eq!(scene.verdict(), "Straggler 80 11 next");
    assert_eq!(scene.slowness().bottlenecks[0].beyond.as_ref().unwrap().0.who.pid, 20);
}

#[test]
fn a_pools_idle_workers_do_not_dilute_it() {
    let scene = Scene::job("main;results;parked 1").thread(2, "pool;parked 1").thread(3, "pool;task 5, pool;parked 5");
    assert_eq!(scene.verdict(), "Compute 100 3 task");
}

#[test]
fn a_lock_is_blamed_on_what_its_holder_does_while_it_holds_it() {
    let scene = Scene::job("get;lock=2 3, work 7").thread(2, "reload;sleep 3, elsewhere 7");
    assert_eq!(scene.verdict(), "Lock 30 2 reload");
    assert!(!scene.slowness().bottlenecks[0].is_inferred);
}

#[test]
fn a_lock_without_a_known_holder_is_put_down_to_its_other_users_as_a_guess() {
    let scene = Scene::job("get;lock 6, work 4").thread(2, "put 6, put;lock 4");
    assert_eq!(scene.verdict(), "Lock 60 2 put");
    assert!(scene.slowness().bottlenecks[0].is_inferred);
}

#[test]
fn a_lock_whose_holder_waits_for_clients_is_no_bottleneck() {
    let scene = Scene::job("turn;lock=2 9, serve 1").thread(2, "turn;listen 9, serve 1");
    assert!(scene.verdict() == "Compute 10 1 serve" && scene.slowness().idle > 0.85, "{:?}", scene.slowness());
}

#[test]
fn only_a_wait_that_is_got_past_shows_that_the_job_moves() {
    let moves = |cycle| Scene::job(cycle).thread(2, "hog 1").slowness().has_passage;
    assert!(moves("save;lock=2 9, save;sleep 1") && moves("read;gil=2 5, write;gil=2 5"));
    assert!(!moves("save;lock=2 1") && !moves("poll;sleep 1, poll;gil=2 9") && !moves("poll 1, poll;gil=2 9"));
    assert!(!moves("save;lock=2 1, work 1, save;lock=2 1, work 1, save;lock=2 1, work 1, save;lock=2 994"));
}

#[test]
fn a_producer_is_the_thread_that_runs_just_before_its_consumer_wakes() {
    let scene = Scene::job("work 2, next;take;parked 8").thread(2, "busy 1").thread(3, "download;sleep 1");
    assert_eq!(scene.woken(1, &[(2, 100), (3, 95)]).verdict(), "Input 80 3 download");
}

#[test]
fn a_wait_is_followed_through_the_stages_of_a_pipeline_and_counted_once() {
    let scene = Scene::job("sh;child 1").process(2, 1, None, "read 1");
    let scene = scene.process(3, 1, None, "pass;pipe=2 9, pass 1").process(4, 1, None, "sum;pipe=3 9, sum 1");
    assert_eq!(scene.verdict(), "Input 90 2 read");
}

#[test]
fn a_queue_that_nobody_is_busy_filling_is_no_bottleneck() {
    let scene = Scene::job("work 1, next;take;parked 9").thread(2, "accept;listen 1").woken(1, &[(2, 100)]);
    assert_eq!(scene.verdict(), "Compute 10 1 work");
    assert!((scene.slowness().idle - 0.9).abs() < 0.01);
}

#[test]
fn what_is_not_understood_is_neither_idle_nor_computing() {
    for wait in ["x;strange", "x;parked", "x;meet;parked"] {
        let slow = Scene::job(&format!("work 3, {wait} 7")).slowness();
        assert!(slow.idle == 0.0 && (slow.unexplained - 0.7).abs() < 0.01, "{wait}: {slow:?}");
    }
}

#[test]
fn two_peers_are_two_bottlenecks_and_a_small_share_is_none() {
    let scene = Scene::job("a;server=1 50, b;server=2 30, c;sleep 5, work 15");
    assert_eq!(scene.verdict(), "Network 50 1 a, Network 30 1 b");
}

#[test]
fn a_loop_that_makes_its_own_batches_waits_for_input() {
    assert_eq!(Scene::job("load;decode 7, train 3").verdict(), "Input 70 1 decode");
}

#[test]
fn a_straggler_is_blamed_where_it_differs_from_the_others() {
    let usual = "train 5, augment 1, step;meet;parked 4";
    let counted = Counted { name: "step".into(), rise: 100, over_us: SECONDS_US };
    let scene = Scene::ranks(&[usual, "train 5, augment 5", usual]).gauge(|gauge| gauge.counters.push(counted));
    assert_eq!(scene.verdict(), "Straggler 40 11 augment");
    let Cause::SteadyRank { extra_per_step: Some(extra), .. } = scene.slowness().bottlenecks[0].cause else { panic!() };
    assert!(extra.abs_diff(Duration::from_millis(40)) < Duration::from_millis(1));
}

#[test]
fn ranks_that_meet_on_their_devices_have_stragglers_too() {
    let usual = "train 2, step;sync 8";
    assert_eq!(
        Scene::ranks(&[usual, usual, "train 2, log 5, step;sync 3"]).verdict(),
        "Straggler 50 12 log, GpuWait 30 10 step"
    );
}

#[test]
fn a_straggler_may_change_from_step_to_step() {
    let scene =
        Scene::ranks(&["train 2, long 8, train 2, s;meet;parked 8", "train 2, s;meet;parked 8, train 2, long 8"]);
    assert!(scene.verdict().starts_with("Straggler 80 1") && scene.verdict().ends_with("long"), "{}", scene.verdict());
    assert!(matches!(&scene.slowness().bottlenecks[0].cause, Cause::ChangingRank { late, .. } if late.len() == 2));
}

#[test]
fn a_changing_straggler_is_counted_where_the_others_pass_unseen() {
    let twice = "long 9, s;meet;parked 1, long 9, s;meet;parked 1";
    let rest = |ticks| format!("s;meet;parked {ticks}");
    let cycles =
        [format!("{twice}, {}", rest(40)), format!("{0}, {twice}, {0}", rest(20)), format!("{}, {twice}", rest(40))];
    let first = Scene::ranks(&cycles.each_ref().map(|it| &**it)).slowness().bottlenecks.remove(0);
    assert!(matches!(first.cause, Cause::ChangingRank { .. }) && first.share > 0.8, "{first:?}");
}

#[test]
fn a_rank_that_leaves_a_slow_collective_first_is_no_straggler() {
    let later = "s;meet;parked 4, train 4, s;meet;parked 4";
    let verdict = Scene::ranks(&["train 4, s;meet;parked 8", later, later]).verdict();
    assert!(!verdict.contains("Straggler"), "{verdict}");
}

#[test]
fn ranks_that_take_turns_on_too_few_processors_only_compute() {
    let early = "train 5, s;meet;parked 5";
    let scene = Scene::ranks(&[early, early, "train;queued 5, train 5"]).gauge(processors(2, 2, 1.5));
    assert!(scene.verdict().starts_with("Compute 100"), "{}", scene.verdict());
}

#[test]
fn ranks_that_all_wait_at_once_wait_for_the_network() {
    assert_eq!(Scene::ranks(&["train 4, s;meet;parked 6"; 3]).verdict(), "Network 60 10 s");
}

fn processors(allowed: u32, online: u32, busy: f64) -> impl FnOnce(&mut model::profile::Gauge) {
    let busy_us = Some((busy * SECONDS_US as f64) as u64);
    move |gauge| gauge.processors = Processors { allowed: (0..allowed).collect(), online, busy_us, recorder_us: 0 }
}

fn crowding(scene: &Scene) -> Option<(Crowding, u32)> {
    let first = scene.slowness().bottlenecks.remove(0);
    let Cause::Crowded(crowding) = first.cause else { return None };
    Some((crowding, (100.0 * first.share).round() as u32))
}

#[test]
fn queueing_costs_what_its_cure_would_save() {
    let four = |cycle| (2..=4).fold(Scene::job(cycle), |scene, tid| scene.thread(tid, cycle));
    let bound = |online| crowding(&four("work 1, work;queued 3").gauge(processors(1, online, 1.0)));
    assert!(matches!(bound(64), Some((Crowding::Affinity { .. }, 75))));
    assert!(matches!(bound(2), Some((Crowding::Affinity { .. }, 50))));
    let half = "work 1, work;queued 1";
    assert!(matches!(crowding(&four(half).gauge(processors(2, 2, 2.0))), Some((Crowding::Threads { .. }, 50))));
    assert!(matches!(
        crowding(&Scene::job(half).gauge(processors(2, 2, 2.0))),
        Some((Crowding::Neighbours { .. }, 50))
    ));
}

#[test]
fn the_recorder_is_no_neighbour() {
    let scene = Scene::job("work 1, work;queued 1").gauge(|gauge| {
        processors(1, 1, 1.0)(gauge);
        gauge.processors.recorder_us = SECONDS_US / 2;
    });
    assert_eq!(scene.verdict(), "Compute 100 1 work");
}

#[test]
fn a_quota_counts_only_if_it_is_used_up() {
    let verdict = |throttled_periods| {
        let quota =
            Quota { periods: 100, throttled_periods, throttled_us: 80_000 * throttled_periods, ..Quota::default() };
        let scene = Scene::job("work 2, work;queued 8").gauge(|gauge| {
            processors(2, 2, 2.0)(gauge);
            gauge.quota = Some(quota);
        });
        scene.verdict()
    };
    assert_eq!([verdict(100), verdict(2)], ["Throttled 80 1 work", "CpuQueue 80 1 work"]);
}

#[test]
fn faults_on_fresh_memory_are_computing_unless_they_take_most_of_the_time() {
    assert_eq!(Scene::job("work 7, work;fault 3").verdict(), "Compute 100 1 work");
    assert_eq!(Scene::job("work 3, work;fault 7").verdict(), "Paging 70 1 work");
}

#[test]
fn an_idle_device_is_put_down_to_the_host_only_if_it_is_in_use() {
    let verdict = |finished| {
        let device = DeviceUse { finished, idle: 80, work: vec![("gemm".into(), 20)] };
        Scene::job("prepare 8, step;sync 2").gauge(|gauge| gauge.device = Some(device)).verdict()
    };
    assert_eq!([verdict(50), verdict(0)], ["GpuStarved 80 1 prepare, GpuWait 20 1 step", "GpuWait 20 1 step"]);
}

#[test]
fn too_few_steps_ask_for_a_longer_watch() {
    let wanted = |rise| {
        let counted = Counted { name: "step".into(), rise, over_us: SECONDS_US };
        Scene::job("work 1").gauge(|gauge| gauge.counters.push(counted)).slowness().steps.unwrap().wanted()
    };
    assert_eq!([wanted(2), wanted(20)], [Some(Duration::from_secs(40)), None]);
}

#[test]
fn processes_that_are_each_others_parents_end_the_analysis() {
    let scene = Scene::new().process(1, 2, None, "a;child 1").process(2, 1, None, "b;child 1");
    assert_eq!(scene.verdict(), "");
}
