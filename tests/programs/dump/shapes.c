/* shapes KIND: waits or spins under main, outer, middle and leaf, on a stack of some unusual shape. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FRAME __attribute__((noinline)) static void
/* Work after each call keeps it from becoming a jump. */
#define AFTER counter++

static volatile long counter;
static volatile int go_on = 1, spins;
static const char *kind;
static char **arguments;

static int is(const char *name) { return strstr(kind, name) != NULL; }

FRAME leaf(void) {
    if (write(1, "ready\n", 6) != 6) _exit(1);
    while (go_on)
        if (spins) AFTER;
        else pause();
    AFTER;
}

FRAME on_signal(int number) { leaf(); counter += number; }

FRAME realigned(long size) {
    char aligned[64] __attribute__((aligned(64))), variable[size];
    __asm__ volatile("" : : "r"(aligned), "r"(variable) : "memory");
    leaf();
    AFTER;
}

FRAME descend(int depth) {
    volatile char room[1000];
    room[0] = 1;
    if (depth) descend(depth - 1);
    else leaf();
    counter += room[0];
}

/* Leaves the return addresses of another call chain where the next one does not overwrite them. */
FRAME decoy(int depth) {
    if (depth) decoy(depth - 1);
    AFTER;
}

FRAME smash(void) {
    volatile long *above = __builtin_frame_address(0);
    for (int i = 0; i < 24; i++) above[i] = 0x4141414141414141;
    leaf();
    AFTER;
}

FRAME middle(void) {
    static char other_stack[1 << 16];
    if (is("altstack")) {
        sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
        raise(SIGUSR1);
    } else if (is("realigned")) {
        decoy(40);
        realigned(counter + 300);
    } else if (is("deep")) descend(500);
    else if (is("smashed")) smash();
    else leaf();
    AFTER;
}

FRAME outer(void) { middle(); AFTER; }

/* The loader runs this, and in a library it does so before the program's entry. */
__attribute__((constructor)) static void early(void) {
    kind = "";
    if (getenv("SHAPES_EARLY")) outer();
    AFTER;
}

static void *worker(void *unused) { outer(); return unused; }

static void *replace_program(void *unused) {
    usleep(1500);
    execv("/proc/self/exe", arguments);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    kind = argc > 1 ? argv[1] : "";
    arguments = argv;
    spins = is("spinning");
    if (is("exec")) {
        if (!getenv("AGAIN")) dprintf(1, "ready\n");
        setenv("AGAIN", "1", 1);
        pthread_create(&thread, NULL, replace_program, NULL);
        pause();
    }
    if (is("thread")) {
        pthread_create(&thread, NULL, worker, NULL);
        pthread_join(thread, NULL);
    }
    outer();
    return counter == 1;
}
