/* What the slow native programs share; see _case.py. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define KEEP __attribute__((noinline)) static
#define CURED (getenv("CURED") != NULL)

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

KEEP void burn(double seconds) {
    for (double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + seconds; seconds_on(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int n = 0; n < 5000; n = n + 1) continue;
}

static void step(void) {
    static int count;
    int before = __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED);
    if (before == 3) puts("READY");
    if (before > 8 && getenv("PACE")) printf("%f\n", seconds_on(CLOCK_MONOTONIC));
    fflush(stdout);
}
