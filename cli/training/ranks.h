/* The processes that share each batch, and requests to stop them. Without mpirun there is one. */
#ifndef CLI_TRAINING_RANKS_H
#define CLI_TRAINING_RANKS_H

#include "mpi/bridge.h"
#include "report.h"

/* Starts MPI if a launcher started several processes. All but rank 0 are then muted. */
rank_facts join_ranks(void);
void leave_ranks(void);

/* This rank's part of the `available` threads. */
int share_threads(int available);

/* Both sum over all ranks in place, and return false once one is lost. */
bool sum_gradients(void *unused, float *values, size_t count);
bool sum_figures(double *values, size_t count);
bool has_lost_a_rank(void);

/* From now on Ctrl-C and SIGTERM are only noted. A second Ctrl-C ends the tool at once. */
void catch_stop_requests(void);
bool is_asked_to_stop(void);

#endif
