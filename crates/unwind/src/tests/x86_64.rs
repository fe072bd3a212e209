//! Walks over x86-64's code.

use model::FoundBy;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::program::*;
use crate::{Code, Stop, abi};

const RBX: usize = 3;
const OUTERMOST: [u8; 2] = [0x07, 16];

/// After the first instruction of a function, which in these programs is a call.
fn back_in(function: usize) -> u64 {
    start(function) + 5
}

/// Each function begins by calling the one before it.
fn calling_chain(functions: usize) -> Vec<u8> {
    let mut function = [[0xe8].as_slice(), &(-(FUNCTION_SIZE as i32) - 5).to_le_bytes()].concat();
    function.resize(FUNCTION_SIZE as usize, 0xcc);
    let mut text = function.repeat(functions);
    text[..5].fill(0x90);
    text
}

#[test]
fn a_frame_may_rest_on_any_register_or_on_memory() {
    // The first saves rbx, the second's CFA is rbx + 16, and the third's is the word at rsp.
    let rules = [
        vec![CFA_OFFSET, 16, 0x80 | RBX as u8, 2],
        vec![CFA_IS, RBX as u8, 16],
        vec![CFA_EXPRESSION, 3, 0x77, 0, 0x06],
    ];
    let program =
        Program::new(calling_chain(4), &rules.into_iter().chain([OUTERMOST.into()]).map(Some).collect::<Vec<_>>());
    let walk = program.walk([], &[STACK + 24, back_in(1), 0, 0, back_in(2), STACK + 64, 0, back_in(3)]);
    assert_eq!((pcs(&walk), walk.stop), (vec![back_in(1), back_in(2), back_in(3)], Stop::Complete));
}

#[test]
fn an_unknown_register_is_not_zero() {
    let program = Program::new(calling_chain(2), &[Some(vec![CFA_IS, RBX as u8, 16]), Some(OUTERMOST.into())]);
    let walk = program.walk([], &[0, 0]);
    assert_eq!((walk.stop, walk.lacked_register), (Stop::MissingRegister("rbx"), true));
}

#[test]
fn a_scan_passes_over_the_return_address_of_another_call() {
    let mut text = calling_chain(4);
    // The first function grows its frame at run time: sub rsp, rax. The third ends at once: ret.
    text[..3].copy_from_slice(&[0x48, 0x29, 0xc4]);
    text[2 * FUNCTION_SIZE as usize] = 0xc3;
    let program = Program::new(text, &[None, Some(OUTERMOST.into()), Some(vec![]), Some(OUTERMOST.into())]);
    let walk = program.walk([(abi::PC, start(0) + 3)], &[back_in(3), start(1), back_in(1)]);
    assert_eq!((pcs(&walk), walk.frames[1].found_by), (vec![back_in(1)], FoundBy::Scan));
}

#[test]
fn a_frame_that_is_its_own_caller_ends_the_walk() {
    let program = Program::new(calling_chain(1), &[Some(vec![CFA_IS, RBX as u8, 8])]);
    assert_eq!(program.walk([(RBX, STACK)], &[start(0) + 2]).stop, Stop::Loop);
}

/// Mostly words that look like what a stack holds, since others end a walk at once.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![
        (0..8usize).prop_map(back_in),
        TEXT..start(8),
        (0..256u64).prop_map(|slot| STACK + slot * 8),
        any::<u64>()
    ]
}

fn rules() -> impl Strategy<Value = Option<Vec<u8>>> {
    prop_oneof![
        Just(None),
        (1..8u8).prop_map(|words| Some(vec![CFA_OFFSET, words * 8])),
        (0..18u8, 0..64u8).prop_map(|(register, offset)| Some(vec![CFA_IS, register, offset])),
        vec(any::<u8>(), 0..12).prop_map(|bytes| Some([vec![CFA_EXPRESSION, bytes.len() as u8], bytes].concat())),
        vec(any::<u8>(), 0..24).prop_map(Some),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_stack_under_any_code_and_tables_gives_only_code_addresses(
        text in prop_oneof![Just(calling_chain(8)), vec(any::<u8>(), 512)],
        functions in vec(rules(), 8),
        registers in vec((0..17usize, word()), 0..8),
        stack in vec(word(), 0..256),
    ) {
        let program = Program::new(text, &functions);
        let walk = program.walk(registers.clone(), &stack);
        let returned_to = walk.frames.iter().skip(1).filter(|frame| frame.is_return_address);
        prop_assert!(returned_to.clone().all(|frame| program.is_code(frame.address())));
        prop_assert_eq!(&walk, &program.walk(registers, &stack));
    }

    #[test]
    fn a_true_stack_is_found_whatever_lies_in_its_frames(frames in vec(vec(word(), 0..14), 1..12)) {
        let rule = |locals: &Vec<u64>| Some(vec![CFA_OFFSET, (locals.len() as u8 + 1) * 8]);
        let functions: Vec<_> = frames.iter().map(rule).chain([Some(OUTERMOST.into())]).collect();
        let callers: Vec<_> = (1..=frames.len()).map(back_in).collect();
        let stack: Vec<_> = frames.iter().zip(&callers).flat_map(|(locals, caller)| locals.iter().chain([caller])).copied().collect();
        let program = Program::new(calling_chain(functions.len()), &functions);
        let walk = program.walk([], &stack);
        prop_assert_eq!((pcs(&walk), walk.stop), (callers, Stop::Complete));
        // One word short, it must not pass for whole.
        prop_assert!(matches!(program.walk([], &stack[..stack.len() - 1]).stop, Stop::Unreadable(_)));
    }
}
