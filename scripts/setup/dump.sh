# Compilers and linkers for the test programs, real servers to read, and the peers to compare with.
debian binutils clang elfutils g++ gdb golang-go libc6-dbg lld llvm mold musl-tools python3-venv strace \
  xz-utils nginx-light postgresql redis-server redis-tools libopenmpi-dev openmpi-bin
