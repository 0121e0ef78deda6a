#include "bridge.h"

#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

/* MPI counts in int. */
enum { LARGEST_MESSAGE = 1 << 26 };
enum { EAGER_POLLS = 2000, NAP_NANOSECONDS = 50000 };

/* mpirun may bind each rank to cores of its own, to a shared socket, or not at all. */
static bool count_neighbours(MPI_Comm machine, rank_facts *facts) {
    MPI_Comm_size(machine, &facts->on_machine);
    cpu_set_t own, *all = calloc((size_t)facts->on_machine, sizeof own);
    if (sched_getaffinity(0, sizeof own, &own) != 0) CPU_ZERO(&own);
    bool is_done = all && MPI_Allgather(&own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE,
                                        machine) == MPI_SUCCESS;
    facts->on_same_cpus = 0;
    for (int i = 0; is_done && i < facts->on_machine; i++) {
        CPU_AND(&all[i], &all[i], &own);
        facts->on_same_cpus += CPU_COUNT(&all[i]) > 0 || CPU_COUNT(&own) == 0;
    }
    free(all);
    return is_done;
}

static bool start(rank_facts *out_facts) {
    int support;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &support) != MPI_SUCCESS) return false;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &out_facts->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &out_facts->count);
    MPI_Comm machine;
    return MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine) ==
               MPI_SUCCESS &&
           count_neighbours(machine, out_facts) && MPI_Comm_free(&machine) == MPI_SUCCESS;
}

static bool meet(bool (*gives_up)(void)) {
    MPI_Request request;
    if (MPI_Ibarrier(MPI_COMM_WORLD, &request) != MPI_SUCCESS) return false;
    for (size_t polls = 0; !gives_up(); polls++) {
        int is_complete;
        if (MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE) != MPI_SUCCESS) return false;
        if (is_complete) return true;
        if (polls > EAGER_POLLS) nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    }
    return false;
}

static bool sum(void *values, size_t count, size_t value_size) {
    MPI_Datatype type = value_size == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE;
    for (size_t first = 0; first < count; first += LARGEST_MESSAGE) {
        int size = count - first < LARGEST_MESSAGE ? (int)(count - first) : LARGEST_MESSAGE;
        if (MPI_Allreduce(MPI_IN_PLACE, (char *)values + first * value_size, size, type, MPI_SUM,
                          MPI_COMM_WORLD) != MPI_SUCCESS)
            return false;
    }
    return true;
}

static bool finish(void) {
    return MPI_Finalize() == MPI_SUCCESS;
}

const mpi_bridge headrace_mpi_bridge = {start, meet, sum, finish};
