/* lease FILE [CUT]: makes every open of FILE block, as hung storage does. With CUT, the first open instead goes on once
 * that other file has been emptied. Prints a line once it holds the lease. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    sigset_t opened;
    sigemptyset(&opened);
    sigaddset(&opened, SIGIO);
    sigprocmask(SIG_BLOCK, &opened, NULL);
    if (fcntl(open(argv[1], O_RDWR), F_SETLEASE, F_WRLCK)) return perror(argv[1]), 1;
    dprintf(1, "\n");
    while (argc < 3) pause();
    sigwaitinfo(&opened, NULL);
    return truncate(argv[2], 0);
}
