/* ranks sleeps|receives|healthy: an MPI job in which rank 2 leaves the others waiting at step 3, or does not. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

__attribute__((noinline)) static void load_shard(void) {
    for (;;) sleep(1);
}

int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0;; step++) {
        if (rank == 2 && step == 3) {
            puts("step 3");
            fflush(stdout);
            if (!strcmp(argv[1], "sleeps")) load_shard();
            if (!strcmp(argv[1], "receives")) MPI_Recv(&sum, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        if (rank == 2) usleep(20000);
        MPI_Allreduce(&step, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
}
