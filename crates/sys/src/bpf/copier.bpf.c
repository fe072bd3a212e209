// Runs at each sample of a perf event, and copies the thread's used stack and its chain of Python frames.
// It only copies: unwinding and naming happen in user space. copier.rs mirrors these structures.
//
// After a change, run scripts/build-bpf and commit the object beside this file.

typedef unsigned int u32;
typedef unsigned long long u64;

static void *(*map_lookup_elem)(void *map, const void *key) = (void *)1;
static u64 (*ktime_get_ns)(void) = (void *)5;
static u32 (*get_smp_processor_id)(void) = (void *)8;
static u64 (*get_current_pid_tgid)(void) = (void *)14;
static long (*probe_read_user)(void *to, u32 size, u64 from) = (void *)112;
static long (*probe_read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static void *(*ringbuf_reserve)(void *ring, u64 size, u64 flags) = (void *)131;
static void (*ringbuf_submit)(void *record, u64 flags) = (void *)132;
static void (*ringbuf_discard)(void *record, u64 flags) = (void *)133;
static u64 (*ringbuf_query)(void *ring, u64 what) = (void *)134;
static u64 (*get_current_task)(void) = (void *)35;
static char *(*get_current_task_btf)(void) = (void *)158;
static char *(*task_pt_regs)(void *task) = (void *)175;

// The loader puts two maps in place of these names, and the offsets of fields in the kernel's structures.
extern char ring, python_hints, task_thread_pointer, task_mm, mm_start_stack, sp_in_pt_regs;
// And how far below the thread pointer the C library's record of the thread may start: not at all on x86-64.
extern char record_reach;

enum { NO_WAKEUP = 1, FORCE_WAKEUP = 2, AVAILABLE_DATA = 0, RING_SIZE = 1 };
enum { PAGE = 4096, STRIDE = 16 * PAGE, FRAME_HEAD = 128, RED_ZONE = 128 };
enum { LONGEST_STACK = 8 << 20, BLIND_REACH = 256 << 10, MOST_MISSES = 8 };
enum { MOST_STEPS = 512, MOST_STATES = 512, MOST_FRAMES = 1280 };
enum kind { SUMMARY, STACK, FRAME };
enum python { NOT_READ, READ, COLLECTING };

struct python_hint {
    u64 interpreters;
    u32 interpreter_next, interpreter_threads, thread_next, thread_ident;
    u32 thread_cframe, through_cframe, current_frame, frame_previous, frame_head;
    // The cycle collector's flag: from the thread's interpreter, or else from `interpreters`.
    u32 collecting, is_collecting_global;
};

struct header {
    u32 kind, cpu;
    u64 address;
};

// The first record of each sample; its address is the stack pointer.
struct summary {
    struct header header;
    u64 time, ids, python, c_frame;
    // The loops keep their state here, where the verifier does not follow it through every turn.
    volatile u64 at, end, misses, careful_until, interpreter;
};

// Sends `size` bytes of the target's memory in a record with room for `room`. Returns false if it could not.
static __attribute__((always_inline)) int send(struct summary *s, enum kind kind, u64 room, u32 size, u64 at) {
    struct header *record = ringbuf_reserve(&ring, sizeof *record + room, 0);
    if (!record)
        return 0;
    *record = (struct header){kind, s->header.cpu, at};
    if (probe_read_user(record + 1, size, at)) {
        ringbuf_discard(record, NO_WAKEUP);
        return 0;
    }
    ringbuf_submit(record, NO_WAKEUP);
    return 1;
}

// Zero where the memory cannot be read.
static __attribute__((always_inline)) u64 word(u64 address) {
    u64 value;
    probe_read_user(&value, sizeof value, address);
    return value;
}

static __attribute__((always_inline)) u64 kernel_word(u64 structure, const char *offset) {
    u64 value;
    probe_read_kernel(&value, sizeof value, (void *)(structure + (u64)offset));
    return value;
}

// The compiler takes the address of a name for never null.
static __attribute__((always_inline)) u64 number(const char *name) {
    u64 value = (u64)name;
    __asm__("" : "+r"(value));
    return value;
}

// A page that was never touched cannot be read from here, so the copy may have holes.
static __attribute__((always_inline)) void copy_stack(struct summary *s, u64 self) {
    u64 sp = s->header.address;
    s->at = (sp - RED_ZONE) & -PAGE;
    s->careful_until = 0;
    u64 first_stack = kernel_word(kernel_word(get_current_task(), &task_mm), &mm_start_stack);
    s->misses = MOST_STEPS;
    if (first_stack - sp < LONGEST_STACK) {
        s->end = first_stack + sizeof(u64);
    } else if ((u32)s->ids != s->ids >> 32 && self - sp < LONGEST_STACK &&
               (number(&record_reach) || word(self) == self)) {
        // The C library keeps a thread's record just above the thread's stack. On x86-64 it starts with its own address.
        s->end = self;
    } else {
        // Where a coroutine's stack ends is not known.
        s->end = sp + BLIND_REACH;
        s->misses = MOST_MISSES;
    }
#pragma clang loop unroll(disable)
    for (int step = 0; step < MOST_STEPS && s->at < s->end; step++) {
        u64 at = s->at;
        if (at + STRIDE > s->end || at < s->careful_until) {
            s->at = at + PAGE;
            if (!send(s, STACK, PAGE, PAGE, at) && !--s->misses)
                break;
        } else if (send(s, STACK, STRIDE, STRIDE, at)) {
            s->at = at + STRIDE;
        } else {
            s->careful_until = at + STRIDE;
        }
    }
}

static __attribute__((always_inline)) void copy_python(struct summary *s, u64 self) {
    u32 pid = s->ids >> 32;
    struct python_hint *hint = map_lookup_elem(&python_hints, &pid);
    // arm64 notes a first thread's pointer only when that leaves a processor.
    if (!hint || !self)
        return;

    // Thread states come and go with each callback from native code, so look for this thread's every time.
    s->interpreter = word(hint->interpreters);
    s->at = word(s->interpreter + hint->interpreter_threads);
    s->end = 0;
#pragma clang loop unroll(disable)
    for (int step = 0; s->interpreter && !s->end; step++) {
        u64 state = s->at;
        if (step == MOST_STATES)
            return;
        if (!state) {
            s->interpreter = word(s->interpreter + hint->interpreter_next);
            s->at = word(s->interpreter + hint->interpreter_threads);
            continue;
        }
        if (self - word(state + hint->thread_ident) <= number(&record_reach)) {
            s->c_frame = word(state + hint->thread_cframe);
            s->end = word((hint->through_cframe ? s->c_frame : state) + hint->current_frame);
        }
        s->at = word(state + hint->thread_next);
    }
#pragma clang loop unroll(disable)
    for (int step = 0; s->end; step++) {
        if (step == MOST_FRAMES || !send(s, FRAME, FRAME_HEAD, hint->frame_head & (FRAME_HEAD - 1), s->end))
            return;
        s->end = word(s->end + hint->frame_previous);
    }
    u64 base = hint->is_collecting_global ? hint->interpreters : s->interpreter;
    s->python = (u32)word(base + hint->collecting) == 1 ? COLLECTING : READ;
}

// Returns 1, so that the kernel goes on to write the sample itself, with ids as the recorder's namespace has them.
__attribute__((section("perf_event"))) int copy(void *context) {
    struct summary *s = ringbuf_reserve(&ring, sizeof *s, 0);
    if (!s)
        return 1;
    s->header = (struct header){SUMMARY, get_smp_processor_id()};
    s->time = ktime_get_ns();
    s->ids = get_current_pid_tgid();
    s->python = NOT_READ;
    s->c_frame = 0;
    char *registers = task_pt_regs(get_current_task_btf());
    probe_read_kernel(&s->header.address, sizeof(u64), registers + number(&sp_in_pt_regs));
    u64 self = kernel_word(get_current_task(), &task_thread_pointer);
    copy_stack(s, self);
    copy_python(s, self);
    int filling = ringbuf_query(&ring, AVAILABLE_DATA) > ringbuf_query(&ring, RING_SIZE) / 4;
    ringbuf_submit(s, filling ? FORCE_WAKEUP : NO_WAKEUP);
    return 1;
}
