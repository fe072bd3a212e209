// Prints its pid, and then the number and the queued value of each signal that it gets. Ends with 7 when stdin does.
// With an argument it starts a process group of its own first, as `timeout` does.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void tell(int number, siginfo_t *info, void *context) {
    char line[32];
    int value = info->si_code == SI_QUEUE ? info->si_value.sival_int : 0;
    if (write(1, line, snprintf(line, sizeof line, "%d %d\n", number, value)) < 0) _exit(1);
}

int main(int count, char **arguments) {
    if (count > 1) setpgid(0, 0);
    struct sigaction action = {.sa_sigaction = tell, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigfillset(&action.sa_mask);
    for (int number = 1; number <= SIGRTMAX; number++) sigaction(number, &action, NULL);
    dprintf(1, "%d\n", getpid());
    for (char byte; read(0, &byte, 1) > 0;) {}
    return 7;
}
