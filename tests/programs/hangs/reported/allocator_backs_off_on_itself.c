/* An allocator's start-up allocates, and backs off on its own spin lock for ever. After gperftools/gperftools#823.
 *
 * verdict: stuck unknown
 * says: lock_slowly
 */
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

static atomic_flag heap_lock;

__attribute__((noinline)) static void lock_slowly(void) {
    for (long tries = 0; atomic_flag_test_and_set(&heap_lock); tries++) {
        nanosleep(&(struct timespec){0, 1000000 + tries * 7919 % 8000000}, NULL);
    }
}

int main(void) {
    lock_slowly();
    puts("READY");
    fflush(stdout);
    lock_slowly();
}
