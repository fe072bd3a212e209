/* The constructor of a function's static calls that function again. After hugoam/kiui#9.
 *
 * verdict: stuck deadlock
 * says: registry
 */
#include <unistd.h>

#include <cstdio>
#include <thread>

struct Type {
    Type();
};

__attribute__((noinline)) Type &registry() {
    static Type type;
    return type;
}

Type::Type() { registry(); }

int main() {
    std::thread(pause).detach();
    puts("READY");
    fflush(stdout);
    registry();
}
