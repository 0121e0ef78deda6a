/* The scales and zero points of quantizers, for passes and fast kernels. */
#ifndef HR_OPS_QUANT_GRID_H
#define HR_OPS_QUANT_GRID_H

#include <math.h>

#include "graph/graph.h"

typedef struct hr_uniform_grid {
    double scale, zero;
} hr_uniform_grid;

static inline bool hr_holds_bytes(const hr_value *value) {
    return value->tensor.dtype == HR_U8 || value->tensor.dtype == HR_I8;
}

/* Of QuantizeLinear or DequantizeLinear. False unless it computes in f32, and one constant positive
 * scale and one zero point serve the whole tensor. */
bool hr_uniform_grid_of(const hr_node *node, hr_uniform_grid *out_grid);

/* Whether the node is that operator, between f32 and 8 bits on such a grid. Both accept NULL. */
bool hr_quantizes_to_bytes(const hr_node *node);
bool hr_dequantizes_bytes(const hr_node *node);

/* The grid of DynamicQuantizeLinear, for values from `low` <= 0 to `high` >= 0. */
hr_uniform_grid hr_dynamic_grid(float low, float high);
/* Writes it to the outputs after the first. */
void hr_give_dynamic_grid(hr_uniform_grid grid, hr_tensor *const *outputs, int count);

#endif
