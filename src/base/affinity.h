/* The CPUs on which work may run. */
#ifndef HR_BASE_AFFINITY_H
#define HR_BASE_AFFINITY_H

#include <sched.h>
#include <stdbool.h>

/* The kernel refuses a mask without room for every CPU of the machine. */
typedef struct hr_cpu_set {
    cpu_set_t masks[8];
} hr_cpu_set;

/* The calling thread's affinity mask; or, if the host's OpenMP has bound that thread to one of its
 * places, all the places. False if the kernel does not tell. */
bool hr_usable_cpus(hr_cpu_set *out_cpus);

#endif
