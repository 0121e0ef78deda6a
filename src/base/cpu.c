#include "base/cpu.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/machine.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

static hr_isa native_isa, effective_isa;
static pthread_once_t isa_once = PTHREAD_ONCE_INIT;

const char *hr_isa_name(hr_isa isa) {
    static const char *const names[] = {"baseline",    "avx2", "avx2_vnni", "avx512",
                                        "avx512_vnni", "amx",  "neon"};
    return names[isa];
}

static void find_supported(bool has[HR_ISA_NEON + 1]) {
    has[HR_ISA_BASELINE] = true;
#if defined(__x86_64__)
    /* Older compilers have no names for these features. */
    enum { AMX_TILE_AND_INT8 = 3 << 24, AVX_VNNI = 1 << 4 };
    unsigned amx = 0, vnni = 0, unused;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &amx);
    __get_cpuid_count(7, 1, &vnni, &unused, &unused, &unused);
    has[HR_ISA_AVX2] = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    has[HR_ISA_AVX2_VNNI] = has[HR_ISA_AVX2] && (vnni & AVX_VNNI);
    has[HR_ISA_AVX512] = has[HR_ISA_AVX2] && __builtin_cpu_supports("avx512f") &&
                         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                         __builtin_cpu_supports("avx512vl");
    has[HR_ISA_AVX512_VNNI] = has[HR_ISA_AVX512] && __builtin_cpu_supports("avx512vnni");
    has[HR_ISA_AMX] = has[HR_ISA_AVX512_VNNI] && (amx & AMX_TILE_AND_INT8) == AMX_TILE_AND_INT8;
#elif defined(__aarch64__)
    has[HR_ISA_NEON] = true;
#endif
}

static void detect_isa(void) {
    bool has[HR_ISA_NEON + 1] = {0}, is_allowed = true;
    const char *cap = getenv("HEADRACE_MAX_ISA");
    find_supported(has);
    for (hr_isa isa = HR_ISA_BASELINE; isa <= HR_ISA_NEON; isa++) {
        if (has[isa]) native_isa = isa;
        if (has[isa] && is_allowed) effective_isa = isa;
        if (cap && strcasecmp(cap, hr_isa_name(isa)) == 0) is_allowed = false;
    }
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
