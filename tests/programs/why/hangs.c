/* hangs KIND: hangs in one way, or stays healthy in one that looks like a hang.
 *
 * Prints one line once it is so: the ids of the true culprits, if there are any.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    atomic_int step, ids[4];
    pthread_mutex_t mutex;
} *shared;

pthread_mutex_t first_lock = PTHREAD_MUTEX_INITIALIZER, second_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static pthread_spinlock_t spin_lock;
static atomic_int flag;
static volatile long counter;
static int listener;
static char megabyte[1 << 20];

static void culprit(int slot) { shared->ids[slot] = syscall(SYS_gettid); }
static void advance(void) { shared->step++; }
static void await_step(int step) { while (shared->step < step) usleep(1000); }
static void forever(void) { for (;;) pause(); }

static pthread_t start(void *(*entry)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, entry, NULL);
    return thread;
}

static void several(int count, void *(*entry)(void *)) { while (count--) start(entry); }

static void announce(void) {
    for (int i = 0; i < 4 && shared->ids[i]; i++) dprintf(1, "%d ", shared->ids[i]);
    dprintf(1, "\n");
}

#define THREAD(name, body) static void *name(void *unused) { body; return unused; }
#define LOCK(mutex) pthread_mutex_lock(&(mutex))
#define UNLOCK(mutex) pthread_mutex_unlock(&(mutex))
#define CHILD(body) if (fork() == 0) { body; _exit(0); }

THREAD(forwards, culprit(0); LOCK(first_lock); advance(); await_step(2); LOCK(second_lock))
THREAD(backwards, culprit(1); LOCK(second_lock); advance(); await_step(2); LOCK(first_lock))
THREAD(retries_first, for (struct timespec until;;) {
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += until.tv_nsec >= 800000000;
    until.tv_nsec = (until.tv_nsec + 200000000) % 1000000000;
    if (!pthread_mutex_timedlock(&first_lock, &until)) break;
})
THREAD(wants_first, LOCK(first_lock))
THREAD(holds_second_wants_first, LOCK(second_lock); advance(); LOCK(first_lock))
THREAD(wants_second, LOCK(second_lock))
THREAD(holds_and_pauses, culprit(0); LOCK(first_lock); advance(); forever())
THREAD(holds_and_naps, culprit(0); LOCK(first_lock); advance(); for (;;) usleep(100000))
THREAD(holds_and_exits, culprit(0); LOCK(first_lock))
THREAD(holds_and_computes, LOCK(first_lock); advance(); for (;;) counter += strlen(megabyte) + rand())
THREAD(holds_stream, culprit(0); flockfile(stderr); advance(); forever())
THREAD(holds_stream_and_exits, flockfile(stderr))
THREAD(flushes_all, fflush(NULL))
THREAD(opens_a_stream, fopen("/dev/null", "r"))
THREAD(wants_stream, flockfile(stderr))
THREAD(writes_and_pauses, culprit(0); pthread_rwlock_wrlock(&table_lock); advance(); forever())
THREAD(wants_to_read, pthread_rwlock_rdlock(&table_lock))
THREAD(wants_to_write, pthread_rwlock_wrlock(&table_lock))
THREAD(joined_and_wants_first, culprit(1); advance(); LOCK(first_lock))
THREAD(misses_its_signal, culprit(0); advance(); LOCK(second_lock); for (;;) pthread_cond_wait(&never, &second_lock))
THREAD(spins_on_flag, culprit(0); advance(); while (!flag) {})
THREAD(yields_for_flag, culprit(0); advance(); while (!flag) sched_yield())
THREAD(wants_spin_lock, culprit(0); advance(); pthread_spin_lock(&spin_lock))
THREAD(heartbeat, for (;;) usleep(50000))
THREAD(computes, for (;;) counter++)
THREAD(multiplies, for (double x = 1; x != 0; x = x * 1.0000001 + 1) {})
THREAD(contends, for (;;) { LOCK(first_lock); for (int i = 0; i < 20000; i++) counter++; UNLOCK(first_lock); })
THREAD(contends_asleep, for (;;) { LOCK(first_lock); usleep(2000); UNLOCK(first_lock); })
THREAD(contends_spinning, for (;;) { while (atomic_exchange(&flag, 1)) {} counter++; flag = 0; })
THREAD(waits_for_work, LOCK(second_lock); for (;;) pthread_cond_wait(&never, &second_lock))
THREAD(accepts, for (;;) close(accept(listener, NULL, NULL)))
THREAD(accepts_in_turn, for (;;) { LOCK(first_lock); close(accept(listener, NULL, NULL)); UNLOCK(first_lock); })

static void init_first_lock(int robust, int protocol) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, robust);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    pthread_mutex_init(&first_lock, &attributes);
}

static void hold_and_want(void *(*holder)(void *), void *(*waiter)(void *)) {
    start(holder);
    await_step(1);
    several(3, waiter);
}

static int lock_file(const char *name, int posix) {
    int fd = open(name, O_RDWR | O_CREAT, 0600);
    return posix ? lockf(fd, F_LOCK, 0) : flock(fd, LOCK_EX);
}

static void listen_on_loopback(struct sockaddr_in *address) {
    socklen_t length = sizeof *address;
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    listener = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, (void *)address, length);
    listen(listener, 1);
    getsockname(listener, (void *)address, &length);
}

/* Parent and child each wait for the other to speak first. */
static void both_read(int parents, int childs) {
    culprit(0);
    CHILD(close(parents); culprit(1); advance(); read(childs, megabyte, 1))
    close(childs);
    await_step(1);
    announce();
    read(parents, megabyte, 1);
}

#define KIND(name) if (!strcmp(argv[1], name))

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int ends[2];
    struct sockaddr_in address;

    KIND("lock-order") { start(forwards); start(backwards); await_step(2); several(2, wants_first); }
    KIND("lock-order-beside-work") { start(forwards); start(backwards); await_step(2); start(computes); }
    KIND("relock") { culprit(0); LOCK(first_lock); announce(); LOCK(first_lock); }
    KIND("holder-paused") { hold_and_want(holds_and_pauses, wants_first); start(heartbeat); }
    KIND("timed-retries") hold_and_want(holds_and_pauses, retries_first);
    KIND("holder-naps") hold_and_want(holds_and_naps, wants_first);
    KIND("robust") { init_first_lock(PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_NONE); hold_and_want(holds_and_pauses, wants_first); }
    KIND("inheriting") { init_first_lock(PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_INHERIT); hold_and_want(holds_and_pauses, wants_first); }
    KIND("chain") { hold_and_want(holds_and_pauses, heartbeat); start(holds_second_wants_first); await_step(2); several(2, wants_second); }
    KIND("holder-exited") { pthread_join(start(holds_and_exits), NULL); several(2, wants_first); }
    KIND("held-across-fork") { hold_and_want(holds_and_pauses, heartbeat); CHILD(LOCK(first_lock)) }
    KIND("stream") hold_and_want(holds_stream, wants_stream);
    KIND("stream-owner-exited") { pthread_join(start(holds_stream_and_exits), NULL); culprit(0); announce(); flockfile(stderr); }
    KIND("list-of-streams") {
        flockfile(fopen("/dev/null", "w"));
        start(flushes_all); announce(); read(0, megabyte, 1); start(opens_a_stream);
    }
    KIND("rwlock-readers-wait") hold_and_want(writes_and_pauses, wants_to_read);
    KIND("rwlock-writers-wait") hold_and_want(writes_and_pauses, wants_to_write);
    KIND("rwlock-upgrade") { culprit(0); pthread_rwlock_rdlock(&table_lock); announce(); pthread_rwlock_wrlock(&table_lock); }
    KIND("join-under-lock") { culprit(0); LOCK(first_lock); pthread_t t = start(joined_and_wants_first); await_step(1); announce(); pthread_join(t, NULL); }
    KIND("lost-signal") { pthread_t t = start(misses_its_signal); await_step(1); announce(); pthread_join(t, NULL); }
    KIND("spin") { start(spins_on_flag); await_step(1); }
    KIND("yield") { start(yields_for_flag); await_step(1); }
    KIND("spin-lock") { pthread_spin_init(&spin_lock, 0); pthread_spin_lock(&spin_lock); start(wants_spin_lock); await_step(1); }
    KIND("flock") { CHILD(culprit(0); lock_file("a", 0); advance(); forever()) await_step(1); announce(); lock_file("a", 0); }
    KIND("posix-lock") { CHILD(culprit(0); lock_file("a", 1); advance(); forever()) await_step(1); announce(); lock_file("a", 1); }
    KIND("want-lock") { announce(); lock_file("a", 0); }
    KIND("hold-lock") { culprit(0); lock_file("a", 0); }
    KIND("flock-order") {
        CHILD(culprit(1); lock_file("b", 0); advance(); await_step(2); lock_file("a", 0))
        culprit(0); lock_file("a", 0); advance(); await_step(2); announce(); lock_file("b", 0);
    }
    KIND("shared-mutex") {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutex_init(&shared->mutex, &attributes);
        CHILD(culprit(0); LOCK(shared->mutex); advance(); forever())
        await_step(1); announce(); LOCK(shared->mutex);
    }
    KIND("full-pipe") {
        pipe(ends); culprit(0);
        CHILD(close(ends[0]); culprit(1); advance(); write(ends[1], megabyte, sizeof megabyte))
        close(ends[1]); await_step(1); announce(); wait(NULL);
    }
    KIND("unclosed-pipe") {
        pipe(ends); culprit(0);
        CHILD(close(ends[1]); culprit(1); advance(); read(ends[0], megabyte, 1))
        await_step(1); announce(); wait(NULL);
    }
    KIND("silent-child") { pipe(ends); CHILD(culprit(0); advance(); forever()) close(ends[1]); await_step(1); announce(); read(ends[0], megabyte, 1); }
    KIND("unix-sockets") { socketpair(AF_UNIX, SOCK_STREAM, 0, ends); both_read(ends[0], ends[1]); }
    KIND("tcp-sockets") {
        listen_on_loopback(&address);
        int client = socket(AF_INET, SOCK_STREAM, 0);
        connect(client, (void *)&address, sizeof address);
        both_read(client, accept(listener, NULL, NULL));
    }
    KIND("stopped-child") { CHILD(culprit(0); advance(); raise(SIGSTOP)) await_step(1); announce(); wait(NULL); }
    KIND("vfork") { if (vfork() == 0) { culprit(0); announce(); forever(); } }

    KIND("computing") { start(computes); start(multiplies); }
    KIND("multiplying") start(multiplies);
    KIND("contended") several(8, contends);
    KIND("contended-asleep") several(4, contends_asleep);
    KIND("contended-spinning") several(3, contends_spinning);
    KIND("busy-holder") hold_and_want(holds_and_computes, wants_first);
    KIND("idle-pool") { several(4, waits_for_work); start(heartbeat); }
    KIND("idle-server") { listen_on_loopback(&address); several(4, waits_for_work); pthread_t t = start(accepts); announce(); pthread_join(t, NULL); }
    KIND("taking-turns") { listen_on_loopback(&address); several(4, accepts_in_turn); }
    KIND("idle-workers") { pipe(ends); CHILD(close(ends[1]); read(ends[0], megabyte, 1)) }
    KIND("semaphore") { sem_t nothing; sem_init(&nothing, 0, 0); culprit(0); announce(); sem_wait(&nothing); }
    announce();
    forever();
}
