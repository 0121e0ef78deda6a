/* Moving and picking values. */
#include "kernels/simd/microkernels/integer/bytes.h"

HR_INLINE wvec load_as_words(const uint8_t *from) {
    half_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
#if defined(HR_AVX2)
    return (wvec)_mm256_cvtepu8_epi16((__m128i)bytes);
#else
    return __builtin_convertvector(bytes, wvec);
#endif
}

void HR_FOR_ISA(stage)(uint8_t *y, const uint8_t *x, int64_t count, uint8_t flip,
                       int64_t element_size) {
    int64_t i = 0;
    if (element_size == 1) {
        for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES)
            store_bits(y + i, (uvec)((bvec)load_bits(x + i) ^ flip));
        for (; i < count; i++) y[i] = x[i] ^ flip;
        return;
    }
    for (; i + PANEL <= count; i += PANEL)
        store_bits(y + 2 * i, (uvec)(load_as_words(x + i) ^ flip));
    for (; i < count; i++) memcpy(y + 2 * i, &(uint16_t){x[i] ^ flip}, sizeof(uint16_t));
}

void HR_FOR_ISA(interleave)(uint8_t *y, const uint8_t *x, int64_t planes, int64_t plane_step,
                            int64_t pixels) {
    int64_t i = 0;
    for (; i + LANES <= pixels; i += LANES) {
        uvec joined = {0};
        for (int64_t c = planes - 1; c >= 0; c--)
            joined = joined << 8 | load_widened(x + c * plane_step + i);
        uint32_t lanes[LANES];
        store_bits(lanes, joined);
        HR_UNROLL
        for (int k = 0; k < LANES; k++, y += planes) memcpy(y, &lanes[k], sizeof lanes[k]);
    }
    for (; i < pixels; i++)
        for (int64_t c = 0; c < planes; c++) *y++ = x[c * plane_step + i];
}

/* Pixels are often narrower than the widest vector. */
typedef uint8_t piece __attribute__((vector_size(16)));

HR_INLINE piece greater_bytes(piece a, piece b) {
#if defined(HR_X86)
    return (piece)_mm_max_epu8((__m128i)a, (__m128i)b);
#elif defined(HR_NEON)
    return vmaxq_u8(a, b);
#else
    return a ^ ((a ^ b) & (piece)(b > a));
#endif
}

HR_INLINE void greatest_piece(const hr_byte_maxima *m, uint8_t *y, const uint8_t *x, size_t size) {
    piece best = {0};
    for (int64_t tap = 0; tap < m->taps; tap++, x += m->tap_step) {
        piece next = {0};
        memcpy(&next, x, size);
        best = greater_bytes(best, next ^ m->flip);
    }
    best ^= m->flip;
    memcpy(y, &best, size);
}

void HR_FOR_ISA(maxima)(const hr_byte_maxima *maxima) {
    hr_byte_maxima m = *maxima;
    const int64_t last = m.length - (int64_t)sizeof(piece);
    for (; m.count > 0; m.count--, m.x += m.x_step, m.y += m.length) {
        for (int64_t i = 0; i < last; i += sizeof(piece))
            greatest_piece(&m, m.y + i, m.x + i, sizeof(piece));
        if (last >= 0)
            greatest_piece(&m, m.y + last, m.x + last, sizeof(piece));
        else
            for (int64_t i = 0; i < m.length; i++) greatest_piece(&m, m.y + i, m.x + i, 1);
    }
}

hr_extremes HR_FOR_ISA(extremes)(const float *x, int64_t count) {
    vec low[2] = {{0}}, high[2] = {{0}};
    ivec is_nan = {0};
    for (int64_t i = 0; i < count; i += PANEL) {
        HR_UNROLL
        for (int v = 0; v < 2; v++) {
            if (i + v * LANES >= count) break;
            vec next = load_some(x + i + v * LANES, count - i - v * LANES);
            is_nan |= next != next; /* NOLINT(misc-redundant-expression) */
            low[v] = at_most(low[v], next);
            high[v] = at_least(high[v], next);
        }
    }
    return (hr_extremes){any_lane(is_nan) ? NAN : -largest_lane(-at_most(low[0], low[1])),
                         largest_lane(at_least(high[0], high[1]))};
}
