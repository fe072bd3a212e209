/* A forked child enters a parallel region. The pool's threads stayed in the parent.
 *
 * flags: -fopenmp
 * verdict: stuck deadlock
 * says: scale_rows
 * says: \bfork(ed)?\b
 */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile double rows[64];

__attribute__((noinline)) static void scale_rows(void) {
#pragma omp parallel for num_threads(3)
    for (int i = 0; i < 64; i++) rows[i] *= 2;
}

int main(void) {
    scale_rows();
    if (fork() == 0) {
        printf("READY %d\n", getpid());
        fflush(stdout);
        scale_rows();
        _exit(0);
    }
    wait(NULL);
}
