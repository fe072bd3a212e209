/* crowds KIND COUNT: many processes, threads or descriptors. Prints a line once they are all there. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long counter;

static void *sleeper(void *unused) { for (;;) pause(); }
static __attribute__((noinline)) void *worker(void *unused) { for (;;) counter++; }
static void *reader(void *fd) { char byte; read((long)fd, &byte, 1); return fd; }

static void start(void *(*entry)(void *), long argument) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_t thread;
    if (pthread_create(&thread, &small, entry, (void *)argument)) abort();
}

static void connect_pair(int listener, int ends[2]) {
    struct sockaddr_in address;
    socklen_t length = sizeof address;
    getsockname(listener, (void *)&address, &length);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(ends[0], (void *)&address, length) || (ends[1] = accept(listener, NULL, NULL)) < 0) abort();
}

/* The last pairs each have a reader, and a child that alone holds their other ends. Prints that child's pid. */
static void hold_descriptors(int count) {
    enum { READERS = 300 };
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    int listener = -1, ends[2], last[READERS][2];
    for (int pair = count / 2 - 1; pair >= 0; pair--) {
        if (listener < 0 || pair % 3000 == 0) {
            listener = socket(AF_INET, SOCK_STREAM, 0);
            struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
            if (bind(listener, (void *)&any_port, sizeof any_port) || listen(listener, 1)) abort();
        }
        if (pair % 3 == 0) connect_pair(listener, ends);
        else if (pair % 3 == 1 ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) abort();
        if (pair < READERS) memcpy(last[pair], ends, sizeof ends);
    }
    pid_t child = fork();
    if (child == 0) sleeper(NULL);
    for (int pair = 0; pair < READERS; pair++) {
        close(last[pair][1]);
        start(reader, last[pair][0]);
    }
    dprintf(1, "%d\n", child);
}

int main(int argc, char **argv) {
    int count = atoi(argv[2]);
    if (!strcmp(argv[1], "processes")) {
        /* The last is deadlocked, and prints its pid. */
        while (--count) if (fork() == 0) sleeper(NULL);
        if (fork()) worker(NULL);
        pthread_mutex_lock(&lock);
        dprintf(1, "%d\n", getpid());
        pthread_mutex_lock(&lock);
    } else if (!strcmp(argv[1], "threads")) {
        while (count--) start(sleeper, 0);
        dprintf(1, "\n");
        worker(NULL);
    } else if (!strcmp(argv[1], "descriptors")) {
        hold_descriptors(count);
    }
    sleeper(NULL);
}
