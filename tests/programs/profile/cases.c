// Things that a sampler has to follow. The first argument names one.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))
#define HOLD(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

// Runs for this much CPU time, however loaded the machine is.
KEEP void burn(long ms) {
    struct timespec now;
    long end = 0;
    for (;;) {
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
        long us = now.tv_sec * 1000000 + now.tv_nsec / 1000;
        if (!end)
            end = us + 1000 * ms;
        if (us >= end)
            return;
        for (int i = 0; i < 500000; i++)
            HOLD(0);
    }
}

#define WORK(name) KEEP static void *name(void *unused) { burn(150); HOLD(0); return NULL; }
WORK(in_thread) WORK(in_child) WORK(after_exec) WORK(first_bearer) WORK(second_bearer) WORK(after_main)

KEEP static void *brief(void *unused) { burn(2); return NULL; }

KEEP static void descend(int depth) {
    char pad[4000];
    memset(pad, 0, sizeof pad);
    HOLD(pad);
    depth ? descend(depth - 1) : burn(150);
    HOLD(pad);
}

// Two megabytes deep, across a hole of pages that were never touched.
KEEP static void *deep(void *unused) {
    char untouched[200000];
    HOLD(untouched);
    descend(500);
    HOLD(untouched);
    return NULL;
}

static void in_a_thread(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}

static void *exec_self(void *unused) {
    execl("/proc/self/exe", "cases", "after-exec", NULL);
    abort();
}

static int pipe_ends[2];
KEEP static void *reader(void *unused) { char byte; HOLD(read(pipe_ends[0], &byte, 1)); return NULL; }
KEEP static void *napper(void *unused) { for (;;) usleep(300); }
KEEP static void *pool_worker(void *name) { prctl(PR_SET_NAME, name); for (;;) burn(10); }
KEEP static void *late_work(void *unused) { usleep(100000); after_main(NULL); exit(0); }

int main(int argc, char **argv) {
    const char *name = argv[1];
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (!strcmp(name, "family")) {
        in_a_thread(in_thread);
        if (!fork()) {
            in_child(NULL);
            in_a_thread(exec_self);
        }
        wait(NULL);
    } else if (!strcmp(name, "after-exec")) {
        after_exec(NULL);
    } else if (!strcmp(name, "plugins")) {
        // The second is loaded where the first was.
        for (int i = 2; i < argc; i++) {
            void *plugin = dlopen(argv[i], RTLD_NOW);
            void (*run)(void (*)(long)) = dlsym(plugin, "run");
            printf("%p\n", run);
            run(burn);
            dlclose(plugin);
        }
    } else if (!strcmp(name, "reuse")) {
        pid_t pid = fork();
        if (!pid)
            prctl(PR_SET_NAME, "first"), first_bearer(NULL), _exit(0);
        wait(NULL);
        struct clone_args again = {.exit_signal = SIGCHLD, .set_tid = (size_t)&pid, .set_tid_size = 1};
        long second = syscall(SYS_clone3, &again, sizeof again);
        if (!second)
            second_bearer(NULL), _exit(0);
        wait(NULL);
        return second != pid;
    } else if (!strcmp(name, "deep")) {
        deep(NULL);
        in_a_thread(deep);
    } else if (!strcmp(name, "short-lives")) {
        for (int i = 0; i < 200; i++) {
            in_a_thread(brief);
            burn(2);
        }
    } else if (!strcmp(name, "leaderless")) {
        pthread_create(&thread, NULL, late_work, NULL);
        pthread_exit(NULL);
    } else if (!strcmp(name, "server")) {
        HOLD(pipe(pipe_ends));
        pthread_create(&thread, NULL, reader, NULL);
        pthread_create(&thread, NULL, napper, NULL);
        pthread_create(&thread, NULL, pool_worker, "<b>;\e[2J</b>");
        puts("ready");
        fflush(stdout);
        pause();
    } else if (!strcmp(name, "deny-perf")) {
        // As a container's default profile does.
        struct sock_filter filter[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter});
        return execv(argv[2], argv + 2);
    }
    return 0;
}
