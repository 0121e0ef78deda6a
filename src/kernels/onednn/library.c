#include "kernels/onednn/library.h"

#include <dnnl_debug.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/cpu.h"
#include "base/parallel.h"
#include "kernels/onednn/onednn.h"

static dnnl_engine_t engine;
static char version[48];
static pthread_once_t started = PTHREAD_ONCE_INIT, version_read = PTHREAD_ONCE_INIT;

static bool is_set_by_user(const char *name, const char *older_name) {
    return getenv(name) || getenv(older_name);
}

/* oneDNN has these settings for the whole process only. It would print its errors on stdout, and
 * its cache would keep every primitive that ours has evicted, beyond any budget in bytes. */
static void start(void) {
    static const dnnl_cpu_isa_t caps[] = {[HR_ISA_BASELINE] = dnnl_cpu_isa_sse41,
                                          [HR_ISA_AVX2] = dnnl_cpu_isa_avx2,
                                          [HR_ISA_AVX2_VNNI] = dnnl_cpu_isa_avx2_vnni,
                                          [HR_ISA_AVX512] = dnnl_cpu_isa_avx512_core,
                                          [HR_ISA_AVX512_VNNI] = dnnl_cpu_isa_avx512_core_bf16};
    hr_fork_block();
    if (!is_set_by_user("ONEDNN_VERBOSE", "DNNL_VERBOSE")) dnnl_set_verbose(0);
    if (!is_set_by_user("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "DNNL_PRIMITIVE_CACHE_CAPACITY"))
        dnnl_set_primitive_cache_capacity(0);
    if (hr_cpu_isa_is_capped()) dnnl_set_max_cpu_isa(caps[hr_cpu_isa()]);
    if (dnnl_engine_create(&engine, dnnl_cpu, 0) != dnnl_success) engine = NULL;
    hr_fork_unblock();
}

dnnl_engine_t hr_dnnl_engine(void) {
    pthread_once(&started, start);
    return engine;
}

hr_status hr_dnnl_check(dnnl_status_t status, const char *what) {
    if (status == dnnl_success) return HR_OK;
    bool is_refusal = status == dnnl_unimplemented || status == dnnl_invalid_arguments;
    hr_status ours = status == dnnl_out_of_memory ? HR_NO_MEMORY
                     : is_refusal                 ? HR_UNSUPPORTED
                                                  : HR_INTERNAL;
    return hr_fail(ours, "oneDNN could not %s: %s", what, dnnl_status2str(status));
}

static void read_version(void) {
    const dnnl_version_t *loaded = dnnl_version();
    snprintf(version, sizeof version, "%d.%d.%d", loaded->major, loaded->minor, loaded->patch);
}

const char *hr_onednn_version(void) {
    pthread_once(&version_read, read_version);
    return version;
}

/* Earlier instruction sets only emulate these types. An ISA's bits include those of its
 * ancestors. */
bool hr_onednn_has_native(hr_dtype dtype) {
#if defined(__x86_64__)
    if ((dtype != HR_BF16 && dtype != HR_F16) || !hr_dnnl_engine()) return false;
    unsigned needed =
        dtype == HR_BF16 ? dnnl_cpu_isa_avx512_core_bf16 : dnnl_cpu_isa_avx512_core_amx_fp16;
    return (dnnl_get_effective_cpu_isa() & needed) == needed;
#else
    return false;
#endif
}
