#include "kernels/simd/routines.h"

#include "base/cpu.h"

extern const hr_simd hr_routines_baseline, hr_routines_avx2, hr_routines_avx512;

static const hr_simd *overriding;

void hr_simd_override(const hr_simd *routines) {
    overriding = routines;
}

const hr_simd *hr_simd_routines(void) {
    if (overriding) return overriding;
#if defined(__x86_64__)
    if (hr_cpu_isa() == HR_ISA_AVX512) return &hr_routines_avx512;
    if (hr_cpu_isa() == HR_ISA_AVX2) return &hr_routines_avx2;
#endif
    return &hr_routines_baseline; /* SSE2, or NEON */
}
