/* Four busy threads are bound to one processor, as by a launcher's wrong binding.
 *
 * bottleneck: cpu-queue
 * says: affinity.*bound to processor \d
 * needs: processors
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>

#include "case.h"

static void *integrate(void *unused) {
    for (;; step()) burn(0.005);
}

int main(void) {
    cpu_set_t one;
    pthread_t worker;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (!CURED) sched_setaffinity(0, sizeof one, &one);
    for (int n = 0; n < 4; n++) pthread_create(&worker, NULL, integrate, NULL);
    pthread_join(worker, NULL);
}
