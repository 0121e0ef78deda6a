/* Depthwise convolution on pairs of neighbouring taps. */
#include "kernels/simd/microkernels/integer/bytes.h"

HR_INLINE uvec pair_of(const uint8_t *first, const uint8_t *second) {
#if defined(HR_AVX2) /* loads that broadcast need no shuffle between the halves */
    const bvec picks = {0, 128, 1, 128, 2,  128, 3,  128, 4,  128, 5,  128, 6,  128, 7,  128,
                        8, 128, 9, 128, 10, 128, 11, 128, 12, 128, 13, 128, 14, 128, 15, 128};
    typedef double unaligned_double __attribute__((aligned(1), may_alias));
    xvec low = (xvec)_mm256_set1_pd(*(const unaligned_double *)first),
         high = (xvec)_mm256_set1_pd(*(const unaligned_double *)second);
    return (uvec)_mm256_shuffle_epi8(_mm256_unpacklo_epi8(low, high), (xvec)picks);
#else
    return load_widened(first) | load_widened(second) << 16;
#endif
}

HR_INLINE void pair_vectors(int vectors, const hr_pairing *p, int64_t channel) {
    const uvec flip = p->flip * 0x10001u + (uvec){0};
    const uint8_t *first = p->first + channel, *second = p->second + channel;
    int32_t *to = p->pairs + channel / LANES * p->vector_pitch;
    for (const int32_t *end = to + p->pixels * LANES; to != end;
         to += LANES, first += p->first_step, second += p->second_step) {
        prefetch((uintptr_t)first + p->ahead);
        HR_UNROLL
        for (int v = 0; v < vectors; v++)
            store_bits(to + v * p->vector_pitch,
                       pair_of(first + v * LANES, second + v * LANES) ^ flip);
    }
}

void HR_FOR_ISA(pair_up)(const hr_pairing *pairing) {
    const hr_pairing p = *pairing;
    int64_t channel = 0;
    for (; channel + LANES < p.channels; channel += PANEL) pair_vectors(2, &p, channel);
    if (channel < p.channels) pair_vectors(1, &p, channel);
}

/* Adds `count` terms from `first` on, for one vector of channels. */
HR_INLINE void add_terms(int count, bool starts, const hr_depthwise_line *w, int64_t vector,
                         int64_t first) {
    uvec weights[2 * HR_TERMS_AT_ONCE];
    const int32_t *terms[2 * HR_TERMS_AT_ONCE];
    HR_UNROLL
    for (int t = 0; t < count; t++) {
        weights[t] = load_bits(w->weights + (vector * w->term_count + first + t) * LANES);
        terms[t] = w->terms[first + t];
    }
    const uvec initial = load_bits(w->initial + vector * LANES);
    const int64_t step = w->pixel_step;
    int32_t *to = w->sums + vector * LANES;
    int64_t at = vector * w->vector_pitch;
    for (const int32_t *end = to + w->pixels * w->sums_pitch; to != end;
         to += w->sums_pitch, at += step) {
        uvec sum = starts ? initial : load_bits(to);
        HR_UNROLL
        for (int t = 0; t < count; t++)
            sum = add_word_products(sum, load_bits(terms[t] + at), weights[t]);
        store_bits(to, sum);
    }
}

void HR_FOR_ISA(depthwise)(const hr_depthwise_line *line) {
    enum { FEW = HR_TERMS_AT_ONCE, MANY = 2 * FEW };
    const hr_depthwise_line w = *line;
    const int64_t leading = w.term_count % MANY ? FEW : MANY;
    for (int64_t vector = 0; vector * LANES < w.channels; vector++) {
        if (leading == MANY)
            add_terms(MANY, true, &w, vector, 0);
        else
            add_terms(FEW, true, &w, vector, 0);
        for (int64_t first = leading; first < w.term_count; first += MANY)
            add_terms(MANY, false, &w, vector, first);
    }
}
