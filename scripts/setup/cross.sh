# Compilers for arm64. conda-forge's Rust needs no rustup, and comes with a matching `std`.
debian g++-aarch64-linux-gnu
conda_forge rust-cross rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0
