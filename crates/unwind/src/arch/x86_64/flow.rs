//! Following machine code, to learn how deep a frame is and whether a call can have led to it.

use iced_x86::{Code as Opcode, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::findings::{self, Callee};
use crate::arch::window::Window;
use crate::code::Code;

const LONGEST_INSTRUCTION: usize = 15;
const LONGEST_RUN: usize = 4096;
const INSTRUCTION_BUDGET: usize = 8192;
/// Code that guards against stack clash takes a large frame in a loop, a page at a time.
const PROBE_STEP: i64 = 4096;

/// The state of a frame at one instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// Bytes between the stack pointer and the return address.
    pub depth: i64,
    /// The depth is only a lower bound.
    pub grows: bool,
    /// The depth that rbp points to, once it is a frame pointer.
    pub frame_pointer: Option<i64>,
}

pub type Path = findings::Path<Shape>;

/// The answers so far.
#[derive(Default)]
pub struct Memo {
    depths: FxHashMap<u64, Option<u64>>,
    run_ends: FxHashMap<u64, u64>,
}

impl Memo {
    pub fn len(&self) -> usize {
        self.depths.len() + self.run_ends.len()
    }

    pub fn depth_to_return(&mut self, code: &dyn Code, pc: u64) -> Option<u64> {
        *self.depths.entry(pc).or_insert_with(|| depth_to_return(code, pc))
    }

    pub fn end_of_run(&mut self, code: &dyn Code, pc: u64) -> u64 {
        *self.run_ends.entry(pc).or_insert_with(|| end_of_run(code, pc))
    }
}

/// What the instruction that ends at `address` calls, if it is a call.
pub fn callee_before(code: &dyn Code, address: u64) -> Option<Callee> {
    let mut bytes = [0; 8];
    let available =
        (2..=8).rev().find(|&n| code.instructions(address.wrapping_sub(n as u64), &mut bytes[8 - n..]) == n)?;
    // Instructions cannot be decoded backwards, so try each length, the least ambiguous first.
    [5, 6, 2, 3, 4, 7, 8].into_iter().filter(|&length| length <= available).find_map(|length| {
        let start = address.wrapping_sub(length as u64);
        let call = Decoder::with_ip(64, &bytes[8 - length..], start, DecoderOptions::NONE).decode();
        match call.code() {
            _ if call.len() != length => None,
            Opcode::Call_rel32_64 if code.is_code(call.near_branch64()) => Some(Callee::Direct(call.near_branch64())),
            Opcode::Call_rm64 => Some(Callee::Indirect(global_pointer(code, &call))),
            _ => None,
        }
    })
}

/// Follows every branch from a function's entry, through tail calls and PLT stubs, until it meets `pc`.
pub fn path_between(code: &dyn Code, entry: u64, pc: u64) -> Path {
    explore(code, entry, |instruction| instruction.ip() == pc || instruction.next_ip() == pc && is_call(instruction))
}

/// The first instruction from `pc` on that branches or may change the frame. Up to it, the frame is as it is at `pc`.
fn end_of_run(code: &dyn Code, pc: u64) -> u64 {
    let mut bytes = [0; LONGEST_RUN];
    let length = code.instructions(pc, &mut bytes);
    let ends = |instruction: &Instruction| {
        instruction.flow_control() != FlowControl::Next
            || instruction.stack_pointer_increment() != 0
            || matches!(instruction.op0_register().full_register(), Register::RSP | Register::RBP)
            || matches!(instruction.mnemonic(), Mnemonic::Leave | Mnemonic::Hlt)
    };
    let end = Decoder::with_ip(64, &bytes[..length], pc, DecoderOptions::NONE).into_iter().find(ends);
    end.filter(|end| !end.is_invalid()).map_or(pc, |end| end.ip())
}

/// How far the stack pointer rises between `pc` and the function's return.
fn depth_to_return(code: &dyn Code, pc: u64) -> Option<u64> {
    match explore(code, pc, |instruction| instruction.flow_control() == FlowControl::Return) {
        Path::Found(shape) if !shape.grows => u64::try_from(-shape.depth).ok(),
        _ => None,
    }
}

fn explore(code: &dyn Code, start: u64, is_goal: impl Fn(&Instruction) -> bool) -> Path {
    let mut window = Window::new(code);
    let mut seen = FxHashSet::default();
    let mut branches = vec![(start, Shape::default())];
    let mut outcome = Path::Impossible;
    while let Some((mut address, mut shape)) = branches.pop() {
        while seen.insert(address) {
            let instruction = window.decode(address);
            if seen.len() > INSTRUCTION_BUDGET {
                return Path::Unsure(None);
            } else if is_goal(&instruction) {
                return Path::Found(shape);
            }
            shape.advance(&instruction);
            let next = match instruction.flow_control() {
                FlowControl::Return | FlowControl::Interrupt => break,
                FlowControl::Exception if !instruction.is_invalid() => break,
                FlowControl::Next if instruction.mnemonic() == Mnemonic::Hlt => break,
                FlowControl::Exception => None,
                FlowControl::IndirectBranch => global_pointer(code, &instruction),
                FlowControl::UnconditionalBranch => Some(instruction.near_branch_target()),
                FlowControl::ConditionalBranch => {
                    branches.push((instruction.near_branch_target(), shape));
                    Some(instruction.next_ip())
                }
                _ => Some(instruction.next_ip()),
            };
            let Some(next) = next else {
                if let Path::Impossible = outcome {
                    outcome = Path::Unsure(Some(shape));
                }
                break;
            };
            address = next;
        }
    }
    outcome
}

fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

pub(super) fn global_pointer(code: &dyn Code, branch: &Instruction) -> Option<u64> {
    let pointer = branch.is_ip_rel_memory_operand().then(|| code.pointer_at(branch.ip_rel_memory_address()))?;
    pointer.filter(|&target| code.is_code(target))
}

impl Shape {
    fn advance(&mut self, instruction: &Instruction) {
        let register = |operand| instruction.op_register(operand);
        let constant = matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
        let constant = constant.then(|| instruction.immediate(1) as i64);
        let is_stack_offset =
            instruction.memory_base() == Register::RSP && instruction.memory_index() == Register::None;
        match (instruction.mnemonic(), register(0), constant) {
            (Mnemonic::Push | Mnemonic::Pop | Mnemonic::Pushfq | Mnemonic::Popfq, ..) => {
                self.depth -= i64::from(instruction.stack_pointer_increment());
                if instruction.mnemonic() == Mnemonic::Pop && register(0) == Register::RBP {
                    self.frame_pointer = None;
                }
            }
            (Mnemonic::Sub, Register::RSP, Some(bytes)) => {
                self.depth += bytes;
                self.grows |= bytes == PROBE_STEP;
            }
            (Mnemonic::Add, Register::RSP, Some(bytes)) => self.depth -= bytes,
            (Mnemonic::Lea, Register::RSP, _) if is_stack_offset => {
                self.depth -= i64::from(instruction.memory_displacement64() as i32);
            }
            (Mnemonic::Mov, Register::RBP, _) if register(1) == Register::RSP => self.frame_pointer = Some(self.depth),
            (Mnemonic::Leave, ..) => match self.frame_pointer.take() {
                Some(depth) => *self = Self { depth: depth - 8, ..Self::default() },
                None => self.grows = true,
            },
            (Mnemonic::Cmp | Mnemonic::Test, ..) => {}
            (Mnemonic::Mov | Mnemonic::Lea, Register::RSP, _) => {
                *self = Self { depth: 0, grows: true, frame_pointer: self.frame_pointer };
            }
            (_, Register::RSP, _) | (Mnemonic::Enter, ..) => self.grows = true,
            _ => {}
        }
    }
}

impl Window<'_> {
    pub fn decode(&mut self, address: u64) -> Instruction {
        let bytes = self.bytes_at(address, LONGEST_INSTRUCTION as u64);
        Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()
    }
}
