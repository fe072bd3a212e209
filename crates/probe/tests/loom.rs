//! The rings and the request table under every interleaving and reordering that loom knows.

use std::sync::atomic::Ordering::{self, SeqCst};

use loom::sync::Arc;
use loom::sync::atomic::{AtomicU64, fence};
use loom::thread::spawn;
use stallscope_probe::shared::requests::{Config, Kind, Slot};
use stallscope_probe::shared::ring::{Cell, Cursors, Line, Ring, Word};

#[derive(Default)]
struct Checked(AtomicU64);

impl Word for Checked {
    fn read(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }

    fn write(&self, value: u64, order: Ordering) {
        self.0.store(value, order);
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        let is_replaced = self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok();
        if !is_replaced {
            loom::thread::yield_now();
        }
        is_replaced
    }

    fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, SeqCst)
    }

    fn fence(order: Ordering) {
        fence(order);
    }
}

fn cell<const N: usize>() -> Cell<N, Checked> {
    Cell { stamp: Checked::default(), words: std::array::from_fn(|_| Checked::default()) }
}

/// A request's slot, with a buffer of `CELLS` records.
struct World<const CELLS: usize> {
    slot: Slot<Checked>,
    cells: [Cell<2, Checked>; CELLS],
}

impl<const CELLS: usize> World<CELLS> {
    fn new() -> Arc<Self> {
        let cursors = Cursors { head: Line(Checked::default()), tail: Line(Checked::default()) };
        let slot = Slot { gate: Checked::default(), dropped: Checked::default(), config: cell(), cursors };
        Arc::new(Self { slot, cells: std::array::from_fn(|_| cell()) })
    }

    fn ring(&self) -> Ring<'_, 2, Checked> {
        Ring { cursors: &self.slot.cursors, cells: &self.cells }
    }

    fn drain(&self) -> Vec<[u64; 2]> {
        std::iter::from_fn(|| self.ring().pop()).collect()
    }
}

fn explore(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(test);
}

fn config(client: u32) -> Config {
    Config { kind: Kind::Trace { stacks: client == 1 }, from_ns: client.into(), until_ns: client.into(), client }
}

#[test]
fn each_value_that_a_ring_accepts_comes_out_whole_and_once() {
    explore(|| {
        let world = World::<1>::new();
        let producers = [1, 2].map(|value| {
            let world = world.clone();
            spawn(move || world.ring().push([value; 2]).then_some([value; 2]))
        });
        let mut taken = Vec::from_iter(world.ring().pop());
        let accepted: Vec<_> = producers.into_iter().filter_map(|producer| producer.join().unwrap()).collect();
        taken.extend(world.drain());
        taken.sort();
        assert!(!accepted.is_empty() && taken == accepted);
    });
}

#[test]
fn two_threads_never_take_the_same_event_from_a_pool() {
    explore(|| {
        let (world, other);
        world = World::<2>::new();
        other = world.clone();
        [1, 2].into_iter().for_each(|value| assert!(world.ring().push([value; 2])));
        let theirs = spawn(move || other.ring().pop());
        let ours = world.ring().pop();
        let mut taken: Vec<_> = ours.into_iter().chain(theirs.join().unwrap()).chain(world.drain()).collect();
        taken.sort();
        assert_eq!(taken, [[1; 2], [2; 2]]);
    });
}

#[test]
fn a_bystander_never_sees_a_torn_or_a_later_value() {
    explore(|| {
        let world = World::<1>::new();
        world.ring().push([1; 2]);
        let other = world.clone();
        let writer = spawn(move || other.ring().pop().is_some() && other.ring().push([2; 2]));
        assert!(matches!(world.ring().peek(0), None | Some([1, 1])));
        assert!(writer.join().unwrap());
    });
}

#[test]
fn a_request_never_gets_a_record_made_for_the_one_before() {
    explore(|| {
        let world = World::<2>::new();
        assert!(world.slot.open(1, config(1)));
        let other = world.clone();
        let launcher = spawn(move || {
            other.slot.offer(&other.cells, |seen| {
                assert_eq!(seen, config(seen.client));
                Some([seen.client.into(); 2])
            });
        });
        // The first client has died, and another takes its slot.
        let is_open = world.slot.open(2, config(2));
        launcher.join().unwrap();
        assert!(is_open || world.slot.open(2, config(2)));
        assert_eq!(world.slot.request(), Some((2, config(2))));
        assert!(world.drain().iter().all(|record| *record == [2; 2]));
    });
}

#[test]
fn a_record_is_delivered_or_counted_as_dropped() {
    explore(|| {
        let world = World::<1>::new();
        assert!(world.slot.open(1, config(1)));
        let launchers = [1, 2].map(|value| {
            let world = world.clone();
            spawn(move || world.slot.offer(&world.cells, |_| Some([value; 2])))
        });
        launchers.into_iter().for_each(|launcher| launcher.join().unwrap());
        world.slot.close();
        assert_eq!((world.drain().len(), world.slot.dropped.get(), world.slot.is_quiet()), (1, 1, true));
    });
}
