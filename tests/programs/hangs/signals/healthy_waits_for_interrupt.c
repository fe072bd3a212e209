/* It waits on a semaphore that its handler posts.
 *
 * verdict: idle unknown
 */
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>

static sem_t stop;

static void request_stop(int number) { sem_post(&stop); }

int main(void) {
    signal(SIGINT, request_stop);
    puts("READY");
    fflush(stdout);
    sem_wait(&stop);
}
