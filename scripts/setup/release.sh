# The wheel's builder, and a linker for older systems.
venv release maturin ziglang

# old_glibc x86_64|aarch64: prints the folder of such a system's C library, to try the result on.
old_glibc() {
  local name=glibc-2.28 platform=64
  [[ $1 == x86_64 ]] || name=glibc-2.28-$1 platform=$1
  conda_forge "$name" "sysroot_linux-$platform=2.28" >&2
  echo "$STALLSCOPE_TEST_TOOLS/$name"/*/sysroot/lib64
}
