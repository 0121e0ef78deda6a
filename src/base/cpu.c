#include "base/cpu.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/integer.h"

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

/* Reads up to two numbers from a file. Those that are missing, or "max", come back as 0. */
static void read_numbers(const char *folder, const char *name, int64_t *first, int64_t *second) {
    char path[2 * PATH_MAX], line[64] = "", *rest;
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file)) line[0] = '\0';
        fclose(file);
    }
    *first = strtoll(line, &rest, 10);
    if (second) *second = strtoll(rest, NULL, 10);
}

/* Lowers `count` to the tightest quota of a cgroup and its ancestors. Consumes `folder`. */
static int64_t apply_quotas(char *folder, bool is_v2, int64_t count) {
    for (;;) {
        int64_t quota, period;
        if (is_v2) {
            read_numbers(folder, "cpu.max", &quota, &period);
        } else {
            read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
            read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
        }
        if (quota > 0 && period > 0) count = hr_min(count, hr_ceil_div(quota, period));
        char *slash = strrchr(folder, '/');
        if (!slash) return count;
        *slash = '\0';
    }
}

int hr_cpu_count(void) {
    cpu_set_t mask;
    int64_t count = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                                  : sysconf(_SC_NPROCESSORS_ONLN);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX], folder[PATH_MAX + 8];
    while (groups && fgets(line, sizeof line, groups)) { /* "id:controllers:/path" */
        line[strcspn(line, "\n")] = '\0';
        const char *path = strstr(line, ":/");
        bool is_v2 = strncmp(line, "0::", 3) == 0;
        if (!path || !(is_v2 || strstr(line, ":cpu,") || strstr(line, "cpu:"))) continue;
        snprintf(folder, sizeof folder, "%s%s", is_v2 ? "" : "/cpu", path + 1);
        count = apply_quotas(folder, is_v2, count);
    }
    if (groups) fclose(groups);
    return (int)hr_max(count, 1);
}

double hr_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
