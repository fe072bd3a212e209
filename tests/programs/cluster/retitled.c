// Gives itself a title as the setproctitle libraries do: over its arguments and its environment, after copying that.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char **environ;

int main(int count, char **arguments) {
    char *end = strchr(arguments[count - 1], 0);
    for (char **entry = environ; *entry; entry++) {
        end = strchr(*entry, 0);
        *entry = strdup(*entry);
    }
    memset(arguments[0], 0, end - arguments[0]);
    strcpy(arguments[0], "trainer");
    puts("ready");
    fflush(stdout);
    pause();
}
