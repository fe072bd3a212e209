// At its third step rank 1, or the one that is given, blocks on a pipe, and the others wait for it in MPI_Allreduce.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) static int load_shard(void) {
    int ends[2];
    char byte;
    puts("HUNG");
    fflush(stdout);
    return pipe(ends) || read(ends[0], &byte, 1) != 1;
}

int main(int argc, char **argv) {
    int rank, sum, guilty = argc > 1 ? atoi(argv[1]) : 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 5; step++) {
        if (rank == guilty && step == 2 && load_shard()) return 1;
        MPI_Allreduce(&step, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
