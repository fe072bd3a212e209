/* A child keeps a lock. The parent opens the file, tries, closes it and sleeps.
 *
 * verdict: stuck
 * says: open_store
 * says: store\.db
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

__attribute__((noinline)) static int open_store(const char *folder) {
    char path[64];
    snprintf(path, sizeof path, "%s/store.db", folder);
    for (volatile int tries = 0;; tries++) {
        int fd = open(path, O_RDWR | O_CREAT, 0600);
        if (flock(fd, LOCK_EX | LOCK_NB) == 0) return fd;
        close(fd);
        usleep(10000);
    }
}

int main(void) {
    if (fork() == 0) {
        open_store(".");
        printf("READY %d\n", getpid());
        fflush(stdout);
        pause();
    }
    usleep(300000);
    open_store(".");
}
