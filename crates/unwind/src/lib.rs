//! Registers and stack bytes to addresses, with no I/O.
