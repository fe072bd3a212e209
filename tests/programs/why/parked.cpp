// Waits for a lock as the JVM does for a monitor: on a condition variable of its own.
#include <pthread.h>
#include <stdio.h>

struct ObjectMonitor {
    __attribute__((noinline)) static void enter() {
        pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
        pthread_cond_t parked = PTHREAD_COND_INITIALIZER;
        pthread_mutex_lock(&mutex);
        for (;;) pthread_cond_wait(&parked, &mutex);
    }
};

int main() {
    dprintf(1, "ready\n");
    ObjectMonitor::enter();
}
