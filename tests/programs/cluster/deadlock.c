// Two threads take two mutexes in opposite orders, and the main thread joins the first.
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold;

static void *take_both(void *first) {
    pthread_mutex_lock(&locks[(long)first]);
    pthread_barrier_wait(&both_hold);
    pthread_mutex_lock(&locks[!first]);
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    pthread_barrier_init(&both_hold, NULL, 3);
    for (long first = 0; first < 2; first++) pthread_create(&threads[first], NULL, take_both, (void *)first);
    pthread_barrier_wait(&both_hold);
    puts("ready");
    fflush(stdout);
    return pthread_join(threads[0], NULL);
}
