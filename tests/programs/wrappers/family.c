/* family STATIC: starts a descendant in each way, and each prints its way and its pid. STATIC is a static build. */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void rest(const char *way) {
    dprintf(1, "%s %d\n", way, getpid());
    for (;;) pause();
}

int main(int argc, char **argv) {
    char *none[] = {NULL}, *other[] = {"LD_PRELOAD=", "KEPT=1", NULL}, command[4096];
    pid_t pid;
    if (argc > 2) {
        if (!strcmp(argv[2], "other-preload") && !getenv("KEPT")) abort();
        if (!strcmp(argv[2], "cleared-then-fork") && fork()) return 0;
        rest(argv[2]);
    }
    if (!fork()) {
        if (!fork()) rest("grandchild");
        rest("fork");
    }
    if (!vfork()) _exit(execv(argv[1], (char *[]){argv[1], "-", "vfork-static", NULL}));
    if (!fork()) _exit(execl(argv[1], argv[1], "-", "fork-static", NULL));
    if (!fork()) _exit(clearenv() + execvp(argv[0], (char *[]){argv[0], "-", "cleared-then-fork", NULL}));
    posix_spawn(&pid, argv[0], NULL, NULL, (char *[]){argv[0], "-", "spawn-empty", NULL}, none);
    posix_spawnp(&pid, argv[0], NULL, NULL, (char *[]){argv[0], "-", "other-preload", NULL}, other);
    snprintf(command, sizeof command, "%s - system &", argv[0]);
    if (system(command)) abort();
    rest("first");
}
