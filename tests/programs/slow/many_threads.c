/* Eight busy threads for each processor of the machine.
 *
 * bottleneck: cpu-queue
 * says: too many threads|affinity
 */
#include <pthread.h>
#include <unistd.h>

#include "case.h"

static void *integrate(void *unused) {
    for (;; step()) burn(0.005);
}

int main(void) {
    pthread_t worker;
    for (int n = 0; n < 8 * sysconf(_SC_NPROCESSORS_ONLN); n++) pthread_create(&worker, NULL, integrate, NULL);
    pthread_join(worker, NULL);
}
