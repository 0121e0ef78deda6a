/* For a oneDNN built on OpenMP, whose regions cannot run on our thread pool.
 *
 * libgomp keeps workers for each thread that opens a region, binds that thread under OMP_PROC_BIND,
 * and hangs it in the child of a fork. So a primitive with several threads runs on a master thread
 * of ours, and the host's threads and workers are never touched. Between primitives the master and
 * its workers sleep inside a region, since outside one they would spin for some 10 ms. */
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/float_state.h"
#include "kernels/onednn/module/module.h"

/* libgomp's interface, which oneDNN calls too. With a pragma, Clang would bring another runtime. */
void run_region(void (*function)(void *), void *argument, unsigned threads,
                unsigned flags) __asm__("GOMP_parallel");
int omp_get_max_threads(void);
int omp_get_thread_limit(void);
void omp_set_num_threads(int threads);
void omp_set_dynamic(int is_dynamic);

typedef struct execution {
    const_dnnl_primitive_t primitive; /* NULL ends the master */
    int threads;
    dnnl_stream_t stream;
    int count;
    const dnnl_exec_arg_t *arguments;
    uint64_t float_state;
    dnnl_status_t status;
} execution;

typedef struct master {
    pthread_t thread;
    pid_t process;
    int threads; /* that libgomp has started */
    pthread_mutex_t lock;
    pthread_cond_t is_posted;
    sem_t is_done;
    execution *posted;
} master;

static const hr_dnnl_host *host;
static pthread_key_t own_master;
static bool has_key;

static int plan_for_threads(int threads) {
    int before = omp_get_max_threads();
    omp_set_num_threads(threads < omp_get_thread_limit() ? threads : omp_get_thread_limit());
    return before;
}

static dnnl_status_t execute_here(const execution *e) {
    int before = plan_for_threads(e->threads);
    dnnl_status_t status = dnnl_primitive_execute(e->primitive, e->stream, e->count, e->arguments);
    omp_set_num_threads(before);
    return status;
}

static void post(master *m, execution *e) {
    pthread_mutex_lock(&m->lock);
    m->posted = e;
    pthread_mutex_unlock(&m->lock);
    if (e) pthread_cond_broadcast(&m->is_posted);
}

/* Workers that libgomp starts later inherit the floating-point state from the master. */
static void await_execution(void *argument) {
    master *m = argument;
    pthread_mutex_lock(&m->lock);
    while (!m->posted) pthread_cond_wait(&m->is_posted, &m->lock);
    hr_set_float_state(m->posted->float_state);
    pthread_mutex_unlock(&m->lock);
}

static void *serve(void *argument) {
    master *m = argument;
    omp_set_dynamic(false); /* some primitives wait for as many threads as they planned */
    for (int threads = 1;;) {
        run_region(await_execution, m, (unsigned)threads, 0);
        execution *e = m->posted;
        if (!e->primitive) return NULL;
        post(m, NULL);
        threads = e->threads;
        e->status = execute_here(e);
        sem_post(&m->is_done);
    }
}

static void end_master(void *argument) {
    master *m = argument;
    if (m->process == getpid()) {
        execution end = {0};
        post(m, &end);
        pthread_join(m->thread, NULL);
    }
    free(m);
}

static master *find_master(void) {
    master *m = has_key ? pthread_getspecific(own_master) : NULL;
    if (!has_key || (m && m->process == getpid())) return m;
    free(m); /* the parent's, after a fork */
    m = malloc(sizeof *m);
    if (m) {
        *m = (master){.process = getpid(),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .is_posted = PTHREAD_COND_INITIALIZER};
        sem_init(&m->is_done, 0, 0);
        if (!host->start_thread(&m->thread, serve, m)) {
            free(m);
            m = NULL;
        }
    }
    pthread_setspecific(own_master, m);
    return m;
}

static dnnl_status_t execute(const_dnnl_primitive_t primitive, int threads, dnnl_stream_t stream,
                             int count, const dnnl_exec_arg_t *arguments) {
    execution e = {primitive, threads, stream, count, arguments, hr_float_state()};
    if (threads == 1) return execute_here(&e);
    master *m = find_master();
    /* libgomp ends the process if it cannot start a thread. */
    if (!m || (threads > m->threads && !host->has_room_for_threads(threads)))
        return dnnl_out_of_memory;
    m->threads = threads;
    host->rest_thread_pool(true);
    post(m, &e);
    while (sem_wait(&m->is_done) != 0) {
    }
    return e.status;
}

static dnnl_status_t create_stream(dnnl_stream_t *out_stream, dnnl_engine_t engine) {
    return dnnl_stream_create(out_stream, engine, dnnl_stream_default_flags);
}

hr_dnnl_runtime hr_dnnl_start_runtime(const hr_dnnl_host *services) {
    host = services;
    has_key = pthread_key_create(&own_master, end_master) == 0;
    return (hr_dnnl_runtime){plan_for_threads, create_stream, execute};
}
