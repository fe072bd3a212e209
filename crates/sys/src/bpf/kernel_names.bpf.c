// Names one address in the kernel, when asked to by kernel_names.rs. It is attached to nothing.
//
// After a change, run scripts/build-bpf and commit the object beside this file.

typedef unsigned long long u64;

static long (*format)(void *to, unsigned size, const char *how, const u64 *values, unsigned length) = (void *)165;

// The loader puts a constant "%ps" here.
extern const char as_symbol;

struct query {
    u64 address, name[16];
};

__attribute__((section("syscall"))) int name(struct query *query) {
    u64 address = query->address, name[16] = {0};
    format(name, sizeof name, &as_symbol, &address, sizeof address);
#pragma clang loop unroll(full)
    for (int word = 0; word < 16; word++)
        query->name[word] = name[word];
    return 0;
}
