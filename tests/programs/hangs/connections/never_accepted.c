/* A server with one thread is held up before it accepts the client.
 *
 * verdict: stuck
 * says: ask_server
 * says: reload_index
 */
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

static struct sockaddr_in address = {.sin_family = AF_INET};

__attribute__((noinline)) static void reload_index(void) {
    printf("READY %d\n", getpid());
    fflush(stdout);
    sleep(3600);
}

__attribute__((noinline)) static void ask_server(void) {
    char reply;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    connect(fd, &address, sizeof address);
    write(fd, "?", 1);
    read(fd, &reply, 1);
}

int main(void) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    bind(listener, &address, sizeof address);
    listen(listener, 1);
    getsockname(listener, &address, &(socklen_t){sizeof address});
    if (fork() == 0) reload_index();
    close(listener);
    ask_server();
}
