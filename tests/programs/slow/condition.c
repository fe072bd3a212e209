/* A consumer waits on a condition variable for a producer that computes.
 *
 * bottleneck: input
 * says: producer \(inferred\).*decompress
 */
#include <pthread.h>

#include "case.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
int blocks;

static void move(int from, int to) {
    pthread_mutex_lock(&lock);
    while (blocks != from) pthread_cond_wait(&changed, &lock);
    blocks = to;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
}

static void *decompress(void *unused) {
    for (;; move(0, 1)) burn(CURED ? 0.001 : 0.04);
}

int main(void) {
    pthread_t producer;
    pthread_create(&producer, NULL, decompress, NULL);
    for (;; step()) {
        move(1, 0);
        burn(0.008);
    }
}
