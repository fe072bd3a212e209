//! x86-64. Registers have their numbers in machine code.

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use model::Memory;

use super::instruction::{Address, Effect, Flow, Instruction, Position, Value};

pub const SP: u8 = 4;
pub const CLOSURE: u8 = 2;
pub const ARGUMENTS: [u8; 2] = [0, 3];
/// What a write barrier returns its buffer in.
pub const BARRIER_RESULT: u8 = 11;
/// The first release that passes arguments in registers. Before it they lie this far above the caller's stack pointer.
pub const FIRST_WITH_REGISTERS: u32 = 17;
pub const STACK_ARGUMENTS: u64 = 0;
pub const PUSHED_BY_CALL: u64 = 8;

pub fn caller(at: Position, size: u64, _is_injected: bool, stack: &dyn Memory) -> Option<Position> {
    let slot = at.sp.checked_add(size)?;
    Some(Position { pc: stack.u64(slot)?, sp: slot.checked_add(8)?, link: 0 })
}

fn number(register: Register) -> Option<u8> {
    register.is_gpr().then(|| register.full_register().number() as u8)
}

pub fn decode(code: &[u8], pc: u64) -> Instruction {
    let it = Decoder::with_ip(64, code, pc, DecoderOptions::NONE).decode();
    let address = match it.is_ip_rel_memory_operand() {
        true => Address { offset: it.ip_rel_memory_address(), ..Address::default() },
        false => Address {
            base: number(it.memory_base()),
            index: number(it.memory_index()).map(|index| (index, it.memory_index_scale() as u8)),
            offset: it.memory_displacement64(),
        },
    };
    let is_word = it.memory_size().size() == 8 && !it.has_segment_prefix();
    let wide = |operand| Some(it.op_register(operand)).filter(|it| it.is_gpr64()).and_then(number);
    let value = |operand| match it.op_kind(operand) {
        OpKind::Register => wide(operand).map_or(Value::Unknown, Value::register),
        OpKind::Memory if is_word => Value::Load(address),
        OpKind::NearBranch64 => Value::constant(it.near_branch64()),
        _ => it.try_immediate(operand).map_or(Value::Unknown, Value::constant),
    };
    let moved_sp = |by: i64| Effect::Set(SP, Value::Sum(Address::from(SP, by as u64)));
    let flow = match it.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall if it.mnemonic() == Mnemonic::Call => Flow::Call(value(0)),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Flow::Jump(value(0)),
        FlowControl::ConditionalBranch => Flow::Branch(it.near_branch64()),
        FlowControl::Return => Flow::Return,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
        _ => Flow::Next,
    };
    let (first, amount) = (number(it.op0_register()), (it.op_count() == 2).then(|| value(1).as_constant()).flatten());
    let effects = match (it.mnemonic(), first, amount) {
        _ if flow != Flow::Next => Vec::new(),
        (Mnemonic::Mov, Some(to), _) if it.op0_register().size() >= 4 => vec![Effect::Set(to, value(1))],
        (Mnemonic::Mov, None, _) if is_word => vec![Effect::Store(address, value(1))],
        (Mnemonic::Lea, Some(to), _) if wide(0).is_some() => vec![Effect::Set(to, Value::Sum(address))],
        (Mnemonic::Add | Mnemonic::Sub, Some(to), Some(amount)) if wide(0).is_some() => {
            let amount = if it.mnemonic() == Mnemonic::Sub { amount.wrapping_neg() } else { amount };
            vec![Effect::Set(to, Value::Sum(Address::from(to, amount)))]
        }
        (Mnemonic::Push, ..) => vec![moved_sp(-8)],
        (Mnemonic::Pop, Some(to), _) => vec![Effect::Set(to, Value::Unknown), moved_sp(8)],
        _ => {
            let is_written = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
            let mut factory = InstructionInfoFactory::new();
            let info = factory.info(&it);
            let registers = info.used_registers().iter().filter(|used| is_written(used.access()));
            let stored =
                info.used_memory().iter().filter(|used| is_written(used.access())).map(|it| it.memory_size().size());
            let slot = |at| {
                Effect::Store(Address { offset: address.offset.wrapping_add(at as u64), ..address }, Value::Unknown)
            };
            let slots = (0..stored.max().unwrap_or(0)).step_by(8).map(slot);
            registers
                .filter_map(|used| Some(Effect::Set(number(used.register())?, Value::Unknown)))
                .chain(slots)
                .collect()
        }
    };
    let mentions = it.is_ip_rel_memory_operand().then_some(address.offset);
    Instruction { length: it.len().max(1) as u64, effects, flow, mentions }
}
