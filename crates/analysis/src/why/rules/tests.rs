//! Each rule, on a job that it is for, and on the nearest job that it must judge otherwise.

use std::collections::BTreeSet;
use std::rc::Rc;

use facts::{
    BySignal, Device, Group, Kind, Leg, Log, Loss, Members, Nature, Operation, Party, Pool, Pose, Purpose, Reach,
    Reached, Rut, Shape, Trap, Wait,
};
use model::gpu;

use super::{Case, Circumstances, TABLES, first_ruling};
use crate::motion::Activity::{Polling, Spinning, Still, Ticking, Unwatched, Working};
use crate::why::Verdict::{self, Deadlock, Idle, Progressing, Stuck, Unknown};
use crate::why::scene::{Job, Sketch, job, rank, thread};

const HOUR_MS: u64 = 3_600_000;

fn main() -> Sketch {
    thread(1, 1)
}

fn other() -> Sketch {
    thread(1, 2)
}

/// The main thread waits for a lock that the other holds.
fn behind_lock(holder: Sketch) -> Job {
    job([main().waits(Nature::Lock, &[Party::Thread(2)]), holder])
}

fn joining(joined: Sketch) -> Job {
    job([main().waits(Nature::Completion, &[Party::Thread(2)]), joined])
}

fn beside_work(sketch: Sketch) -> Job {
    job([sketch, other().does(Working)])
}

fn in_state(state: char, sketch: Sketch) -> Sketch {
    sketch.edited(|it| it.state = state)
}

fn behind_kernel(longest_stall_ms: u64) -> Sketch {
    let steps = vec![gpu::Step { stalled_ms: 5000, longest_stall_ms, ..Default::default() }];
    let work = gpu::Wait { call: Some("synchronize".into()), steps, ..Default::default() };
    main().synchronizes().edited(|it| it.gpu_wait = Some(work.into())).actor(|it| {
        it.device = Some(Device { call: Some("synchronize"), depth: 1, work: it.thread.gpu_wait.as_deref() });
    })
}

fn on_failed_device() -> Sketch {
    let work = gpu::Wait { fault: Some(Default::default()), ..Default::default() };
    main().edited(|it| it.gpu_wait = Some(work.into())).actor(|it| {
        it.device = Some(Device { call: None, depth: 0, work: it.thread.gpu_wait.as_deref() });
    })
}

fn all_reduce() -> Operation {
    Operation::new("all_reduce", Shape::Collective)
}

fn receive(peer: u32) -> Operation {
    Operation::new("recv", Shape::Transfer { legs: vec![Leg { peer, is_send: false, sizes: None }], is_receive: true })
}

/// Of a rank in a job of two, which has called that many collectives.
fn log(called: u64, is_pending: bool) -> Log {
    let group = Rc::new(Group { name: "0".into(), label: None, members: Some(Members::all(2)), is_world: true });
    let last = Operation {
        group: Some(group.clone()),
        sequence: Some(called),
        age_ms: Some(3000),
        is_queued: true,
        ..all_reduce()
    };
    let reached = vec![Reached { group, backend: None, called, history: Vec::new() }];
    Log { pending: Vec::from_iter(is_pending.then(|| last.into())), reached, ..Log::default() }
}

fn sends_after_receiving(peer: u32) -> Log {
    let queued = |is_send: bool| {
        let shape = Shape::Transfer { legs: vec![Leg { peer, is_send, sizes: None }], is_receive: !is_send };
        Rc::new(Operation { shape, ..Operation::clone(&log(1, true).pending[0]) })
    };
    Log { pending: vec![queued(false), queued(true)], ..log(1, false) }
}

fn waiting() -> Sketch {
    rank(0, 2).logs(log(4, true))
}

fn absent() -> Sketch {
    rank(1, 2).logs(log(3, false))
}

fn launcher() -> Sketch {
    main().waits(Nature::Completion, &[Party::Process(100)])
}

fn trapped(trap: Trap<'static>) -> Sketch {
    main().waits(Nature::Completion, &[]).actor(move |it| it.trouble_mut().trap = Some(trap))
}

fn with_wait(sketch: Sketch, nature: Nature, edit: fn(&mut Wait)) -> Sketch {
    sketch.waits(nature, &[]).actor(move |it| it.wait.iter_mut().for_each(edit))
}

fn task(tid: u32, is_main: bool) -> Sketch {
    let kind = Kind::Task { scheduler: "loop", name: "t", has_stayed: true };
    thread(1, tid).actor(move |it| (it.kind, it.is_lead) = (kind, is_main))
}

/// The main thread has asked a server that is outside the job.
fn asking(server: Sketch) -> Job {
    job([main().waits(Nature::Reply, &[Party::Thread(5)]), server.process(|it| it.is_outside = true)])
}

fn trouble_cases() -> Vec<(&'static str, Verdict, Job)> {
    let by_handler = |sketch, has_handlers| {
        let sketch = with_wait(sketch, Nature::Signal, |it| it.by_signal = BySignal::ThroughHandler);
        sketch.family(move |it| it.has_handlers = Some(has_handlers))
    };
    let unreached =
        |sketch| with_wait(sketch, Nature::Signal, |it| (it.reach, it.by_signal) = (Reach::Few, BySignal::Never));
    let forked = |is_sure| trapped(Trap::LeftByFork { library: None, is_sure });
    let in_call = |steady| {
        let sketch = main().does(Working).actor(|it| it.trouble_mut().rut = Some(Rut::OneCall(None, 1)));
        sketch.edited(move |it| it.motion.get_or_insert_default().steady_frames = steady)
    };
    let polling = |sketch: Sketch| {
        sketch.sleeps(50).edited(|it| {
            let scene = model::Scene { frames: it.frames.clone(), ..Default::default() };
            let look =
                |n: u16| model::Look { times: 1, state: 'S', runs: n.into(), variables: n, ..Default::default() };
            let scenes = vec![model::Scene { asleep: Some(model::Asleep::Kernel(None, None)), ..scene }];
            it.track = Some(model::Track { looks: (0..10).map(look).collect(), scenes, ..Default::default() }.into());
        })
    };
    let behind_task =
        |holder: Sketch| job([main().listens(), task(2, false).waits(Nature::Latch, &[Party::Actor(2)]), holder]);
    let dead_loop = || main().waits(Nature::Input, &[]);
    vec![
        ("left-by-fork", Stuck, beside_work(forked(true))),
        ("left-by-fork", Stuck, job([forked(false).posed(Pose::Other)])),
        ("job-moves", Progressing, beside_work(forked(false))),
        ("holder-died", Stuck, beside_work(trapped(Trap::HolderDied))),
        ("job-moves", Progressing, job([trapped(Trap::HolderDied).does(Working)])),
        ("work-lost", Stuck, beside_work(trapped(Trap::WorkLost(Loss::WorkerReplaced)))),
        ("work-unscheduled", Stuck, job([trapped(Trap::Unscheduled { is_sure: true })])),
        ("work-unscheduled", Unknown, job([trapped(Trap::Unscheduled { is_sure: false })])),
        ("work-unscheduled", Progressing, beside_work(trapped(Trap::Unscheduled { is_sure: true }))),
        ("peers-missing", Unknown, job([trapped(Trap::PeersMissing { arrived: 1, size: 2 })])),
        ("out-of-reach", Stuck, beside_work(unreached(main()))),
        ("out-of-reach", Idle, job([main().listens(), unreached(other())])),
        ("nobody-to-wake", Stuck, job([by_handler(main(), false)])),
        ("nobody-to-wake", Unknown, job([by_handler(main(), true)])),
        (
            "awaited-cannot-end",
            Unknown,
            job([
                main().waits(Nature::Completion, &[Party::Thread(2)]).family(|it| it.has_handlers = Some(true)),
                by_handler(other(), true),
            ]),
        ),
        ("task-cannot-end", Stuck, job([dead_loop(), task(2, true).waits(Nature::Handover, &[])])),
        ("task-cannot-end", Unknown, job([dead_loop(), task(2, true).waits(Nature::Signal, &[])])),
        ("task-holds-up", Stuck, behind_task(task(3, false).sleeps(HOUR_MS))),
        ("task-holds-up", Unknown, behind_task(task(3, false).sleeps(3000))),
        ("task-lacks-owner", Unknown, job([main().listens(), task(2, false).waits(Nature::Latch, &[])])),
        ("main-task-waits", Unknown, job([main().sleeps(HOUR_MS), task(2, true).sleeps(100)])),
        ("not-a-thread", Idle, job([main().listens(), task(2, true).sleeps(100)])),
        ("server-stands-still", Stuck, asking(thread(5, 5).sleeps(HOUR_MS))),
        ("server-busy", Progressing, asking(thread(5, 5).does(Working))),
        ("reply-owed", Unknown, asking(thread(5, 5).listens())),
        ("gets-nowhere", Unknown, job([in_call(2)])),
        ("job-moves", Progressing, job([in_call(1)])),
        ("only-sleeps", Unknown, job([polling(main())])),
        ("all-wait-for-work", Idle, job([polling(main()), other().listens()])),
    ]
}

fn cases() -> Vec<(&'static str, Verdict, Job)> {
    let local = |sketch: Sketch| sketch.family(|it| it.is_job_local = true);
    let joining_job = Operation::new("init", Shape::Setup { is_first: true });
    let handout = Operation::new("broadcast", Shape::Handout);
    let on_channel = |nature| main().posed(Pose::Other).waits(nature, &[Party::Outside]);
    let behind_full_pipe = || main().posed(Pose::Other).waits(Nature::Output, &[Party::Thread(2)]);
    let same_loop = |sketch: Sketch| sketch.edited(|it| it.frames = main().thread.frames);
    let usually_pausing = || rank(0, 2).logs(Log { usual_pause_ms: 2500, ..log(4, true) });
    let task = |facts: &mut facts::Facts| {
        facts.actors.push(facts::Actor {
            kind: Kind::Task { scheduler: "loop", name: "t", has_stayed: false },
            is_lead: false,
            ..facts.actors[0].clone()
        });
    };
    let pool = |facts: &mut facts::Facts| {
        facts.pools.push(Pool { name: "p", queued: 1, workers: vec![1], is_any_busy: false })
    };
    let cases = vec![
        ("device-failed", Stuck, job([on_failed_device()])),
        ("device-failed", Unknown, beside_work(on_failed_device())),
        ("rank-gone", Stuck, job([launcher(), local(waiting())])),
        ("rank-gone", Stuck, job([launcher(), local(rank(0, 2).calls(joining_job))])),
        ("rank-not-read", Unknown, job([waiting()])),
        ("rank-not-read", Stuck, Job { has_failure: true, ..job([waiting()]) }),
        ("rank-not-read", Stuck, job([waiting().dumped()])),
        ("rank-departs", Stuck, job([rank(0, 2).calls(all_reduce()), rank(1, 2).calls(handout.clone())])),
        ("all-ranks-entered", Stuck, job([waiting(), rank(1, 2).logs(log(4, true))])),
        (
            "all-ranks-entered",
            Unknown,
            job([0, 1].map(|n| rank(n, 2).logs(Log { usual_pause_ms: 2500, ..log(4, true) }))),
        ),
        (
            "operation-outdated",
            Progressing,
            job([waiting(), rank(1, 2).logs(Log { has_advanced: true, ..log(4, false) })]),
        ),
        ("not-a-thread", Idle, Job { edit: Some(task), ..job([main()]) }),
        ("stream-stalled", Stuck, job([behind_kernel(0)])),
        ("stream-stalled", Unknown, job([behind_kernel(4000)])),
        ("device-unseen", Unknown, job([main().synchronizes()])),
        ("device-unseen", Unknown, beside_work(main().synchronizes())),
        ("device-unseen", Stuck, job([waiting(), absent().synchronizes()])),
        ("owner-gone", Stuck, beside_work(main().waits(Nature::Lock, &[Party::Gone(Some(9))]))),
        ("holder-exited", Stuck, behind_lock(in_state('Z', other()))),
        ("job-moves", Progressing, beside_work(in_state('D', main()))),
        ("runtime-thread", Idle, job([main(), other().does(Working).actor(|it| it.purpose = Purpose::Housekeeping)])),
        ("stopped", Stuck, job([in_state('T', main())])),
        ("stopped", Stuck, job([waiting(), in_state('T', rank(1, 2).logs(log(4, true)).does(Still))])),
        ("uninterruptible", Stuck, job([in_state('D', main())])),
        ("uninterruptible", Unknown, job([in_state('D', main()).does(Unwatched)])),
        ("spins", Stuck, job([main().does(Spinning)])),
        ("spins", Unknown, job([main().does(Spinning), other().does(Ticking)])),
        ("taking-turns", Idle, behind_lock(same_loop(other().listens()))),
        ("holder-stands-still", Stuck, behind_lock(other().listens())),
        ("rank-only-dumped", Stuck, job([waiting().dumped(), absent().dumped()])),
        ("rank-only-dumped", Unknown, job([usually_pausing().dumped(), absent().dumped()])),
        ("holder-busy", Progressing, behind_lock(other().does(Working))),
        (
            "holder-busy",
            Unknown,
            behind_lock(other().does(Working).edited(|it| it.motion.get_or_insert_default().steady_frames = 2)),
        ),
        (
            "rank-serves",
            Unknown,
            job([rank(0, 2).calls(handout), rank(1, 2).waits(Nature::Signal, &[]), thread(101, 7).listens()]),
        ),
        ("holder-stands-still", Stuck, job([waiting(), absent().waits(Nature::Signal, &[]), thread(101, 7).listens()])),
        ("holder-creeps", Unknown, behind_lock(other().does(Ticking))),
        ("holder-creeps", Unknown, job([behind_full_pipe(), other().does(Ticking)])),
        ("holder-creeps", Progressing, job([behind_full_pipe(), other().does(Ticking), thread(1, 3).does(Working)])),
        ("holder-not-read", Unknown, behind_lock(other().edited(|it| it.wait = None))),
        (
            "holder-has-busy-sibling",
            Unknown,
            job([main().waits(Nature::Lock, &[Party::Thread(2)]), other(), thread(1, 3).does(Working)]),
        ),
        ("rank-may-take-part", Unknown, job([rank(0, 2).synchronizes().calls(all_reduce()), rank(1, 2).does(Polling)])),
        ("holder-stands-still", Stuck, job([waiting(), absent().does(Polling)])),
        ("holder-naps", Unknown, behind_lock(other().sleeps(3000))),
        ("holder-stands-still", Stuck, behind_lock(other().sleeps(HOUR_MS))),
        ("rank-pauses-as-usual", Unknown, job([usually_pausing(), absent()])),
        ("holder-stands-still", Stuck, job([usually_pausing(), absent().sleeps(HOUR_MS)])),
        ("awaited-cannot-end", Stuck, joining(other().waits(Nature::Signal, &[]))),
        ("awaited-sleeps", Stuck, joining(other().sleeps(HOUR_MS))),
        ("awaited-sleeps", Unknown, joining(other().sleeps(3000))),
        ("channel-full", Stuck, job([on_channel(Nature::Output)])),
        ("owner-unknown", Stuck, job([main().waits(Nature::Lock, &[])])),
        ("owner-unknown", Unknown, job([main().waits(Nature::Lock, &[]), other().listens()])),
        ("nobody-to-wake", Stuck, job([main().waits(Nature::Handover, &[])])),
        ("nobody-to-wake", Unknown, job([main().waits(Nature::Signal, &[])])),
        (
            "stack-not-read",
            Unknown,
            job([in_state('R', main()).edited(|it| (it.wait, it.frames) = Default::default())]),
        ),
        ("awaited-rests", Unknown, joining(other().posed(Pose::Other))),
        ("tasks-blocked", Stuck, job([main().sleeps(HOUR_MS).actor(|it| it.blocks_tasks_of = Some("loop"))])),
        ("tasks-blocked", Unknown, job([main().sleeps(3000).actor(|it| it.blocks_tasks_of = Some("loop"))])),
        ("server-silent", Unknown, job([on_channel(Nature::Input).actor(|it| it.asks_server = true)])),
        ("not-understood", Unknown, job([main().posed(Pose::Other)])),
        ("not-understood", Unknown, job([main().posed(Pose::Opens)])),
        ("cycle", Deadlock, behind_lock(other().waits(Nature::Lock, &[Party::Thread(1)]))),
        ("cycle-with-timeout", Stuck, behind_lock(other().sleeps(HOUR_MS).waits(Nature::Lock, &[Party::Thread(1)]))),
        (
            "rank-cycle",
            Deadlock,
            job([
                rank(0, 2).calls(Operation { group: log(1, true).pending[0].group.clone(), ..receive(1) }),
                rank(1, 2).calls(receive(0)),
            ]),
        ),
        ("rank-cycle-inferred", Stuck, job([0, 1].map(|n| rank(n, 2).logs(sends_after_receiving(1 - n))))),
        ("pool-asleep", Stuck, Job { edit: Some(pool), ..job([main(), other()]) }),
        ("all-wait-for-work", Idle, joining(other().listens())),
        ("job-moves", Progressing, job([main().does(Working)])),
        ("partly-read", Unknown, Job { has_failure: true, ..job([main().does(Working)]) }),
        ("seen-once", Unknown, job([main().does(Unwatched)])),
        ("unread-waits", Unknown, Job { edit: Some(|facts| facts.unread.push((0, "fibres"))), ..job([main()]) }),
    ];
    cases.into_iter().chain(trouble_cases()).chain(managed_cases()).collect()
}

/// Of Go's goroutines and Java's threads.
fn managed_cases() -> Vec<(&'static str, Verdict, Job)> {
    let as_routine = |sketch: Sketch, has_stayed| {
        sketch.actor(move |it| {
            it.kind = Kind::Routine { noun: "fibre", id: it.thread.tid.into(), has_stayed: Some(has_stayed) }
        })
    };
    let waiting = |sketch: Sketch, nature, reach| {
        sketch.actor(move |it| it.wait = Some(Wait { reach, ..Wait::new(nature, "test", []) }))
    };
    let routine = |sketch, nature, reach| waiting(as_routine(sketch, true), nature, reach);
    let trapped = |sketch: Sketch, trap| sketch.actor(move |it| it.trouble_mut().trap = Some(trap));
    let unreleased = |nature| trapped(routine(other(), nature, Reach::Anyone), Trap::NobodyReleases);
    let serving = |sketch| job([main().listens(), sketch]);
    let working = |sketch| job([main().does(Working), sketch]);
    let holding = |holder| job([main().waits(Nature::Lock, &[Party::Actor(1)]), holder]);
    vec![
        ("routine-lacks-owner", Stuck, serving(unreleased(Nature::Lock))),
        ("routine-lacks-owner", Unknown, working(unreleased(Nature::Lock))),
        ("routine-lacks-owner", Unknown, serving(routine(other(), Nature::Lock, Reach::Anyone))),
        ("routine-holds-up", Stuck, holding(routine(other(), Nature::Input, Reach::Anyone))),
        ("routine-holds-up", Unknown, holding(as_routine(other().sleeps(3000), true))),
        ("routine-holds-up", Unknown, holding(as_routine(other(), false))),
        ("routine-stranded", Stuck, serving(routine(other(), Nature::Completion, Reach::Nobody))),
        ("routine-stranded", Progressing, working(routine(other(), Nature::Completion, Reach::Nobody))),
        ("routine-stranded", Stuck, beside_work(routine(main(), Nature::Completion, Reach::Nobody))),
        ("routine-stranded", Unknown, job([routine(main(), Nature::Signal, Reach::Nobody), other().listens()])),
        ("routine-stranded", Idle, serving(routine(other(), Nature::Input, Reach::Nobody))),
        ("routine-beside-work", Progressing, working(routine(other(), Nature::Handover, Reach::Anyone))),
        ("routine-not-done", Unknown, serving(unreleased(Nature::Completion))),
        ("routine-not-read", Unknown, serving(as_routine(other().posed(Pose::Other), true))),
        ("routine-cannot-hand-over", Unknown, serving(routine(other(), Nature::Handover, Reach::Anyone))),
        ("routine-asks", Unknown, job([as_routine(main(), true).actor(|it| it.asks_server = true)])),
        ("routine-awaited", Unknown, job([routine(main(), Nature::Input, Reach::Anyone)])),
        ("routine-awaited", Unknown, job([as_routine(main().sleeps(100), false)])),
        ("routine-rests", Idle, job([routine(main(), Nature::Input, Reach::Anyone), other().listens()])),
        ("safepoint-delayed", Stuck, job([trapped(main().does(Working), Trap::DelaysSafepoint)])),
        (
            "result-not-coming",
            Unknown,
            job([waiting(main(), Nature::Completion, Reach::Few), other().does(Polling)]).with_few(),
        ),
        (
            "all-wait-for-work",
            Idle,
            job([waiting(main(), Nature::Completion, Reach::Few), other().listens()]).with_few(),
        ),
    ]
}

impl Job {
    fn with_few(self) -> Self {
        Self { edit: Some(|facts| facts.families[0].few = vec![0, 1]), ..self }
    }
}

/// The rule that gave the verdict, and those that found a root harmless.
fn rules_used(job: &Job) -> Vec<&'static str> {
    job.diagnose(|diagnosis| {
        let (graph, ids) = (&diagnosis.graph, 0..diagnosis.graph.nodes.len());
        let all = Circumstances::of(graph);
        let harmless = ids.clone().filter(|&id| graph.nodes[id].next.is_none()).filter_map(|root| {
            let waiters: Vec<_> = ids.clone().filter(|&id| graph.nodes[id].next == Some(root)).collect();
            let (rule, ruling) = first_ruling(&Case::new(graph, &all, root, &waiters, &waiters))?;
            matches!(ruling, super::Ruling::Harmless).then_some(rule)
        });
        harmless.chain([diagnosis.rule]).collect()
    })
}

#[test]
fn each_rule_gives_its_verdict() {
    let is_wrong =
        |(rule, verdict, job): &(_, _, Job)| job.answer().verdict != *verdict || !rules_used(job).contains(rule);
    let wrong = cases().into_iter().enumerate().filter(|(_, case)| is_wrong(case));
    let wrong: Vec<_> =
        wrong.map(|(at, (rule, verdict, job))| format!("{at}: {rule} {verdict:?}: {:?}", job.answer())).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_rule_has_a_case_and_a_name_of_its_own() {
    let tested: BTreeSet<_> = cases().into_iter().map(|case| case.0).collect();
    let mut names = BTreeSet::new();
    for (name, _) in TABLES.into_iter().flatten() {
        assert!(tested.contains(name) && names.insert(name), "{name}");
    }
}
