/* The transforms of Winograd's algorithm along one axis: see hr_line_tile. */
#include "base/integer.h"
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/microkernels/evenness.h"

HR_INLINE vec combination(int points, const float *row, const vec *values) {
    vec sum = values[0] * row[0];
    HR_UNROLL
    for (int i = 1; i < points; i++) sum += values[i] * row[i];
    return sum;
}

HR_INLINE void input_vector(int points, const hr_line_tile *tile, int64_t c, int64_t count,
                            vec *energies) {
    vec pixels[HR_MOST_POINTS];
    HR_UNROLL
    for (int i = 0; i < points; i++) {
        pixels[i] = load_some(tile->pixels[i] + c, count);
        energies[hr_min(i, points - 2) / 2] += pixels[i] * pixels[i];
    }
    HR_UNROLL
    for (int i = 0; i < points; i++)
        store_some(tile->transformed + i * tile->position_stride + c,
                   combination(points, tile->matrix[i], pixels), count);
}

HR_INLINE bool input(int points, const hr_line_tile *tile) {
    vec energies[HR_MOST_POINTS / 2] = {0}; /* of pairs of pixels */
    int64_t c = 0;
    for (; c + LANES <= tile->channels; c += LANES) input_vector(points, tile, c, LANES, energies);
    if (c < tile->channels) input_vector(points, tile, c, tile->channels - c, energies);
    const float least = least_energy((energies[0] + energies[1]) + (energies[2] + energies[3]));
    bool is_even = least < INFINITY;
    HR_UNROLL
    for (int i = 0; i < points / 2; i++) is_even &= has_energy(energies[i], least);
    return is_even;
}

HR_INLINE void output_vector(int points, const hr_line_tile *tile, int64_t c, int64_t count) {
    const hr_epilogue_head *head = &tile->head;
    const vec bias = head->bias ? load_some(head->bias + c, count) : splat(0);
    vec products[HR_MOST_POINTS];
    HR_UNROLL
    for (int i = 0; i < points; i++)
        products[i] = load_some(tile->transformed + i * tile->position_stride + c, count);
    HR_UNROLL
    for (int i = 0; i < HR_LINE_TILE; i++) {
        if (!tile->pixels[i]) break;
        vec y = combination(points, tile->matrix[i], products) + bias;
        if (head->residual) y += load_some(head->residual + i * head->residual_pitch + c, count);
        store_some(tile->pixels[i] + c, head->clamps ? clamp(y, head->low, head->high) : y, count);
    }
}

HR_INLINE void output(int points, const hr_line_tile *tile) {
    int64_t c = 0;
    for (; c + LANES <= tile->channels; c += LANES) output_vector(points, tile, c, LANES);
    if (c < tile->channels) output_vector(points, tile, c, tile->channels - c);
}

bool HR_FOR_ISA(line_input)(const hr_line_tile *restrict tile) {
    return tile->points == 6 ? input(6, tile) : tile->points == 7 ? input(7, tile) : input(8, tile);
}

void HR_FOR_ISA(line_output)(const hr_line_tile *restrict tile) {
    if (tile->points == 6)
        output(6, tile);
    else if (tile->points == 7)
        output(7, tile);
    else
        output(8, tile);
}
