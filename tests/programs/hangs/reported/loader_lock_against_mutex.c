/* One thread wants a mutex inside the loader's lock, and another the loader's lock inside that mutex.
 * After apache/trafficserver#10129.
 *
 * verdict: deadlock
 * says: registry_lock
 * says: visit_plugin
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;

static int visit_plugin(struct dl_phdr_info *info, size_t size, void *unused) {
    usleep(200000);
    return pthread_mutex_lock(&registry_lock) + 1;
}

static void *load_matcher(void *unused) {
    pthread_mutex_lock(&registry_lock);
    usleep(100000);
    return dlopen("libm.so.6", RTLD_NOW);
}

int main(void) {
    pthread_t other;
    pthread_create(&other, NULL, load_matcher, NULL);
    puts("READY");
    fflush(stdout);
    dl_iterate_phdr(visit_plugin, NULL);
}
