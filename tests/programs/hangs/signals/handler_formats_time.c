/* A timer's handler calls localtime_r, sooner or later in the middle of another call of it.
 *
 * verdict: deadlock
 * says: SIGALRM
 * says: log_tick.*interrupted.*stamp_rows
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static void log_tick(int number) {
    struct tm parts;
    localtime_r(&(time_t){number}, &parts);
}

__attribute__((noinline)) static void stamp_rows(void) {
    struct tm parts;
    for (time_t now = 0;; now++) localtime_r(&now, &parts);
}

int main(void) {
    struct sigaction action = {.sa_handler = log_tick};
    sigfillset(&action.sa_mask);
    sigaction(SIGALRM, &action, NULL);
    puts("READY");
    fflush(stdout);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    stamp_rows();
}
