# The wheel's builder, a linker for older systems, and such a system's C library to try the result on.
venv release maturin ziglang
conda_forge glibc-2.28 sysroot_linux-64=2.28
