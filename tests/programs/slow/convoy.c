/* Four workers queue for one mutex, which each holds over a slow call. The cure makes that call outside it.
 *
 * bottleneck: lock
 * says: audit_lock
 * says: holder.*sleeps in.*write_audit
 */
#include <pthread.h>
#include <unistd.h>

#include "case.h"

pthread_mutex_t audit_lock = PTHREAD_MUTEX_INITIALIZER;

KEEP void write_audit(void) {
    if (!CURED) pthread_mutex_lock(&audit_lock);
    usleep(10000);
    if (!CURED) pthread_mutex_unlock(&audit_lock);
}

static void *handle_requests(void *unused) {
    for (;; step()) {
        burn(0.0005);
        write_audit();
    }
}

int main(void) {
    pthread_t worker;
    for (int n = 0; n < 4; n++) pthread_create(&worker, NULL, handle_requests, NULL);
    pthread_join(worker, NULL);
}
