#include "kernels/simd/microkernels.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/simd/integer/microkernels.h"

extern const hr_simd hr_microkernels_baseline, hr_microkernels_avx2, hr_microkernels_avx512;
extern const hr_integer_microkernels hr_integer_avx2_vnni, hr_integer_avx512_vnni;

extern const hr_split_gemm hr_split_avx512_vnni;

static hr_simd descriptor;
static bool may_use_amx = true;
static pthread_once_t chosen_once = PTHREAD_ONCE_INIT;

static void describe(const hr_simd *table, const hr_integer_microkernels *integer,
                     const hr_caches *caches) {
    descriptor = *table;
    descriptor.caches = caches ? *caches : hr_cpu_caches();
    if (integer) descriptor.integer = integer;
    if (table->integer == descriptor.integer && table->tiles[HR_GEMM_S16])
        return; /* a descriptor */
    for (int format = 0; format < HR_GEMM_FORMATS; format++)
        if (descriptor.integer->tiles[format])
            descriptor.tiles[format] = descriptor.integer->tiles[format];
}

static void choose(void) {
    static const struct {
        const hr_simd *table;
        const hr_integer_microkernels *integer;
    } by_isa[] = {
        [HR_ISA_BASELINE] = {&hr_microkernels_baseline},
#if defined(__x86_64__)
        [HR_ISA_AVX2] = {&hr_microkernels_avx2},
        [HR_ISA_AVX2_VNNI] = {&hr_microkernels_avx2,
                              HR_COMPILES_AVX_VNNI ? &hr_integer_avx2_vnni : NULL},
        [HR_ISA_AVX512] = {&hr_microkernels_avx512},
        [HR_ISA_AVX512_VNNI] = {&hr_microkernels_avx512, &hr_integer_avx512_vnni},
        [HR_ISA_AMX] = {&hr_microkernels_avx512, &hr_integer_avx512_vnni},
#endif
        [HR_ISA_NEON] = {&hr_microkernels_baseline}
    };
    describe(by_isa[hr_cpu_isa()].table, by_isa[hr_cpu_isa()].integer, NULL);
    if (hr_cpu_isa() != HR_ISA_AMX) descriptor.tiles[HR_GEMM_U8S8_AMX] = NULL;
#if HR_COMPILES_AVX_VNNI
    if (hr_cpu_isa() == HR_ISA_AMX) descriptor.split = &hr_split_avx512_vnni;
#endif
}

static void ask_for_amx(void) {
#if defined(__x86_64__)
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    may_use_amx =
        hr_cpu_isa() != HR_ISA_AMX || syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#endif
}

bool hr_may_use_amx(void) {
    static pthread_once_t asked = PTHREAD_ONCE_INIT;
    if (!hr_cpu_descriptor()->tiles[HR_GEMM_U8S8_AMX]) return false;
    pthread_once(&asked, ask_for_amx);
    return may_use_amx;
}

const hr_simd *hr_cpu_descriptor(void) {
    pthread_once(&chosen_once, choose);
    return &descriptor;
}

void hr_simd_override(const hr_simd *table, const hr_integer_microkernels *integer,
                      const hr_caches *caches) {
    pthread_once(&chosen_once, choose);
    describe(table, integer, caches);
}
