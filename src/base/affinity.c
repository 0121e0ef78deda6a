#include "base/affinity.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_CPUS_OF_A_PLACE = 1024 };

/* The places are cut from the mask that the process had at first, of which no other record is left.
 * `library` is a handle for dlsym. */
static bool widen_to_places(void *library, hr_cpu_set *cpus) {
    int (*count_places)(void) = dlsym(library, "omp_get_num_places");
    int (*count_cpus)(int) = dlsym(library, "omp_get_place_num_procs");
    void (*list_cpus)(int, int *) = dlsym(library, "omp_get_place_proc_ids");
    if (!count_places || !count_cpus || !list_cpus) return false;
    hr_cpu_set all = {0};
    bool is_bound = false;
    for (int place = 0; place < count_places(); place++) {
        int ids[MOST_CPUS_OF_A_PLACE], count = count_cpus(place);
        if (count > MOST_CPUS_OF_A_PLACE) return false;
        hr_cpu_set own = {0};
        list_cpus(place, ids);
        for (int i = 0; i < count; i++) CPU_SET_S(ids[i], sizeof own, own.masks);
        is_bound |= CPU_EQUAL_S(sizeof own, own.masks, cpus->masks);
        CPU_OR_S(sizeof all, all.masks, all.masks, own.masks);
    }
    if (is_bound) *cpus = all;
    return is_bound;
}

/* libgomp binds the thread that loads it, even if that never opens a parallel region. */
static void undo_openmp_binding(hr_cpu_set *cpus) {
    static const char *const runtimes[] = {"libgomp.so.1", "libomp.so", "libiomp5.so", NULL};
    if (widen_to_places(RTLD_DEFAULT, cpus)) return;
    for (const char *const *name = runtimes; *name; name++) {
        void *library = dlopen(*name, RTLD_LAZY | RTLD_NOLOAD);
        if (!library) continue;
        widen_to_places(library, cpus);
        dlclose(library);
    }
}

bool hr_usable_cpus(hr_cpu_set *out_cpus) {
    if (sched_getaffinity(0, sizeof *out_cpus, out_cpus->masks) != 0) return false;
    if ((getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY")) &&
        CPU_COUNT_S(sizeof *out_cpus, out_cpus->masks) < sysconf(_SC_NPROCESSORS_ONLN))
        undo_openmp_binding(out_cpus);
    return true;
}
