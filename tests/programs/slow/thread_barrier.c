/* Of four threads that meet at a barrier, one spends 40 ms more in every step, and so never waits there.
 *
 * bottleneck: straggler
 * says: 3 of 4 workers
 * says: rebalance
 */
#include <pthread.h>
#include <unistd.h>

#include "case.h"

pthread_barrier_t barrier;

KEEP void rebalance(void) { usleep(CURED ? 0 : 40000); }

KEEP void *solve(void *number) {
    for (;; pthread_barrier_wait(&barrier)) {
        burn(0.001);
        usleep(4000);
        if ((long)number == 2) rebalance(), step();
    }
}

int main(void) {
    pthread_t worker;
    pthread_barrier_init(&barrier, NULL, 4);
    for (long n = 1; n < 4; n++) pthread_create(&worker, NULL, solve, (void *)n);
    solve(NULL);
}
