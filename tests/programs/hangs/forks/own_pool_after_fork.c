/* A forked child hands a job to a worker thread that stayed in the parent.
 *
 * verdict: stuck
 * says: compress_block
 * says: was forked
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static sem_t jobs, done;

static void *work(void *unused) {
    for (;;) sem_wait(&jobs), sem_post(&done);
}

__attribute__((noinline)) static void compress_block(void) {
    sem_post(&jobs);
    sem_wait(&done);
}

int main(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, work, NULL);
    compress_block();
    if (fork() == 0) {
        printf("READY %d\n", getpid());
        fflush(stdout);
        compress_block();
        _exit(0);
    }
    wait(NULL);
}
