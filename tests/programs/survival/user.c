/* user [wait]: runs under the library's `early` and sleeps under its `late`, until a line of input makes that run for a
 * moment too. With an argument both sleep. It never returns into the library, so that may change meanwhile. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

int early(void (*)(void)), late(void (*)(void));

static int waits;
static volatile long counter;

static void before(void) {
    dprintf(1, "\n");
    while (waits) pause();
    for (;;) counter++;
}

static void after(void) {
    getchar();
    for (struct timespec used = {0}; used.tv_nsec < 300000000; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used))
        for (int i = 0; i < 100000; i++) counter++;
    _exit(0);
}

static void *run_early(void *unused) { early(before); return unused; }

int main(int argc, char **argv) {
    pthread_t thread;
    waits = argc > 1;
    pthread_create(&thread, NULL, run_early, NULL);
    return late(after) + 1;
}
