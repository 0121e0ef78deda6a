#include "training/ranks.h"

#include <dlfcn.h>
#include <libgen.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "progress.h"
#include "text.h"

/* When a rank is lost, mpirun sends the others SIGTERM, and SIGKILL a second later. Rank 0 needs
 * that second to save a checkpoint; the others must not leave first, which would cut it short. */
static const double leader_patience_seconds = 0.2, follower_patience_seconds = 30;

static const mpi_bridge *bridge;
static rank_facts facts = {0, 1, 1, 1};
static bool is_broken;
static double waiting_since; /* with a request to stop; or 0 */
static atomic_bool has_stop_request;

/* Open MPI and PMI say how many there are. PMIx says only that this is one, and is set for a single
 * task too. 0 where nothing tells. */
static long count_ranks(void) {
    const char *count = getenv("OMPI_COMM_WORLD_SIZE"), *rank = getenv("PMIX_RANK");
    if (!count) count = getenv("PMI_SIZE");
    if (!count && rank) count = getenv("SLURM_STEP_NUM_TASKS");
    if (count) return strtol(count, NULL, 10);
    if (!rank) return 1;
    long number = strtol(rank, NULL, 10);
    return number > 0 ? number + 1 : 0;
}

/* The module lies beside the library, which is where its version string is. NULL if there is none.
 */
static const mpi_bridge *load_bridge(void) {
    Dl_info library;
    if (!dladdr(hr_version(), &library)) fail("cannot find the folder of the headrace library");
    char *file = format_text("%s", library.dli_fname),
         *path = format_text("%s/libheadrace_mpi.so", dirname(file));
    void *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    free(file);
    free(path);
    return module ? dlsym(module, "headrace_mpi_bridge") : NULL;
}

rank_facts join_ranks(void) {
    long count = count_ranks();
    if (count == 1) return facts;
    if (!(bridge = load_bridge()) && count > 1)
        fail("cannot train under mpirun: %s; install MPI (Debian's libopenmpi-dev) and build "
             "headrace again",
             dlerror());
    if (!bridge) return facts;
    if (!bridge->start(&facts)) fail("cannot start MPI");
    if (facts.rank) mute_reports();
    return facts;
}

void leave_ranks(void) {
    if (bridge && !bridge->finish()) fail("cannot finish MPI");
}

int share_threads(int available) {
    cpu_set_t own;
    int cpus = sched_getaffinity(0, sizeof own, &own) == 0 ? CPU_COUNT(&own) : available;
    /* Fewer threads than CPUs mean a quota, which all ranks on the machine draw on. */
    int share = available / (available < cpus ? facts.on_machine : facts.on_same_cpus);
    return share ? share : 1;
}

static bool gives_up(void) {
    if (!has_stop_request) return false;
    if (waiting_since == 0) waiting_since = seconds_now();
    return seconds_now() - waiting_since >
           (facts.rank ? follower_patience_seconds : leader_patience_seconds);
}

/* A sum would wait for a lost rank for ever, so the ranks meet first. */
static bool sum(void *values, size_t count, size_t value_size) {
    waiting_since = 0;
    if (bridge && !is_broken)
        is_broken = !bridge->meet(gives_up) || !bridge->sum(values, count, value_size);
    return !is_broken;
}

bool sum_gradients(void *unused, float *values, size_t count) {
    return sum(values, count, sizeof *values);
}

bool sum_figures(double *values, size_t count) {
    return sum(values, count, sizeof *values);
}

bool has_lost_a_rank(void) {
    return is_broken;
}

static void note_stop_request(int signal_number) {
    has_stop_request = true;
}

void catch_stop_requests(void) {
    sigaction(
        SIGINT,
        &(struct sigaction){.sa_handler = note_stop_request, .sa_flags = SA_RESETHAND | SA_RESTART},
        NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = note_stop_request, .sa_flags = SA_RESTART},
              NULL);
}

bool is_asked_to_stop(void) {
    return has_stop_request;
}
