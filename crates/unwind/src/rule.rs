//! One row of call frame information, and how it turns a frame's registers into its caller's.

use gimli::{
    CfaRule, CommonInformationEntry, Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian,
    Location, RegisterRule, UnwindExpression, UnwindSection, UnwindTableRow, Value,
};
use model::Memory;

use crate::abi;
use crate::registers::Registers;
use crate::stop::Stop;

pub(crate) type Reader<'a> = EndianSlice<'a, LittleEndian>;

const EXPRESSION_STEPS: u32 = 1000;

/// Owns its expressions, so that it can be cached apart from the file.
pub(crate) struct Rule {
    cfa: Cfa,
    return_address: Source,
    saved: Box<[(usize, Source)]>,
    /// The caller was interrupted by a signal and made no call.
    pub is_signal_frame: bool,
}

enum Cfa {
    Offset(usize, i64),
    Expression(Box<[u8]>),
}

enum Source {
    Undefined,
    Register(usize),
    AtCfa(i64),
    CfaPlus(i64),
    AtExpression(Box<[u8]>),
    Expression(Box<[u8]>),
    Constant(u64),
}

impl Rule {
    pub fn new<'a>(
        row: &UnwindTableRow<usize>,
        cie: &CommonInformationEntry<Reader<'a>>,
        section: &impl UnwindSection<Reader<'a>>,
    ) -> Option<Self> {
        let bytes = |expression: &UnwindExpression<usize>| Some(expression.get(section).ok()?.0.slice().into());
        let source = |register: gimli::Register, rule: &RegisterRule<usize>| {
            Some(match rule {
                RegisterRule::Undefined | RegisterRule::Architectural => Source::Undefined,
                RegisterRule::SameValue => Source::Register(register.0.into()),
                RegisterRule::Register(other) => Source::Register(other.0.into()),
                RegisterRule::Offset(offset) => Source::AtCfa(*offset),
                RegisterRule::ValOffset(offset) => Source::CfaPlus(*offset),
                RegisterRule::Expression(expression) => Source::AtExpression(bytes(expression)?),
                RegisterRule::ValExpression(expression) => Source::Expression(bytes(expression)?),
                RegisterRule::Constant(value) => Source::Constant(*value),
            })
        };
        let link = cie.return_address_register();
        // A link register holds the return address until a rule says otherwise.
        let unsaved = (!abi::CALLS_PUSH).then_some(RegisterRule::SameValue);
        let saved = row.registers().filter(|(register, _)| *register != link && usize::from(register.0) < abi::PC);
        Some(Self {
            cfa: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => Cfa::Offset(register.0.into(), *offset),
                CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
            },
            return_address: source(link, &row.register(link).or(unsaved)?)?,
            saved: saved
                .map(|(register, rule)| Some((register.0.into(), source(*register, rule)?)))
                .collect::<Option<_>>()?,
            is_signal_frame: cie.is_signal_trampoline(),
        })
    }

    pub fn is_outermost(&self) -> bool {
        matches!(self.return_address, Source::Undefined)
    }

    pub fn caller(&self, registers: &Registers, memory: &dyn Memory) -> Result<Registers, Stop> {
        let cfa = match &self.cfa {
            Cfa::Offset(register, offset) => known(registers, *register)?.wrapping_add_signed(*offset),
            Cfa::Expression(bytes) => evaluate(bytes, None, registers, memory)?,
        };
        self.caller_at(cfa, registers, memory)
    }

    /// The caller's registers, given the canonical frame address.
    pub fn caller_at(&self, cfa: u64, registers: &Registers, memory: &dyn Memory) -> Result<Registers, Stop> {
        let mut caller = registers.callee_saved();
        caller.set(abi::SP, Some(cfa));
        caller.set(abi::PC, Some(self.return_address.value(cfa, registers, memory)?));
        for (register, source) in &self.saved {
            match source.value(cfa, registers, memory) {
                // GCC leaves a rule in force after the epilogue has popped its register, and a sample's copy
                // starts at the stack pointer.
                Err(Stop::Unreadable(address)) if Some(address) < registers.sp() => {}
                value => caller.set(*register, value.ok()),
            }
        }
        Ok(caller)
    }
}

impl Source {
    fn value(&self, cfa: u64, registers: &Registers, memory: &dyn Memory) -> Result<u64, Stop> {
        match self {
            Self::Undefined => Err(Stop::BadUnwindData),
            Self::Register(register) => known(registers, *register),
            Self::AtCfa(offset) => word(memory, cfa.wrapping_add_signed(*offset)),
            Self::CfaPlus(offset) => Ok(cfa.wrapping_add_signed(*offset)),
            Self::AtExpression(bytes) => word(memory, evaluate(bytes, Some(cfa), registers, memory)?),
            Self::Expression(bytes) => evaluate(bytes, Some(cfa), registers, memory),
            Self::Constant(value) => Ok(*value),
        }
    }
}

fn word(memory: &dyn Memory, address: u64) -> Result<u64, Stop> {
    memory.u64(address).ok_or(Stop::Unreadable(address))
}

fn known(registers: &Registers, register: usize) -> Result<u64, Stop> {
    let missing = || abi::NAMES.get(register).map_or(Stop::BadUnwindData, |name| Stop::MissingRegister(name));
    registers.get(register).ok_or_else(missing)
}

fn evaluate(bytes: &[u8], cfa: Option<u64>, registers: &Registers, memory: &dyn Memory) -> Result<u64, Stop> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(Reader::new(bytes, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Stop::BadUnwindData)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(known(registers, register.0.into())?))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let mut value = [0; 8];
                if memory.read(address, &mut value[..size.into()]) < size.into() {
                    return Err(Stop::Unreadable(address));
                }
                evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(value)))
            }
            _ => return Err(Stop::BadUnwindData),
        };
    }
    match evaluation.as_result().first().map(|piece| &piece.location) {
        Some(Location::Address { address }) => Ok(*address),
        Some(Location::Value { value }) => value.to_u64(!0).map_err(|_| Stop::BadUnwindData),
        Some(Location::Register { register }) => known(registers, register.0.into()),
        _ => Err(Stop::BadUnwindData),
    }
}
