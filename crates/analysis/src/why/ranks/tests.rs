//! The rules for ranks, on simulated jobs.

use std::rc::Rc;

use facts::{Group, Leg, Log, Operation, Reached, Shape};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::why::scene::{Job, Sketch, job, rank};
use crate::why::{Standing, Verdict};

fn group(name: &str, members: impl IntoIterator<Item = u32>) -> Rc<Group> {
    Rc::new(Group { name: name.into(), label: None, members: Some(members.into_iter().collect()), is_world: false })
}

fn queued(name: &str, group: &Rc<Group>, shape: Shape) -> Operation {
    Operation { group: Some(group.clone()), age_ms: Some(5000), is_queued: true, ..Operation::new(name, shape) }
}

fn collective(group: &Rc<Group>) -> Operation {
    queued("all_reduce", group, Shape::Collective)
}

fn transfer(group: &Rc<Group>, peer: u32, is_send: bool) -> Operation {
    let shape = Shape::Transfer { legs: vec![Leg { peer, is_send, sizes: None }], is_receive: !is_send };
    queued(if is_send { "send" } else { "recv" }, group, shape)
}

/// Each rank queues its calls, and the devices end them in order for as long as they can.
fn run(mut calls: Vec<Vec<Operation>>) -> Vec<Log> {
    let mut logs = vec![Log::default(); calls.len()];
    for (log, calls) in logs.iter_mut().zip(&mut calls) {
        for call in calls {
            let group = call.group.clone().unwrap();
            if !log.reached.iter().any(|it| it.group == group) {
                log.reached.push(Reached { group: group.clone(), backend: None, called: 0, history: Vec::new() });
            }
            let reached = log.reached.iter_mut().find(|it| it.group == group).unwrap();
            reached.called += u64::from(call.is_collective());
            call.sequence = Some(reached.called);
            log.pending.push(call.clone().into());
        }
    }
    let parties = |logs: &[Log], own: usize| {
        let head = logs[own].pending.first()?;
        let parties: Vec<u32> = match head.legs() {
            [leg] => vec![own as u32, leg.peer],
            _ => head.group.as_ref()?.members.as_ref()?.iter().collect(),
        };
        let agrees = |other: &Rc<Operation>| match (head.legs(), other.legs()) {
            ([mine], [its]) => Rc::ptr_eq(head, other) || (its.peer == own as u32 && its.is_send != mine.is_send),
            _ => other == head,
        };
        parties.iter().all(|&it| logs[it as usize].pending.first().is_some_and(agrees)).then_some(parties)
    };
    while let Some(parties) = (0..logs.len()).find_map(|own| parties(&logs, own)) {
        parties.into_iter().for_each(|rank| drop(logs[rank as usize].pending.remove(0)));
    }
    logs
}

/// A rank with nothing pending sleeps for an hour.
fn ranks(logs: Vec<Log>) -> Vec<Sketch> {
    let size = logs.len() as u32;
    let sketch = |(number, log): (u32, Log)| {
        if log.pending.is_empty() {
            rank(number, size).sleeps(3_600_000).logs(log)
        } else {
            rank(number, size).logs(log)
        }
    };
    (0..).zip(logs).map(sketch).collect()
}

/// Two steps of a job in tensor, data and pipeline groups. Each ends with all ranks meeting.
fn mesh([tensor, data, stages]: [u32; 3]) -> Vec<Vec<Operation>> {
    let (stage, size) = (tensor * data, tensor * data * stages);
    let calls = |own: u32| {
        let along = |name, stride: u32, count: u32| {
            let first = own - own / stride % count * stride;
            group(&format!("{name} {first}"), (0..count).map(|index| first + index * stride))
        };
        let pipeline = along("pipeline", stage, stages);
        let step = [
            (own >= stage).then(|| transfer(&pipeline, own - stage, false)),
            Some(collective(&along("tensor", 1, tensor))),
            (own + stage < size).then(|| transfer(&pipeline, own + stage, true)),
            Some(collective(&along("data", tensor, data))),
            Some(collective(&along("world", 1, size))),
        ];
        [step.clone(), step].into_iter().flatten().flatten().collect()
    };
    (0..size).map(calls).collect()
}

/// The standing of the first culprit in any operation that waits for it.
fn standings(job: &Job) -> Vec<Standing> {
    job.diagnose(|diagnosis| {
        let meetings = diagnosis.graph.nodes.iter().filter_map(|node| node.part.as_ref()?.meeting.as_ref());
        meetings.filter_map(|meeting| meeting.standing_of(diagnosis.findings[0].culprits[0])).collect()
    })
}

#[track_caller]
fn assert_blames(job: Job, verdict: Verdict, culprit: u32, standing: Standing) {
    let answer = job.answer();
    assert_eq!((answer.verdict, answer.culprits.first()), (verdict, Some(&culprit)), "{answer:?}");
    assert!(standings(&job).contains(&standing), "{:?}", standings(&job));
}

/// Four ranks make the same three calls, but for rank 2.
fn odd_one(calls: impl Fn(&[Operation; 3]) -> Vec<Operation>) -> Vec<Log> {
    let usual = [(); 3].map(|()| collective(&group("world", 0..4)));
    run((0..4).map(|own| if own == 2 { calls(&usual) } else { usual.to_vec() }).collect())
}

#[test]
fn each_way_to_be_odd_is_told_apart() {
    let last = |edit: fn(&mut Operation)| {
        move |usual: &[Operation; 3]| {
            let mut calls = usual.to_vec();
            edit(&mut calls[2]);
            calls
        }
    };
    let check = |logs, verdict, standing| assert_blames(job(ranks(logs)), verdict, 2, standing);
    check(odd_one(|usual| usual[..2].to_vec()), Verdict::Stuck, Standing::Absent);
    check(odd_one(last(|it| it.name = "barrier".into())), Verdict::Stuck, Standing::OtherOperation);
    check(odd_one(last(|it| it.signature = Some(8))), Verdict::Stuck, Standing::OtherSizes);
    check(odd_one(last(|it| it.group = Some(group("other", 0..4)))), Verdict::Deadlock, Standing::OtherGroup);

    let mut behind = odd_one(|usual| usual[..1].to_vec());
    behind.iter_mut().filter(|log| !log.pending.is_empty()).for_each(|log| drop(log.pending.remove(0)));
    check(behind, Verdict::Stuck, Standing::Behind);

    let pending = || odd_one(|usual| usual[..2].to_vec()).swap_remove(0);
    let finished = || odd_one(|usual| usual.to_vec()).swap_remove(0);
    check(vec![pending(), pending(), finished(), pending()], Verdict::Stuck, Standing::Ahead);
    check(vec![finished(), finished(), pending(), finished()], Verdict::Stuck, Standing::LeftBehind);
}

#[test]
fn a_rank_that_makes_an_extra_call_is_blamed_and_not_all_the_others() {
    let extra = |usual: &[Operation; 3]| vec![usual[0].clone(), collective(&group("other", 0..4)), usual[1].clone()];
    assert_blames(job(ranks(odd_one(extra))), Verdict::Deadlock, 2, Standing::Queued);
}

#[test]
fn receives_that_were_posted_early_hide_no_absent_rank() {
    let world = group("world", 0..4);
    let calls =
        |own: u32| if own == 3 { Vec::new() } else { vec![transfer(&world, (own + 1) % 3, false), collective(&world)] };
    assert_blames(job(ranks(run((0..4).map(calls).collect()))), Verdict::Stuck, 3, Standing::Absent);
}

#[test]
fn two_jobs_under_one_parent_stay_two() {
    let moving =
        ranks(odd_one(|usual| usual.to_vec()).into_iter().map(|log| Log { has_advanced: true, ..log }).collect());
    let moving = moving.into_iter().map(|it| it.process(|it| it.pid += 1000).edited(|it| it.tid += 1000));
    let hung = ranks(odd_one(|usual| usual[..2].to_vec())).into_iter().map(|it| it.family(|it| it.job = Some(7)));
    let both = job(moving.chain(hung));
    assert_eq!(both.diagnose(|it| (it.graph.jobs.len(), it.findings.len(), it.findings[0].waiters.len())), (2, 1, 3));
    assert_blames(both, Verdict::Stuck, 2, Standing::Absent);
}

#[test]
fn a_rank_is_not_blamed_for_its_architecture() {
    let standings_with = |root_of_last: u64| {
        let sketch = |number| {
            let (caller, root) = if number == 3 { (0x844, root_of_last) } else { (0x1180, 0x1060) };
            let frames = [0x500, caller, root].map(|at| model::Frame::native("job".into(), at, model::FoundBy::Cfi));
            let barrier = Operation::new("MPI_Barrier", Shape::Collective);
            rank(number, 4).edited(|it| it.frames = frames.into()).calls(barrier)
        };
        job((0..4).map(sketch)).diagnose(|diagnosis| {
            let meetings = diagnosis.graph.nodes.iter().filter_map(|node| node.part.as_ref()?.meeting.as_ref());
            meetings.filter_map(|meeting| meeting.standing_of(3)).collect::<Vec<_>>()
        })
    };
    assert!(standings_with(0x1060).contains(&Standing::OtherCall));
    assert!(!standings_with(0x730).contains(&Standing::OtherCall));
}

fn shapes() -> impl Strategy<Value = [u32; 3]> {
    (2..5u32, 1..4u32, 1..4u32).prop_map(Into::into)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_rank_that_stops_anywhere_is_the_one_culprit(
        shape in shapes(), guilty: prop::sample::Index, place: prop::sample::Index, are_dumps: bool,
    ) {
        let mut calls = mesh(shape);
        let (guilty, size) = (guilty.index(calls.len()), calls.len());
        let length = place.index(calls[guilty].len());
        calls[guilty].truncate(length);
        let job = job(ranks(run(calls)).into_iter().map(|it| if are_dumps { it.dumped() } else { it }));
        prop_assert_eq!((job.answer().verdict, job.answer().culprits), (Verdict::Stuck, vec![guilty as u32]));
        prop_assert_eq!(job.diagnose(|it| (it.findings.len(), it.findings[0].waiters.len())), (1, size - 1));
    }

    #[test]
    fn it_comes_first_when_any_one_dump_is_lost(
        shape in shapes(), guilty: prop::sample::Index, place: prop::sample::Index, lost: prop::sample::Index,
    ) {
        let mut calls = mesh(shape);
        prop_assume!(calls.len() > 2);
        let (guilty, lost) = (guilty.index(calls.len()), lost.index(calls.len()));
        let length = place.index(calls[guilty].len());
        calls[guilty].truncate(length);
        let mut dumps: Vec<_> = ranks(run(calls)).into_iter().map(Sketch::dumped).collect();
        dumps.remove(lost);
        let answer = job(dumps).answer();
        prop_assert_eq!((answer.verdict, answer.culprits[0]), (Verdict::Stuck, guilty as u32));
    }

    #[test]
    fn a_rank_that_skips_a_call_of_its_tensor_group_comes_first(shape in shapes(), guilty: prop::sample::Index) {
        let mut calls = mesh(shape);
        let guilty = guilty.index(calls.len());
        let is_tensors = |call: &Operation| call.group.as_ref().unwrap().name.starts_with("tensor");
        let last = calls[guilty].iter().rposition(is_tensors).unwrap();
        calls[guilty].remove(last);
        let answer = job(ranks(run(calls))).answer();
        prop_assert_eq!((answer.verdict, answer.culprits[0]), (Verdict::Deadlock, guilty as u32));
    }

    #[test]
    fn ranks_that_all_get_on_are_never_stuck_wherever_each_was_read(shape in shapes(), places: [prop::sample::Index; 36]) {
        let mut calls = mesh(shape);
        calls.iter_mut().zip(places).for_each(|(calls, place)| calls.truncate(place.index(calls.len())));
        let moving = |log: Log| {
            let pending = log.pending.iter().map(|it| Operation { has_lasted: false, ..Operation::clone(it) }.into());
            Log { has_advanced: true, pending: pending.collect(), ..log }
        };
        prop_assert_eq!(job(ranks(run(calls).into_iter().map(moving).collect())).answer().verdict, Verdict::Progressing);
    }

    #[test]
    fn no_logs_make_the_rules_panic_or_call_a_waiting_job_healthy(
        calls in prop::collection::vec(prop::collection::vec((0..4usize, 0..7u32, 0..3u64, 0..4u8), 1..4), 1..6),
    ) {
        let groups = [group("a", 0..6), group("b", [1, 1, 9]), group("a", []), group("c", [4, 2, 0])];
        let log = |calls: &Vec<(usize, u32, u64, u8)>| {
            let call = |&(at, peer, number, kind): &(usize, u32, u64, u8)| {
                let call = if kind < 2 { transfer(&groups[at], peer, kind == 0) } else { collective(&groups[at]) };
                Rc::new(Operation { sequence: Some(number), signature: Some(kind.into()), ..call })
            };
            Log { pending: calls.iter().map(call).collect(), ..Log::default() }
        };
        prop_assert!(job(ranks(calls.iter().map(log).collect())).answer().verdict >= Verdict::Unknown);
    }
}
