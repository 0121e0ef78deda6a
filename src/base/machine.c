#include "base/machine.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "base/integer.h"

/* Reads up to two numbers from a file. Those that are missing, or "max", come back as 0. */
static int64_t read_numbers(const char *folder, const char *name, int64_t *second) {
    char path[3 * PATH_MAX], line[64] = "", *rest;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file)) line[0] = '\0';
        fclose(file);
    }
    int64_t first = strtoll(line, &rest, 10);
    if (second) *second = strtoll(rest, NULL, 10);
    return first;
}

/* The limit that one cgroup sets; not above 0 where it sets none. */
typedef int64_t limit_reader(const char *folder, bool is_v2);

static int64_t read_cpus(const char *folder, bool is_v2) {
    int64_t period = is_v2 ? 0 : read_numbers(folder, "cpu.cfs_period_us", NULL);
    int64_t quota = is_v2 ? read_numbers(folder, "cpu.max", &period)
                          : read_numbers(folder, "cpu.cfs_quota_us", NULL);
    return quota > 0 && period > 0 ? hr_ceil_div(quota, period) : 0;
}

static int64_t read_bytes(const char *folder, bool is_v2) {
    return read_numbers(folder, is_v2 ? "memory.max" : "memory.limit_in_bytes", NULL);
}

static bool is_listed(const char *name, const char *list) {
    size_t length = strlen(name);
    for (const char *at = list; (at = strstr(at, name)); at += length)
        if ((at == list || at[-1] == ',') && (!at[length] || at[length] == ',')) return true;
    return false;
}

/* A container may see the host's path of its group, with that group mounted at the top: the walk up
 * through folders that do not exist ends there. */
static int64_t tightest_limit(const char *root, const char *controller, limit_reader *read_limit) {
    char line[PATH_MAX], folder[2 * PATH_MAX];
    int64_t tightest = INT64_MAX;
    snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(folder, "re");
    while (groups && fgets(line, sizeof line, groups)) { /* "id:controllers:/path" */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':'),
             *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path) continue;
        *path++ = '\0';
        bool is_v2 = !*controllers;
        if (!is_v2 && !is_listed(controller, controllers)) continue;
        for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
            *end = '\0';
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, is_v2 ? "" : controller,
                     path);
            int64_t limit = read_limit(folder, is_v2);
            if (limit > 0) tightest = hr_min(tightest, limit);
        }
    }
    if (groups) fclose(groups);
    return tightest;
}

int64_t hr_cgroup_cpus(const char *root) {
    return tightest_limit(root, "cpu", read_cpus);
}

int64_t hr_cgroup_bytes(const char *root) {
    return tightest_limit(root, "memory", read_bytes);
}

size_t hr_machine_bytes(void) {
    static atomic_size_t known;
    size_t bytes = atomic_load_explicit(&known, memory_order_relaxed);
    if (bytes) return bytes;
    struct sysinfo facts;
    if (sysinfo(&facts) != 0) facts = (struct sysinfo){.totalram = 1 << 26, .mem_unit = 1 << 20};
    bytes = (size_t)hr_min((int64_t)facts.totalram * facts.mem_unit, hr_cgroup_bytes("")) +
            (size_t)facts.totalswap * facts.mem_unit;
    atomic_store_explicit(&known, bytes, memory_order_relaxed);
    return bytes;
}
