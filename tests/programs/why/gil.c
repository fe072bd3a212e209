/* An extension that takes its own mutex and the GIL in both orders. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

int PyGILState_Ensure(void);

pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int step;

void lock_then_take_gil(void) {
    pthread_mutex_lock(&cache_lock);
    step = 1;
    while (step != 2) usleep(1000);
    PyGILState_Ensure();
    step = 3;
}

void await_locked(void) {
    while (step != 1) usleep(1000);
}

void lock_with_gil(void) {
    step = 2;
    pthread_mutex_lock(&cache_lock);
    step = 3;
}
