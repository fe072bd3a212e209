/* Uses no GPU, but calls both functions of the C library that the probe stands in front of. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

static void *look_up(void *name) { return dlsym(RTLD_DEFAULT, name); }

int main(void) {
    pthread_t thread;
    void *found;
    pthread_create(&thread, NULL, look_up, "puts");
    pthread_join(thread, &found);
    ((int (*)(const char *))found)("found by a thread");
    return look_up("cuInit") != NULL;
}
