//! Where each version keeps each field, on 64-bit Linux. A test checks the table against the interpreters' headers.
//!
//! The probe includes this file, so it uses nothing but `core`.

use core::fmt;

/// A release of CPython 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub minor: u8,
    pub micro: u8,
    pub free_threaded: bool,
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "3.{}.{}{}", self.minor, self.micro, if self.free_threaded { "t" } else { "" })
    }
}

/// The columns of the table: the minor version, and whether the build is free-threaded.
const COLUMNS: [(u8, bool); 10] = [
    (8, false),
    (9, false),
    (10, false),
    (11, false),
    (12, false),
    (13, false),
    (13, true),
    (14, false),
    (14, true),
    (15, false),
];

/// The version has no such field.
const NO: u64 = 0;

/// The GIL holds two mutexes, which are larger on arm64. No other field of the table lies after one.
const LARGER_GIL: u64 = if cfg!(target_arch = "aarch64") { 16 } else { 0 };

macro_rules! layouts {
    ($($(#[$doc:meta])* $field:ident: $row:expr,)*) => {
        /// Offsets in bytes, each named after its structure and then its field; 0 where the version has none.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Layout {
            pub minor: u8,
            pub free_threaded: bool,
            $($(#[$doc])* pub $field: u64,)*
        }

        impl Layout {
            pub fn of(minor: u8, free_threaded: bool) -> Option<Self> {
                let column = COLUMNS.iter().position(|&column| column == (minor, free_threaded))?;
                let layout = Self { minor, free_threaded, $($field: $row[column],)* };
                Some(Self { gil_size: layout.gil_size + LARGER_GIL, ..layout })
            }

            /// Every offset with its name.
            pub fn fields(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($field), self.$field),)*].into_iter()
            }
        }
    };
}

layouts! {
    //                                 3.8   3.9  3.10  3.11  3.12  3.13 3.13t  3.14 3.14t  3.15
    runtime_interpreters:           [   32,   32,   32,   40,   40,  632,  632,  808,  808,  936],
    interpreter_next:               [    0,    0,    0,    0,    0, 7264, 7264, 7272, 7272, 7264],
    interpreter_sys:                [   72,  872,  872,  904,  352, 7640, 7648, 7672, 7696, 7576],
    interpreter_threads:            [    8,    8,    8,   16,   72, 7344, 7344, 7344, 7344, 7336],
    interpreter_gil:                [   NO,   NO,   NO,   NO,  384,   16,   16,   16,   16,   16],
    /// The GIL itself; from 3.12 on `interpreter_gil` points to it instead.
    runtime_gil:                    [ 1152,  352,  352,  360,   NO,   NO,   NO,   NO,   NO,   NO],
    gil_holder:                     [    8,    8,    8,    8,    8,    8,   16,    8,   16,    8],
    gil_locked:                     [   16,   16,   16,   16,   16,   16,   24,   16,   24,   16],
    gil_size:                       [  208,  208,  208,  208,  208,  208,  216,  208,  216,  208],
    interpreter_gc:                 [   NO,  616,  616,  648,  112, 7400, 7400, 7408, 7408, 7400],
    runtime_gc:                     [  344,   NO,   NO,   NO,   NO,   NO,   NO,   NO,   NO,   NO],
    gc_collecting:                  [  200,  200,  200,  200,  200,  200,  200,  192,  192,  112],
    thread_next:                    [    8,    8,    8,    8,    8,    8,    8,    8,    8,    8],
    thread_interpreter:             [   16,   16,   16,   16,   16,   16,   16,   16,   16,   16],
    /// The `pthread_t`, which is what `threading.get_ident()` returns.
    thread_ident:                   [  176,  176,  176,  152,  136,  152,  152,  152,  152,  176],
    /// The innermost frame. In 3.11 and 3.12 it is `cframe_frame` of the innermost C frame.
    thread_frame:                   [   24,   24,   24,   NO,   NO,   72,   72,   72,   72,   72],
    /// The innermost C frame: a record that each call of the evaluation loop keeps on the C stack.
    thread_cframe:                  [   NO,   NO,   48,   56,   56,   NO,   NO,   NO,   NO,   NO],
    cframe_previous:                [   NO,   NO,    8,   16,    8,   NO,   NO,   NO,   NO,   NO],
    cframe_frame:                   [   NO,   NO,   NO,    8,    0,   NO,   NO,   NO,   NO,   NO],
    frame_previous:                 [   24,   24,   24,   48,    8,    8,    8,    8,    8,    8],
    frame_code:                     [   32,   32,   32,   32,    0,    0,    0,    0,    0,    0],
    /// A 32-bit index up to 3.10, then an address.
    frame_instruction:              [  104,  104,   96,   56,   56,   56,   56,   56,   56,   56],
    frame_globals:                  [   48,   48,   48,    8,   24,   24,   24,   24,   24,   24],
    frame_slots:                    [  360,  360,  352,   72,   72,   72,   72,   80,   80,   80],
    frame_block_count:              [  112,  112,  104,   NO,   NO,   NO,   NO,   NO,   NO,   NO],
    frame_block_level:              [  128,  128,  120,   NO,   NO,   NO,   NO,   NO,   NO,   NO],
    /// One byte: `is_entry` in 3.11, then `owner`.
    frame_mark:                     [   NO,   NO,   NO,   68,   70,   70,   70,   74,   78,   74],
    /// An address, but a count in 3.10 to 3.13.
    frame_stack_top:                [   72,   72,   80,   64,   64,   64,   64,   64,   64,   64],
    code_name:                      [  112,  112,  112,  120,  120,  120,  136,  120,  136,  120],
    code_file:                      [  104,  104,  104,  112,  112,  112,  128,  112,  128,  112],
    code_first_line:                [   40,   40,   40,   72,   68,   68,   84,   68,   84,   68],
    code_stack_size:                [   32,   32,   32,   68,   64,   64,   80,   64,   80,   64],
    code_lines:                     [  120,  120,  120,  136,  136,  136,  152,  136,  152,  136],
    code_variables:                 [   72,   72,   72,   96,   96,   96,  112,   96,  112,   96],
    code_cell_variables:            [   88,   88,   88,   NO,   NO,   NO,   NO,   NO,   NO,   NO],
    code_free_variables:            [   80,   80,   80,   NO,   NO,   NO,   NO,   NO,   NO,   NO],
    /// A pointer to a bytes object up to 3.10, then the instructions themselves.
    code_bytecode:                  [   48,   48,   48,  184,  192,  200,  216,  208,  232,  208],
    code_handlers:                  [   NO,   NO,   NO,   40,   40,   40,   56,   40,   56,   40],
    code_first_traceable:           [   NO,   NO,   NO,  168,  176,  184,  200,  192,  208,  192],
    /// A number that no other code object of the interpreter has had.
    code_serial:                    [   NO,   NO,   NO,   NO,   92,   92,  108,   92,  108,   92],
    /// Without the GIL, each thread runs its own copy of the instructions.
    code_thread_copies:             [   NO,   NO,   NO,   NO,   NO,   NO,   NO,   NO,  224,   NO],
    object_type:                    [    8,    8,    8,    8,    8,    8,   24,    8,   24,    8],
    /// The size of the header of every object.
    object_body:                    [   16,   16,   16,   16,   16,   16,   32,   16,   32,   16],
    type_name:                      [   24,   24,   24,   24,   24,   24,   40,   24,   40,   24],
    type_size:                      [   32,   32,   32,   32,   32,   32,   48,   32,   48,   32],
    type_flags:                     [  168,  168,  168,  168,  168,  168,  184,  168,  184,  168],
    type_dict_offset:               [  288,  288,  288,  288,  288,  288,  304,  288,  304,  288],
    type_shared_keys:               [  872,  864,  872,  872,  880,  880,  896,  880,  896,  888],
    string_state:                   [   32,   32,   32,   32,   32,   32,   48,   32,   48,   32],
    string_kind_shift:              [    2,    2,    2,    2,    2,    2,    2,    2,    8,    2],
    string_ascii:                   [   48,   48,   48,   48,   40,   40,   56,   40,   56,   40],
    string_compact:                 [   72,   72,   72,   72,   56,   56,   72,   56,   72,   56],
    bytes_data:                     [   32,   32,   32,   32,   32,   32,   48,   32,   48,   32],
    tuple_items:                    [   24,   24,   24,   24,   24,   24,   40,   32,   48,   32],
    list_items:                     [   24,   24,   24,   24,   24,   24,   40,   24,   40,   24],
    dict_keys:                      [   32,   32,   32,   32,   32,   32,   48,   32,   48,   32],
    dict_values:                    [   40,   40,   40,   40,   40,   40,   56,   40,   56,   40],
    set_mask:                       [   32,   32,   32,   32,   32,   32,   48,   32,   48,   32],
    set_table:                      [   40,   40,   40,   40,   40,   40,   56,   40,   56,   40],
    function_closure:               [   48,   48,   72,   72,   72,   72,   88,   72,   88,   72],
    values_items:                   [   NO,   NO,   NO,    0,    0,    8,    8,    8,    8,    8],
    /// In 3.10 it is in the frame.
    generator_state:                [   NO,   NO,  108,   75,   67,   67,   83,   67,   83,   67],
    generator_frame:                [   NO,   NO,   NO,   80,   72,   72,   88,   72,   88,   72],
    thread_size:                    [   NO,   NO,   NO,   NO,   NO,   NO,   NO,  832,  832,  888],
    /// Counted from the end of the public part of the thread state.
    thread_tail_tasks:              [   NO,   NO,   NO,   NO,   NO,   NO,   NO,   48,   48,  160],
    /// Where, in `_PyRuntime`, the interpreter publishes offsets that a patch release may move.
    published_runtime_interpreters: [   NO,   NO,   NO,   NO,   NO,   40,   40,   40,   40,   40],
    published_interpreter_next:     [   NO,   NO,   NO,   NO,   NO,   64,   64,   64,   64,   64],
    published_interpreter_threads:  [   NO,   NO,   NO,   NO,   NO,   72,   72,   72,   72,   72],
    published_interpreter_sys:      [   NO,   NO,   NO,   NO,   NO,   96,   96,  104,  104,  104],
    published_interpreter_gil:      [   NO,   NO,   NO,   NO,   NO,  112,  112,  120,  120,  120],
    published_interpreter_gc:       [   NO,   NO,   NO,   NO,   NO,   80,   80,   88,   88,   88],
    published_gc_collecting:        [   NO,   NO,   NO,   NO,   NO,  576,  576,  656,  656,  760],
    published_thread_size:          [   NO,   NO,   NO,   NO,   NO,  152,  152,  176,  176,  176],
    published_thread_frame:         [   NO,   NO,   NO,   NO,   NO,  184,  184,  208,  208,  208],
    published_thread_ident:         [   NO,   NO,   NO,   NO,   NO,  192,  192,  216,  216,  240],
}

impl Layout {
    /// How many bytes at the start of a frame hold its caller, code, instruction and mark.
    pub fn frame_head(&self) -> usize {
        self.frame_previous.max(self.frame_code).max(self.frame_instruction).max(self.frame_mark) as usize + 8
    }
}
