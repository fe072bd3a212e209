/* A worker waits on a condition of Abseil's mutex for work.
 *
 * flags: -labsl_synchronization
 * verdict: idle
 */
#include <absl/synchronization/mutex.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

static absl::Mutex lock;
static absl::CondVar changed;
static bool has_work;

int main() {
    std::thread worker([] { lock.LockWhen(absl::Condition(&has_work)); }), other([] { lock.Lock(), changed.Wait(&lock); });
    puts("READY");
    fflush(stdout);
    pause();
}
