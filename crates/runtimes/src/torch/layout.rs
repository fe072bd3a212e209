//! Where `c10d::FlightRecorder` keeps its fields, in builds with libstdc++'s C++11 ABI.
//!
//! `scripts/test --torch-full` checks each row against the headers in that release's wheel.

/// Offsets in the recorder.
pub mod recorder {
    /// Of the `std::mutex` that follows the flags.
    const MUTEX: usize = if cfg!(target_arch = "aarch64") { 48 } else { 40 };

    pub const ENABLED: usize = 0;
    pub const ENTRIES: usize = MUTEX + 8;
    pub const MAX_ENTRIES: usize = MUTEX + 32;
    pub const NEXT: usize = MUTEX + 40;
    pub const ID: usize = MUTEX + 48;
    /// Only where entries have an epoch.
    pub const RESET_EPOCH: usize = MUTEX + 56;
    pub const END: usize = MUTEX + 64;
}

/// Offsets in an entry that has no epoch.
pub mod entry {
    pub const PG_ID: usize = 8;
    /// A tuple keeps its last item first.
    pub const PG_DESCRIPTION: usize = 16;
    pub const PG_NAME: usize = 48;
    pub const COLLECTIVE_SEQ_ID: usize = 80;
    pub const P2P_SEQ_ID: usize = 88;
    pub const PROFILING_NAME: usize = 104;
    pub const TRACEBACK: usize = 136;
    pub const TIME_CREATED: usize = 168;
    pub const TIMEOUT_MS: usize = 176;
    pub const IS_P2P: usize = 184;
    /// Whether `time_discovered_completed_` has a value.
    pub const HAS_COMPLETED: usize = 224;
    pub const INPUT_DIMS: usize = 232;
    pub const INPUT_DTYPES: usize = 280;
    pub const OUTPUT_DIMS: usize = 304;
    pub const OUTPUT_DTYPES: usize = 352;
    pub const SIZES: usize = 376;
    pub const RETIRED: usize = 496;
    pub const END: usize = 504;
}

/// Of the Python frames in a `torch::CapturedTraceback`, each a code object and an offset in it.
pub const TRACEBACK_FRAMES: u64 = 8;

/// `c10::ScalarType`, in order.
pub const SCALAR_TYPES: &str = "Byte Char Short Int Long Half Float Double ComplexHalf ComplexFloat ComplexDouble Bool \
    QInt8 QUInt8 QInt32 BFloat16 QUInt4x2 QUInt2x4 Bits1x8 Bits2x4 Bits4x2 Bits8 Bits16 Float8_e5m2 Float8_e4m3fn \
    Float8_e5m2fnuz Float8_e4m3fnuz UInt16 UInt32 UInt64";

pub const RELEASES: &str = "2.8 to 2.16";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The bytes that `reset_epoch_` takes after an entry's id. All its other fields move by as much.
    pub epoch: usize,
    /// Back ends have a recorder each, in a registry.
    pub has_registry: bool,
}

impl Layout {
    /// `version` is like `2.11.0+cu130`.
    pub fn of(version: &str) -> Option<Self> {
        match version.strip_prefix("2.")?.split('.').next()?.parse().ok()? {
            8..=9 => Some(Self { epoch: 0, has_registry: false }),
            minor @ 10..=16 => Some(Self { epoch: 8, has_registry: minor >= 15 }),
            _ => None,
        }
    }

    pub fn entry_size(self) -> usize {
        entry::END + self.epoch
    }

    /// What `next_` holds while the ring has this many entries and room for more. Without epochs it moves only once
    /// the ring is full.
    pub fn next_while_filling(self, length: u64) -> u64 {
        if self.epoch == 0 { 0 } else { length }
    }

    /// Each offset, with the C++ expression that it stands for.
    pub fn in_headers(self) -> Vec<(String, usize)> {
        use {entry as e, recorder as r};
        let of_recorder = [("enabled_", r::ENABLED), ("entries_", r::ENTRIES), ("max_entries_", r::MAX_ENTRIES)];
        let counts = [("next_", r::NEXT), ("id_", r::ID)];
        let epoch = (self.epoch > 0).then_some(("reset_epoch_", r::RESET_EPOCH));
        let of_entry = [
            ("pg_id_", e::PG_ID),
            ("pg_name_", e::PG_DESCRIPTION),
            ("collective_seq_id_", e::COLLECTIVE_SEQ_ID),
            ("p2p_seq_id_", e::P2P_SEQ_ID),
            ("profiling_name_", e::PROFILING_NAME),
            ("traceback_", e::TRACEBACK),
            ("time_created_", e::TIME_CREATED),
            ("timeout_ms_", e::TIMEOUT_MS),
            ("isP2P_", e::IS_P2P),
            ("time_discovered_completed_", e::HAS_COMPLETED - 8),
            ("input_dims_", e::INPUT_DIMS),
            ("input_dtypes_", e::INPUT_DTYPES),
            ("output_dims_", e::OUTPUT_DIMS),
            ("output_dtypes_", e::OUTPUT_DTYPES),
            ("sizes_", e::SIZES),
            ("retired_", e::RETIRED),
        ];
        let of_recorder = of_recorder.into_iter().chain(counts).chain(epoch);
        (of_recorder.map(|(name, at)| (format!("offsetof(Recorder, {name})"), at)))
            .chain(of_entry.map(|(name, at)| (format!("offsetof(Entry, {name})"), at + self.epoch)))
            .chain([("sizeof(Entry)".into(), self.entry_size())])
            .collect()
    }
}
