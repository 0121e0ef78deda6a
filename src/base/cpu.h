/* What this machine offers. */
#ifndef HR_BASE_CPU_H
#define HR_BASE_CPU_H

#include "base/error.h"

/* Within one architecture, a later one includes those before it. */
typedef enum hr_isa { HR_ISA_BASELINE, HR_ISA_AVX2, HR_ISA_AVX512, HR_ISA_NEON } hr_isa;

/* The best instruction set, capped by HEADRACE_MAX_ISA (baseline, avx2 or avx512). */
hr_isa hr_cpu_isa(void);
/* Whether that variable lowered it, so that oneDNN is to be capped too. */
bool hr_cpu_isa_is_capped(void);
const char *hr_isa_name(hr_isa isa);

/* The smaller of the affinity mask and the cgroup quota. */
int hr_cpu_count(void);

/* A monotonic clock. */
double hr_seconds(void);

#endif
