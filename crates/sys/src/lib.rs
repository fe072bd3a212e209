//! Safe wrappers for /proc, ptrace, perf rings, BPF and remote reads.
