/* The weights of integer products, less their zero points, packed once.
 *
 * With VNNI they stay 8-bit if they fit. Without, they do where that is cheaper, and are then cut
 * so that no 16-bit sum of products can be wrong, whatever the activations are.
 * docs/internals/integer-kernels.md has the proof. */
#ifndef HR_KERNELS_SIMD_INTEGER_WEIGHTS_H
#define HR_KERNELS_SIMD_INTEGER_WEIGHTS_H

#include "kernels/simd/integer/requantize.h"
#include "kernels/simd/weights.h"

/* The depth goes by taps and then by channels. It is cut into equal segments, each of which is
 * filled up with zeros to whole steps. */
typedef struct hr_weights_form {
    int64_t groups, columns; /* of each group */
    int64_t taps, channels, segment_length;
    int64_t column_step, channel_step; /* in the constant, where the step of a tap is 1 */
} hr_weights_form;

typedef struct hr_integer_weights {
    int64_t element_size; /* of the weights, and of the activations that they take */
    hr_weights packed;
    const hr_column_totals *totals;
} hr_integer_weights;

/* For `reshape`, from the first node of the step. */
hr_status hr_pack_integer_weights(hr_binding *binding, const hr_weights_form *form,
                                  hr_integer_weights *w);

/* The zero point of a column, flipped. `sources` are the weights, and their zero points or NULL. */
static inline int hr_weight_zero(const hr_tensor *const *sources, int64_t column) {
    const hr_tensor *zeros = sources[1];
    uint8_t zero =
        zeros ? ((const uint8_t *)zeros->data)[hr_shape_count(&zeros->shape) > 1 ? column : 0] : 0;
    return zero ^ hr_flip_of(sources[0]->dtype);
}

#endif
