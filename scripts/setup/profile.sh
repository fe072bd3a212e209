# The peers and readers of profiles, a browser, the compiler of the BPF object, and the real libdispatch.
debian chromium clang-14 golang-go linux-perf python3 tmux
conda_forge libdispatch libdispatch
