#include "base/cpu.h"

#include <cpuinfo.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/affinity.h"
#include "base/integer.h"
#include "base/machine.h"

#if defined(__x86_64__)
#include <sys/platform/x86.h>
#endif

static hr_isa native_isa, effective_isa;
static bool is_cap_wrong;
static hr_caches caches = {32 << 10, 512 << 10, 8 << 20};
static pthread_once_t isa_once = PTHREAD_ONCE_INIT, caches_once = PTHREAD_ONCE_INIT;

const char *hr_isa_name(hr_isa isa) {
    static const char *const names[] = {"baseline",    "avx2", "avx2_vnni", "avx512",
                                        "avx512_vnni", "amx",  "neon"};
    return names[isa];
}

/* Not from cpuinfo, which finds no feature without /proc, and in Debian 12 knows neither AVX-VNNI
 * nor AMX. Older compilers have no names for those two, so glibc is asked. */
static void find_supported(bool has[HR_ISA_NEON + 1]) {
    has[HR_ISA_BASELINE] = true;
#if defined(__x86_64__)
    has[HR_ISA_AVX2] = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    has[HR_ISA_AVX2_VNNI] = has[HR_ISA_AVX2] && CPU_FEATURE_ACTIVE(AVX_VNNI);
    has[HR_ISA_AVX512] = has[HR_ISA_AVX2] && __builtin_cpu_supports("avx512f") &&
                         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                         __builtin_cpu_supports("avx512vl");
    has[HR_ISA_AVX512_VNNI] = has[HR_ISA_AVX512] && __builtin_cpu_supports("avx512vnni");
    has[HR_ISA_AMX] = has[HR_ISA_AVX512_VNNI] && CPU_FEATURE_ACTIVE(AMX_INT8);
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
    is_cap_wrong = cap && *cap && (is_allowed || (!has[HR_ISA_NEON] && !strcasecmp(cap, "neon")));
}

hr_isa hr_cpu_isa(void) {
    pthread_once(&isa_once, detect_isa);
    return effective_isa;
}

bool hr_cpu_isa_is_capped(void) {
    return hr_cpu_isa() != native_isa;
}

hr_status hr_cpu_check_cap(void) {
    pthread_once(&isa_once, detect_isa);
    bool is_arm = native_isa == HR_ISA_NEON;
    if (!is_cap_wrong) return HR_OK;
    return hr_fail(HR_INVALID, "HEADRACE_MAX_ISA names no instruction set: expected baseline%s",
                   is_arm ? " or neon" : ", avx2, avx2_vnni, avx512, avx512_vnni or amx");
}

/* cpuinfo prints an error if a file that it needs is missing, as in a chroot or a sandbox. */
static bool can_ask_cpuinfo(void) {
#if !defined(__x86_64__)
    if (access("/sys/devices/system/cpu/possible", R_OK) != 0 ||
        access("/sys/devices/system/cpu/present", R_OK) != 0)
        return false;
#endif
    return access("/proc/cpuinfo", R_OK) == 0 && cpuinfo_initialize();
}

/* A hypervisor may report a cache of no size. */
static int64_t size_or(const struct cpuinfo_cache *cache, int64_t cores, int64_t otherwise) {
    return cache && cache->size / cores >= 16 << 10 ? cache->size / cores : otherwise;
}

static void detect_caches(void) {
    if (!can_ask_cpuinfo() || !cpuinfo_get_processors_count()) return;
    /* cpuinfo lists the biggest kind of core first. */
    const struct cpuinfo_processor *cpu = cpuinfo_get_processor(0);
    int64_t threads = cpu->core ? hr_max(cpu->core->processor_count, 1) : 1;
    int64_t cores_per_l2 = cpu->cache.l2 ? hr_max(cpu->cache.l2->processor_count / threads, 1) : 1;
    caches.l1 = size_or(cpu->cache.l1d, 1, caches.l1);
    caches.l2 = size_or(cpu->cache.l2, cores_per_l2, caches.l2);
    caches.l3 = size_or(cpu->cache.l3, 1, caches.l3);
}

hr_caches hr_cpu_caches(void) {
    pthread_once(&caches_once, detect_caches);
    return caches;
}

int hr_cpu_count(void) {
    hr_cpu_set cpus;
    int64_t count = hr_usable_cpus(&cpus) ? CPU_COUNT_S(sizeof cpus, cpus.masks)
                                          : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)hr_max(hr_min(count, hr_cgroup_cpus("")), 1);
}

double hr_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
