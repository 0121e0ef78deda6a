#include "kernels/onednn/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/affinity.h"
#include "base/cpu.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/thread_pool.h"
#include "kernels/onednn/onednn.h"

#if defined(__x86_64__)
#include <sys/platform/x86.h>
#endif

#define DIGITS(number) #number
#define VERSION_TEXT(major, minor, patch) DIGITS(major) "." DIGITS(minor) "." DIGITS(patch)

enum { LIBRARY_BYTES = 128 << 20 };

hr_dnnl_module hr_dnnl;
static dnnl_engine_t engine;
static atomic_bool is_loaded;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static char own_folder[PATH_MAX];

static const dnnl_cpu_isa_t isas[] = {[HR_ISA_BASELINE] = dnnl_cpu_isa_sse41,
                                      [HR_ISA_AVX2] = dnnl_cpu_isa_avx2,
                                      [HR_ISA_AVX2_VNNI] = dnnl_cpu_isa_avx2_vnni,
                                      [HR_ISA_AVX512] = dnnl_cpu_isa_avx512_core,
                                      [HR_ISA_AVX512_VNNI] = dnnl_cpu_isa_avx512_core_bf16,
                                      [HR_ISA_AMX] = dnnl_cpu_isa_avx512_core_amx_fp16,
                                      [HR_ISA_NEON] = dnnl_cpu_isa_default};

/* At once, since the name may be relative to a working folder that changes. A run path would not
 * do: dlopen ignores it under a sanitizer. */
__attribute__((constructor)) static void find_own_folder(void) {
    Dl_info self;
    if (dladdr(own_folder, &self) && realpath(self.dli_fname, own_folder))
        *strrchr(own_folder, '/') = '\0';
    else
        own_folder[0] = '\0';
}

/* The second place serves programs of the build folder that hold the library's code themselves. */
static void *open_module(void) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/headrace/libheadrace_onednn.so", own_folder);
    if (access(path, F_OK) != 0)
        snprintf(path, sizeof path, "%s/../lib/headrace/libheadrace_onednn.so", own_folder);
    /* Under OMP_PROC_BIND, libgomp binds the thread that loads it. */
    hr_cpu_set before, after;
    bool knows_cpus = sched_getaffinity(0, sizeof before, before.masks) == 0;
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (knows_cpus && sched_getaffinity(0, sizeof after, after.masks) == 0 &&
        !CPU_EQUAL_S(sizeof before, before.masks, after.masks))
        sched_setaffinity(0, sizeof before, before.masks);
    return module;
}

static bool has_room_for_threads(int count) {
    size_t stack = 0;
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &stack);
    pthread_attr_destroy(&defaults);
    return hr_check_headroom((size_t)count * stack, "to start threads") == HR_OK;
}

static bool is_set_by_user(const char *name, const char *older_name) {
    return getenv(name) || getenv(older_name);
}

/* oneDNN has these settings for the whole process only. It would print its errors on stdout, and
 * its cache would keep every primitive that ours has evicted, beyond any budget in bytes. */
static void apply_settings(void) {
    if (!is_set_by_user("ONEDNN_VERBOSE", "DNNL_VERBOSE")) hr_dnnl.set_verbose(0);
    if (!is_set_by_user("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "DNNL_PRIMITIVE_CACHE_CAPACITY"))
        hr_dnnl.set_primitive_cache_capacity(0);
    if (hr_cpu_isa_is_capped() && isas[hr_cpu_isa()]) hr_dnnl.set_max_cpu_isa(isas[hr_cpu_isa()]);
}

static hr_status load(void) {
    static const hr_dnnl_host host = {hr_parallel_for, hr_thread_pool_rest, hr_thread_start,
                                      has_room_for_threads};
    if (!hr_dnnl.engine_create) {
        HR_TRY(hr_check_headroom(LIBRARY_BYTES, "to load oneDNN"));
        void *module = open_module();
        hr_dnnl_module_opener *open = module ? dlsym(module, "hr_dnnl_open_module") : NULL;
        /* Not HR_UNSUPPORTED, which would leave a broken installation slow without a word. */
        if (!open) return hr_fail(HR_IO_ERROR, "oneDNN could not be loaded: %s", dlerror());
        open(&host, &hr_dnnl);
        apply_settings();
    }
    HR_TRY(hr_dnnl_check(hr_dnnl.engine_create(&engine, dnnl_cpu, 0), "create an engine"));
    atomic_store(&is_loaded, true);
    return HR_OK;
}

hr_status hr_dnnl_load(void) {
    if (atomic_load(&is_loaded)) return HR_OK;
    hr_fork_block();
    pthread_mutex_lock(&loading);
    hr_status status = atomic_load(&is_loaded) ? HR_OK : load();
    pthread_mutex_unlock(&loading);
    hr_fork_unblock();
    return status;
}

dnnl_engine_t hr_dnnl_engine(void) {
    return engine;
}

int hr_dnnl_threads_for(double cost) {
#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
    /* Those threads sleep between primitives, and libgomp ends any that a region leaves out. */
    enum { WAKING_COST = 16 };
    cost /= WAKING_COST;
#endif
    int threads = hr_threads_for(cost < INT32_MAX ? (int64_t)cost : INT32_MAX);
    return DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP && threads > 1 ? hr_thread_count() : threads;
}

hr_status hr_dnnl_check(dnnl_status_t status, const char *what) {
    if (status == dnnl_success) return HR_OK;
    bool is_refusal = status == dnnl_unimplemented || status == dnnl_invalid_arguments;
    hr_status ours = status == dnnl_out_of_memory ? HR_NO_MEMORY
                     : is_refusal                 ? HR_UNSUPPORTED
                                                  : HR_INTERNAL;
    return hr_fail(ours, "oneDNN could not %s: %s", what, hr_dnnl.status2str(status));
}

const char *hr_onednn_version(void) {
    return VERSION_TEXT(DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR, DNNL_VERSION_PATCH);
}

/* An instruction set's bits include those of its ancestors. */
bool hr_dnnl_has_isa(dnnl_cpu_isa_t isa) {
#if defined(__x86_64__)
    enum { AMX_FP16 = x86_cpu_index_7_ecx_1_eax + 21 }; /* which older glibc has no name for */
    unsigned best = isas[hr_cpu_isa()];
    if (!x86_cpu_present(AMX_FP16)) best &= dnnl_cpu_isa_avx512_core_amx | dnnl_cpu_isa_avx2_vnni;
    if (!CPU_FEATURE_PRESENT(AVX512_BF16))
        best &= dnnl_cpu_isa_avx512_core_vnni | dnnl_cpu_isa_avx2_vnni;
    if (is_set_by_user("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA") && hr_dnnl_load() == HR_OK)
        best &= hr_dnnl.get_effective_cpu_isa();
    return (best & isa) == isa;
#else
    return false;
#endif
}

/* Earlier instruction sets only emulate these types. */
bool hr_onednn_has_native(hr_dtype dtype) {
    return (dtype == HR_BF16 && hr_dnnl_has_isa(dnnl_cpu_isa_avx512_core_bf16)) ||
           (dtype == HR_F16 && hr_dnnl_has_isa(dnnl_cpu_isa_avx512_core_amx_fp16));
}
