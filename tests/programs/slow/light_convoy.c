/* Four workers queue for one mutex, and run so little that a few looks find them all at rest.
 *
 * bottleneck: lock
 * says: holder.*sleeps in.*flush_cache
 */
#include <pthread.h>
#include <unistd.h>

#include "case.h"

pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;

KEEP void flush_cache(void) {
    if (!CURED) pthread_mutex_lock(&cache_lock);
    usleep(50000);
    if (!CURED) pthread_mutex_unlock(&cache_lock);
}

static void *handle_requests(void *unused) {
    for (;; step()) {
        flush_cache();
        usleep(1000);
    }
}

int main(void) {
    pthread_t worker;
    for (int n = 0; n < 4; n++) pthread_create(&worker, NULL, handle_requests, NULL);
    pthread_join(worker, NULL);
}
