/* Two threads take two of Abseil's mutexes in opposite orders, while a third waits for a condition.
 *
 * flags: -labsl_synchronization
 * verdict: stuck
 * says: absl::Mutex
 * says: swap_tables
 */
#include <absl/synchronization/mutex.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

static absl::Mutex first, second, third;
static bool has_work;

__attribute__((noinline)) static void swap_tables(absl::Mutex *outer, absl::Mutex *inner) {
    absl::MutexLock held(outer);
    usleep(100000);
    absl::MutexLock also(inner);
}

int main() {
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    std::thread idle([] { third.LockWhen(absl::Condition(&has_work)); }), other(swap_tables, &second, &first);
    puts("READY");
    fflush(stdout);
    swap_tables(&first, &second);
}
