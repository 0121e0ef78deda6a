/* The tool's few MPI calls. They are a module of their own, which only a run under mpirun loads. */
#ifndef CLI_MPI_BRIDGE_H
#define CLI_MPI_BRIDGE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct rank_facts {
    int rank, count;
    int on_machine, on_same_cpus; /* how many ranks, this one included */
} rank_facts;

/* Each returns whether it could. */
typedef struct mpi_bridge {
    bool (*start)(rank_facts *out_facts);
    /* Waits for all ranks, or until `gives_up`. */
    bool (*meet)(bool (*gives_up)(void));
    /* Over all ranks, in place. The size of a value tells floats from doubles. */
    bool (*sum)(void *values, size_t count, size_t value_size);
    bool (*finish)(void);
} mpi_bridge;

extern __attribute__((visibility("default"))) const mpi_bridge headrace_mpi_bridge;

#endif
