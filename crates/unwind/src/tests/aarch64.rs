//! Walks over arm64's code.

use model::FoundBy;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::program::*;
use crate::arch::{Spin, spin_at};
use crate::{Code, Stop, Walk, abi};

const OUTERMOST: [u8; 2] = [0x07, 30];
const SIGNED: u8 = 0x2d;

const RET: u32 = 0xd65f_03c0;
const SVC: u32 = 0xd400_0001;
const NOP: u32 = 0xd503_201f;
const BLR_X1: u32 = 0xd63f_0020;
/// `stp x29, x30, [sp, #-32]!`, and the rules after it.
const PUSH: u32 = 0xa9be_7bfd;
const PUSHED: [u8; 6] = [CFA_OFFSET, 32, 0x80 | 29, 4, 0x80 | 30, 3];

#[derive(Clone, Copy, Debug)]
enum Line {
    Word(u32),
    Call(usize),
}
use Line::*;

fn text(functions: &[&[Line]]) -> Vec<u8> {
    let word = |function: usize, index: usize| match functions[function].get(index) {
        Some(Word(word)) => *word,
        Some(Call(callee)) => 0x9400_0000 | (start(*callee).wrapping_sub(at(function, index)) as u32 >> 2 & 0x3ff_ffff),
        None => 0,
    };
    let words = (0..functions.len()).flat_map(|function| (0..16).map(move |index| word(function, index)));
    words.flat_map(u32::to_le_bytes).collect()
}

fn at(function: usize, index: usize) -> u64 {
    start(function) + 4 * index as u64
}

/// A leaf that sleeps, two functions that may call it, and the root.
fn walk_from_leaf([first, second, root]: [&[Line]; 3], stack: &[u64]) -> Walk {
    let rules = [vec![], PUSHED.into(), PUSHED.into(), OUTERMOST.into()].map(Some);
    Program::new(text(&[&[Word(SVC), Word(RET)], first, second, root]), &rules).walk([(abi::PC, at(0, 1))], stack)
}

const CALLS_LEAF: &[Line] = &[Word(PUSH), Call(0), Word(RET)];

#[test]
fn a_leafs_caller_is_the_function_that_the_next_return_address_names() {
    let walk = walk_from_leaf([CALLS_LEAF, CALLS_LEAF, &[Call(1), Call(2)]], &[0, at(3, 2), at(3, 1), 0]);
    assert_eq!((pcs(&walk), walk.stop), (vec![at(2, 2), at(3, 2)], Stop::Complete));
    assert_eq!([walk.frames[1].found_by, walk.frames[2].found_by], [FoundBy::Scan, FoundBy::Cfi]);
}

#[test]
fn of_two_calls_that_fit_neither_is_claimed() {
    let twice = &[Word(PUSH), Call(0), Call(0), Word(RET)];
    let walk = walk_from_leaf([twice, CALLS_LEAF, &[Call(1)]], &[0, at(3, 1), 0, 0]);
    assert_eq!((pcs(&walk), walk.stop), (vec![start(1), at(3, 1)], Stop::Complete));
    assert!(walk.frames[1].is_unplaced());
}

#[test]
fn a_caller_that_was_called_through_a_pointer_is_named_only_if_one_function_fits() {
    let with_nearby = |words: [u64; 2]| {
        pcs(&walk_from_leaf([CALLS_LEAF, CALLS_LEAF, &[Word(BLR_X1)]], &[0, at(3, 1), 0, 0, words[0], words[1]]))
    };
    assert_eq!(with_nearby([start(2), 0]), [at(2, 2), at(3, 1)]);
    assert_eq!(with_nearby([0, 0]), [0, at(3, 1)]);
    assert_eq!(with_nearby([start(1), start(2)]), [0, at(3, 1)]);
}

#[test]
fn a_function_that_does_not_call_the_leaf_is_not_its_caller() {
    let walk = walk_from_leaf([&[Word(PUSH), Call(2), Word(RET)], CALLS_LEAF, &[Call(1)]], &[0, at(3, 1), 0, 0]);
    assert_eq!((pcs(&walk), walk.stop), (vec![], Stop::MissingRegister("x30")));
}

#[test]
fn a_signature_is_no_part_of_a_return_address() {
    let rules = [[&[SIGNED], &PUSHED[..]].concat(), OUTERMOST.into()].map(Some);
    let program = Program::new(text(&[&[Word(PUSH), Word(NOP)], &[Call(0)]]), &rules);
    let walk = program.walk([(abi::PC, at(0, 1))], &[0, at(1, 1) | 0x5a << 48, 0, 0]);
    assert_eq!((pcs(&walk), walk.stop, walk.frames[1].found_by), (vec![at(1, 1)], Stop::Complete, FoundBy::Cfi));
}

#[test]
fn code_without_tables_tells_whether_the_link_register_is_stale() {
    let rules = [None, Some(vec![]), Some(OUTERMOST.into())];
    let program = Program::new(text(&[&[Word(PUSH), Call(1), Word(NOP)], &[Word(RET)], &[Call(0)]]), &rules);
    let before_saving = program.walk([(abi::PC, at(0, 0)), (abi::LR, at(2, 1))], &[]);
    let after_a_call = program.walk([(abi::PC, at(0, 2)), (abi::LR, at(0, 2))], &[0, at(2, 1), 0, 0]);
    assert_eq!([pcs(&before_saving), pcs(&after_a_call)], [[at(2, 1)]; 2]);
    assert_eq!([before_saving.frames[1].sp, after_a_call.frames[1].sp], [STACK, STACK + 32]);
}

#[test]
fn a_loop_spins_only_if_it_stores_nothing() {
    const LOAD: u32 = 0xb940_0001;
    const BACK_IF_ZERO: u32 = 0x34ff_ffc1;
    let spin_with =
        |word| spin_at(&Program::new(text(&[&[Word(LOAD), Word(word), Word(BACK_IF_ZERO)]]), &[None]), start(0), &[]);
    let (yields, swaps, stores, adds_atomically, multiplies) =
        (0xd503_203f, 0xb8a2_8001, 0xb900_0002, 0xb822_0001, 0x1b02_7c42);
    assert_eq!([NOP, swaps, yields].map(spin_with), [Spin::Plain, Spin::Plain, Spin::Pausing].map(Some));
    assert_eq!([stores, adds_atomically, multiplies].map(spin_with), [None; 3]);
}

/// Mostly words that look like what a stack holds, since others end a walk at once.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![
        (0..8usize, 0..6usize).prop_map(|(function, index)| at(function, index)),
        (0..64u64).prop_map(|slot| STACK + slot * 8),
        any::<u64>()
    ]
}

fn line() -> impl Strategy<Value = Line> {
    prop_oneof![
        (0..8usize).prop_map(Call),
        prop::sample::select(vec![PUSH, RET, BLR_X1, 0x9100_03fd, 0xa8c2_7bfd, 0xd61f_0020]).prop_map(Word),
        any::<u32>().prop_map(Word),
        // With the stack pointer for its first two operands.
        any::<u32>().prop_map(|word| Word(word | 0x3ff)),
    ]
}

fn rules() -> impl Strategy<Value = Option<Vec<u8>>> {
    prop_oneof![
        Just(None),
        Just(Some(vec![])),
        Just(Some(PUSHED.into())),
        Just(Some([&PUSHED[..], &[CFA_IS, 29, 32]].concat())),
        vec(any::<u8>(), 0..12).prop_map(|bytes| Some([vec![CFA_EXPRESSION, bytes.len() as u8], bytes].concat())),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_stack_under_any_code_and_tables_gives_only_code_addresses(
        code in vec(vec(line(), 6), 8),
        functions in vec(rules(), 8),
        registers in vec((29..33usize, word()), 0..4),
        stack in vec(word(), 0..64),
    ) {
        let program = Program::new(text(&code.iter().map(Vec::as_slice).collect::<Vec<_>>()), &functions);
        let registers: Vec<_> = [(abi::PC, at(0, 1))].into_iter().chain(registers).collect();
        let walk = program.walk(registers.clone(), &stack);
        let mut returned_to = walk.frames.iter().skip(1).filter(|frame| frame.is_return_address);
        prop_assert!(returned_to.all(|frame| program.is_code(frame.address())));
        prop_assert_eq!(&walk, &program.walk(registers, &stack));
    }
}
