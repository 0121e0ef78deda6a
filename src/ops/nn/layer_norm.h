/* LayerNormalization, and LayerNormalizationGrad(dy, x, scale) -> dx, dscale, dbias, which takes
 * the same attributes. Its scale has an element per column, or is left out together with the last
 * two outputs. */
#ifndef HR_OPS_NN_LAYER_NORM_H
#define HR_OPS_NN_LAYER_NORM_H

#include "graph/graph.h"

/* x as a matrix, each of whose rows is normalised. */
typedef struct hr_layer_norm {
    int axis;
    int64_t rows, columns;
    double epsilon;
} hr_layer_norm;

hr_status hr_layer_norm_of(const hr_node *node, const hr_shape *x, hr_layer_norm *out_norm);

/* Whether a scale or bias that broadcasts to x has one element per column, as far as can be
 * told. */
bool hr_layer_norm_is_per_column(const hr_layer_norm *norm, const hr_shape *x,
                                 const hr_shape *operand);

#endif
