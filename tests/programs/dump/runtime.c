/* With -DLIBRARY, a stand-in for a GPU runtime that starts two threads. Without, a program that uses it. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void start(void *(*entry)(void *), const char *name) {
    pthread_t thread;
    pthread_create(&thread, NULL, entry, NULL);
    pthread_setname_np(thread, name);
}

#ifdef LIBRARY
void *synchronize(void *unused) { for (;;) pause(); return unused; }
static void *watch(void *unused) { for (;;) usleep(1000000); return unused; }
static void *poll_device(void *unused) { for (volatile long polls = 0;; polls++) {} return unused; }

void initialise(void) {
    start(watch, "runtime-sleeps");
    start(poll_device, "runtime-spins");
}
#else
void initialise(void), *synchronize(void *);
static void *call_into_it(void *unused) { return (char *)synchronize(unused) + 1; }

int main(void) {
    initialise();
    start(call_into_it, "application");
    puts("ready");
    fflush(stdout);
    pause();
}
#endif
