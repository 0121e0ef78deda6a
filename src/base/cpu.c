#include "base/cpu.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/machine.h"

static hr_isa native_isa, effective_isa;
static pthread_once_t isa_once = PTHREAD_ONCE_INIT;

const char *hr_isa_name(hr_isa isa) {
    static const char *const names[] = {"baseline", "avx2", "avx512", "neon"};
    return names[isa];
}

static void detect_isa(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) native_isa = HR_ISA_AVX2;
    if (native_isa == HR_ISA_AVX2 && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        native_isa = HR_ISA_AVX512;
#elif defined(__aarch64__)
    native_isa = HR_ISA_NEON;
#endif
    effective_isa = native_isa;
    const char *cap = getenv("HEADRACE_MAX_ISA");
    if (!cap) return;
    if (strcasecmp(cap, "baseline") == 0) effective_isa = HR_ISA_BASELINE;
    if (strcasecmp(cap, "avx2") == 0 && native_isa == HR_ISA_AVX512) effective_isa = HR_ISA_AVX2;
}

hr_isa hr_cpu_isa(void) {
    pthread_once(&isa_once, detect_isa);
    return effective_isa;
}

bool hr_cpu_isa_is_capped(void) {
    return hr_cpu_isa() != native_isa;
}

int hr_cpu_count(void) {
    cpu_set_t mask[8]; /* the call fails unless there is room for every CPU of the machine */
    int64_t count = sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask)
                                                                 : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)hr_max(hr_min(count, hr_cgroup_cpus("")), 1);
}

double hr_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
