// A deadlock and a join on the smallest stacks, for a core file in which most bytes matter.
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t lock;

static void *wait_for_lock(void *unused) {
    write(1, "\n", 1);
    pthread_mutex_lock(&lock);
    return unused;
}

int main(void) {
    pthread_mutexattr_t checked;
    pthread_mutexattr_init(&checked);
    pthread_mutexattr_settype(&checked, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&lock, &checked);
    pthread_mutex_lock(&lock);

    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 2048);
    pthread_attr_setguardsize(&small, 0);
    pthread_t thread;
    pthread_create(&thread, &small, wait_for_lock, NULL);
    return pthread_join(thread, NULL);
}
