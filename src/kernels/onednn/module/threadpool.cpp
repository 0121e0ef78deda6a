/* oneDNN's threadpool runtime on our thread pool. It is C++ because that interface is a class. */
#include <dnnl_threadpool.h>
#include <dnnl_threadpool_iface.hpp>

#include "kernels/onednn/module/module.h"

namespace {

const hr_dnnl_host *host;

/* Of the primitive that this thread executes, or works for. */
thread_local int thread_count = 1;
thread_local bool is_in_loop;

struct loop {
    const std::function<void(int, int)> &task;
    int tasks, threads;
};

void run_tasks(void *argument, int64_t begin, int64_t end, int) {
    const loop &l = *static_cast<const loop *>(argument);
    const bool was_in_loop = is_in_loop;
    thread_count = l.threads;
    is_in_loop = true;
    for (int64_t i = begin; i < end; i++) l.task(static_cast<int>(i), l.tasks);
    is_in_loop = was_in_loop;
}

/* Without `override`, as older versions of the interface have no `wait`. */
struct thread_pool final : dnnl::threadpool_interop::threadpool_iface {
    int get_num_threads() const {
        return thread_count;
    }
    bool get_in_parallel() const {
        return is_in_loop;
    }
    uint64_t get_flags() const {
        return 0;
    }
    void wait() {}
    /* The primitive's thread count has already been chosen by its cost. */
    void parallel_for(int tasks, const std::function<void(int, int)> &task) {
        loop l = {task, tasks, thread_count};
        host->parallel_for(tasks, thread_count > 1 ? INT32_MAX : 0, run_tasks, &l);
    }
};

/* Never destroyed, as other threads may still run while the process exits. */
dnnl::threadpool_interop::threadpool_iface *const pool = new thread_pool;

int plan_for_threads(int threads) {
    int before = 1;
    dnnl_threadpool_interop_get_max_concurrency(&before);
    dnnl_threadpool_interop_set_max_concurrency(threads);
    return before;
}

dnnl_status_t create_stream(dnnl_stream_t *out_stream, dnnl_engine_t engine) {
    return dnnl_threadpool_interop_stream_create(out_stream, engine, pool);
}

dnnl_status_t execute(const_dnnl_primitive_t primitive, int threads, dnnl_stream_t stream,
                      int count, const dnnl_exec_arg_t *arguments) {
    thread_count = threads;
    return dnnl_primitive_execute(primitive, stream, count, arguments);
}

} // namespace

hr_dnnl_runtime hr_dnnl_start_runtime(const hr_dnnl_host *services) {
    host = services;
    return {plan_for_threads, create_stream, execute};
}
