/* Two ways into a callback, each through a private function. PREFIX begins those functions' names. */
#define JOINED(a, b) a##b
#define NAMED(prefix, name) JOINED(prefix, name)

static __attribute__((noinline)) int NAMED(PREFIX, _early)(void (*callback)(void)) { callback(); return 1; }
static __attribute__((noinline)) int NAMED(PREFIX, _late)(void (*callback)(void)) { callback(); return 2; }

int early(void (*callback)(void)) { return NAMED(PREFIX, _early)(callback) + 1; }
int late(void (*callback)(void)) { return NAMED(PREFIX, _late)(callback) + 1; }
