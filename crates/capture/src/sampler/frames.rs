//! From one sample's copy to a stack of names, and what that stack lacks.

use std::rc::Rc;
use std::time::{Duration, Instant};

use model::profile::{Kind, Location, LocationId, StackId, Stacks};
use model::{FoundBy, Name};
use python::{Native, Slot};
use rustc_hash::FxHashMap;
use unwind::{Code, RawFrame, Stop, Unwinder, Walk};

use super::entry;
use super::event::{PythonStack, Seen};
use crate::space::{AddressSpace, Loaded};

const MOST_PLACES: usize = 1 << 17;
/// A perf map is read again after this long, or sooner when it lacks a name, but for at most 1% of the time.
const PERF_MAP_LASTS: Duration = Duration::from_secs(2);
const PYTHON_UNKNOWN: &str = "[Python frames unknown]";

/// What a source cannot give, in words for the user.
#[derive(Clone, Copy)]
pub struct Limits {
    pub short_copy: &'static str,
    /// Absent where the source never has Python frames.
    pub no_python: Option<&'static str>,
}

/// The unwinder and the names of one process.
pub struct Namer {
    pub space: AddressSpace,
    unwinder: Unwinder,
    places: FxHashMap<u64, Rc<Place>>,
    variables: FxHashMap<u64, Option<Name>>,
    /// When the perf map was read, and how long that took.
    perf_map: Option<(Instant, Duration)>,
    /// A binary was met that could not be read as it should.
    pub has_problems: bool,
}

/// What is known of one address.
struct Place {
    /// The function, and then those inlined into it.
    locations: Vec<LocationId>,
    function: Option<Name>,
    module: Name,
    is_python_loop: bool,
    gap: Option<Name>,
}

impl Namer {
    pub fn new(space: AddressSpace) -> Self {
        let (unwinder, places, variables) = Default::default();
        Self { space, unwinder, places, variables, perf_map: None, has_problems: false }
    }

    /// To be called when the code changes, or the ids of the locations do.
    pub fn forget(&mut self) {
        self.unwinder.forget();
        self.variables.clear();
        self.places.clear();
    }

    /// The part of the stack that is in user space. What it lacks is added to `gaps`.
    pub fn user_stack(&mut self, stacks: &mut Stacks, seen: &Seen, limits: Limits, gaps: &mut Vec<Name>) -> StackId {
        let by_frame_pointers = seen.stack.is_empty() && !seen.user.is_empty();
        let mut walk = match &seen.registers {
            _ if by_frame_pointers => self.checked_chain(&seen.user),
            Some(registers) => self.unwinder.walk(&self.space, registers, &seen.stack),
            // The kernel's own threads have no user stack.
            None if !seen.kernel.is_empty() => return StackId::EMPTY,
            None => Walk::default(),
        };
        let mut places: Vec<_> = walk.frames.iter().map(|frame| self.place(stacks, frame)).collect();
        if by_frame_pointers && let Some(root) = chain_root(&places) {
            places.truncate(root + 1);
            walk.stop = Stop::Complete;
        }
        let mut note = |gap: Name| gaps.extend((!gaps.contains(&gap)).then_some(gap));
        places.iter().filter_map(|place| place.gap.clone()).for_each(&mut note);
        for (callee, _) in places.iter().zip(walk.frames.iter().skip(1)).filter(|pair| pair.1.found_by == FoundBy::Scan)
        {
            note(format!("the caller of a frame in {} is a checked guess", callee.module).into());
        }
        let complete = walk.stop == Stop::Complete;
        let mut stack = StackId::EMPTY;
        if !complete {
            let module = places.last().map_or("the program", |place| &place.module);
            note(match walk.stop {
                _ if by_frame_pointers => format!("the frame pointers end in {module}, or it has none").into(),
                Stop::Unreadable(_) => limits.short_copy.into(),
                Stop::NoRegisters if seen.is_in_kernel => {
                    "without privilege, time in the kernel has only Python frames".into()
                }
                Stop::NoRegisters => walk.stop.to_string().into(),
                Stop::NoUnwindData => format!("{module} has no unwind data for a function").into(),
                Stop::NotCode(_) => format!("a return address in {module} is not code").into(),
                stop => format!("in {module}, {stop}").into(),
            });
            stack = stacks.push(stack, &Location::truncated());
        }
        let (mut stack, lacks_python) = weave(stacks, stack, &walk, &places, seen.python.as_ref(), limits);
        limits.no_python.filter(|_| lacks_python).into_iter().for_each(|gap| note(gap.into()));
        // A stripped interpreter has no name for its collector. A thread in its own code has the GIL, so it is the one.
        let is_unnamed = |place: &Rc<Place>| place.function.is_none() && entry::is_python(&place.module);
        if seen.python.as_ref().is_some_and(|python| python.is_collecting) && places.first().is_none_or(is_unnamed) {
            stack = stacks.push(stack, &Location::new(Kind::Marker, model::python::COLLECTING));
        }
        stack
    }

    pub fn variable_at(&mut self, address: u64) -> Option<Name> {
        if self.variables.len() >= MOST_PLACES {
            self.variables.clear();
        }
        self.variables.entry(address).or_insert_with(|| self.space.variable_at(address).map(Name::from)).clone()
    }

    /// The kernel follows frame pointers blindly, so its chain holds only while each address is code.
    fn checked_chain(&self, chain: &[u64]) -> Walk {
        let frames = chain.iter().enumerate().take_while(|&(index, &pc)| index == 0 || self.space.is_code(pc));
        let frame = |(index, &pc)| RawFrame::new(pc, 0, FoundBy::FramePointer, index > 0);
        Walk { frames: frames.map(frame).collect(), stop: Stop::NoUnwindData, lacked_register: false }
    }

    fn place(&mut self, stacks: &mut Stacks, raw: &RawFrame) -> Rc<Place> {
        let address = raw.address();
        // No code lies at the top of the address space.
        let key = if raw.site == 0 { address } else { u64::MAX - u64::from(raw.site) };
        if let Some(place) = self.places.get(&key) {
            return place.clone();
        }
        let module = self.space.module_at(address).map(|loaded| loaded.module.clone());
        let mut frames = match self.space.module_at(address) {
            // What these inline tells a reader nothing, and their debug data takes a tenth of a second to unpack.
            Some(Loaded { module, bias }) if entry::is_libc(&module.name) || entry::is_python(&module.name) => {
                let symbol = module.function_at(address.wrapping_sub(*bias));
                let frame = model::Frame::native(module.name.clone(), raw.pc.wrapping_sub(*bias), raw.found_by);
                vec![model::Frame { function: symbol.map(|symbol| symbols::demangle(&symbol.name).into()), ..frame }]
            }
            Some(_) => self.frames(raw),
            None if raw.site != 0 => self.frames(raw),
            None => self.generated_frames(raw),
        };
        let is_file = self.space.mapping_at(address).is_some_and(|mapping| mapping.is_file());
        self.has_problems |= module.as_ref().map_or(is_file, |module| module.problem().is_some());
        let outermost = frames.last_mut().expect("every address has a frame");
        let (function, name) = (outermost.function.clone(), outermost.module.clone());
        if function.is_none() {
            // All the addresses of a function without a name are to be one frame.
            match self.space.cfi(address) {
                Some(cfi) => {
                    outermost.offset = outermost.offset.map(|at| at.wrapping_sub(raw.pc).wrapping_add(cfi.start))
                }
                None if name.starts_with('[') => outermost.function = Some(name.clone()),
                None => outermost.function = Some(format!("[{name}]").into()),
            }
        }
        let gap = match &*name {
            _ if function.is_some() => None,
            "[jit]" => Some("generated code has no name in a /tmp/perf-PID.map".into()),
            "[unknown]" | "[vdso]" => None,
            _ => Some(format!("{name} has no name for a function; install its debug symbols").into()),
        };
        let locations = frames.iter().rev().map(|frame| stacks.location_id(&frame.into())).collect();
        let is_python_loop = function.as_ref().is_some_and(|name| name.starts_with("_PyEval_EvalFrameDefault"));
        let place = Rc::new(Place { locations, function, module: name, is_python_loop, gap });
        if self.places.len() >= MOST_PLACES {
            self.places.clear();
        }
        self.places.extend((module.is_some() || raw.site != 0).then(|| (key, place.clone())));
        place
    }

    fn frames(&self, raw: &RawFrame) -> Vec<model::Frame> {
        let mut frames = Vec::new();
        self.space.name(raw, &mut frames);
        frames
    }

    /// Generated code comes, goes and is named while we record.
    fn generated_frames(&mut self, raw: &RawFrame) -> Vec<model::Frame> {
        if let Some((read_at, cost)) = self.perf_map {
            let (frames, age) = (self.frames(raw), read_at.elapsed());
            let is_named = frames.iter().all(|frame| frame.function.is_some());
            // The map of a process that has exited cannot be read again.
            if age < 100 * cost || (is_named && age < PERF_MAP_LASTS) || !self.is_alive(raw.pc) {
                return frames;
            }
            self.space.forget_perf_map();
        }
        let start = Instant::now();
        let frames = self.frames(raw);
        self.perf_map = Some((start, start.elapsed()));
        frames
    }

    fn is_alive(&self, address: u64) -> bool {
        self.space.instructions(address, &mut [0]) > 0
    }
}

/// The index of the frame at which a chain of frame pointers has reached the start of its thread.
fn chain_root(places: &[Rc<Place>]) -> Option<usize> {
    let is_root = |place: &Rc<Place>| place.function.as_deref().is_some_and(entry::is_root);
    // The C library is mostly built without frame pointers, and its start-up functions have private names.
    let ends_in_libc = |pair: &[Rc<Place>]| {
        pair[1].function.is_none() && entry::is_libc(&pair[1].module) && !entry::is_libc(&pair[0].module)
    };
    let by_module = || places.last_chunk::<2>().filter(|pair| ends_in_libc(*pair)).map(|_| places.len() - 1);
    places.iter().position(is_root).or_else(by_module)
}

/// Adds the native and Python frames to `stack`, and tells whether some of Python's are missing.
fn weave(
    stacks: &mut Stacks,
    mut stack: StackId,
    walk: &Walk,
    places: &[Rc<Place>],
    python: Option<&PythonStack>,
    limits: Limits,
) -> (StackId, bool) {
    let runs = python.map_or(&[][..], |python| &python.runs);
    let native = walk.frames.iter().zip(places);
    let native: Vec<_> =
        native.map(|(frame, place)| Native { sp: frame.sp, function: place.function.as_deref() }).collect();
    let addresses: Vec<_> = runs.iter().map(|run| run.c_stack).collect();
    let woven = python::weave(&native, walk.stop == Stop::Complete, &addresses);
    let is_sure = !runs.is_empty() && (woven.agrees || python.is_some_and(|python| python.exact));
    // Where the two were read apart and disagree, they are believed from the outside in, up to the first difference.
    let (mut believed, mut is_marked, mut may_run) = (true, false, true);
    // Runs beyond the end of a truncated stack have no native frames to stand on.
    let mut is_inside = false;
    let mut slots = woven.order.iter().rev().peekable();
    while let Some(&slot) = slots.next() {
        match slot {
            Slot::Native(index) => {
                let place = &places[index];
                is_inside = true;
                stack = place.locations.iter().fold(stack, |stack, &location| stacks.call(stack, location));
                may_run = place.is_python_loop || place.function.is_none();
                let has_run = is_sure || believed && matches!(slots.peek(), Some(Slot::Run(_)));
                if place.is_python_loop && !has_run && !is_marked && limits.no_python.is_some() {
                    stack = stacks.push(stack, &Location::new(Kind::Marker, PYTHON_UNKNOWN));
                    (believed, is_marked) = (false, true);
                }
            }
            Slot::Run(index) => {
                believed &= is_sure || may_run;
                may_run = !is_inside;
                for frame in runs[index].frames.iter().rev().filter(|_| believed) {
                    let (file, line) = (Some(frame.code.file.clone()), frame.line);
                    stack = stacks.push(
                        stack,
                        &Location { file, line, ..Location::new(Kind::Python, frame.code.function.clone()) },
                    );
                }
            }
        }
    }
    (stack, is_marked)
}
