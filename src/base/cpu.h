/* What this machine offers. */
#ifndef HR_BASE_CPU_H
#define HR_BASE_CPU_H

#include "base/error.h"

/* Those of x86-64 go from worst to best. */
typedef enum hr_isa {
    HR_ISA_BASELINE,
    HR_ISA_AVX2,
    HR_ISA_AVX2_VNNI,
    HR_ISA_AVX512,
    HR_ISA_AVX512_VNNI,
    HR_ISA_AMX,
    HR_ISA_NEON
} hr_isa;

/* The best instruction set, up to the one that HEADRACE_MAX_ISA names. */
hr_isa hr_cpu_isa(void);
/* Whether that variable lowered it, so that oneDNN is to be capped too. */
bool hr_cpu_isa_is_capped(void);
const char *hr_isa_name(hr_isa isa);
/* Fails if that variable is set to anything but the name of an instruction set. */
hr_status hr_cpu_check_cap(void);

/* Bytes of data cache: l1 and l2 are one core's share, and l3 is the whole shared cache. None is 0:
 * a level that is missing or unknown gets a typical size. */
typedef struct hr_caches {
    int64_t l1, l2, l3;
} hr_caches;

hr_caches hr_cpu_caches(void);

/* The smaller of the affinity mask and the cgroup quota. */
int hr_cpu_count(void);

/* A monotonic clock. */
double hr_seconds(void);

#endif
