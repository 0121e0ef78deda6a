/* The layers whose weights can be quantized in blocks, in a graph and all its subgraphs. */
#ifndef HR_QUANT_BLOCKS_LAYERS_H
#define HR_QUANT_BLOCKS_LAYERS_H

#include "base/map.h"
#include "quant/settings.h"

/* Weights as [columns][depth]. Layers that have equal weights share one. */
typedef struct hr_block_matrix {
    const hr_value *weights;
    bool is_by_column; /* they are stored as [columns][depth], and not transposed */
    const char *name;
    int64_t columns, depth;
    bool needs_8_bits; /* an embedding, or a language model's output layer */
    int bits;

    /* The mean over samples of |x|^2 |dy|^2, where dy is the gradient of a random projection of the
     * model's output: what noise in one weight costs. 0 where that is not known. */
    double sensitivity;
    const struct hr_input_moments *moments; /* or NULL */

    int64_t block_size;
    hr_tensor codes, scales; /* as MatMulNBits takes them, with the default zero point */
    uint64_t codes_id, scales_id;
    double error; /* of the weights, relative to their root mean square */
    struct hr_block_matrix *next;
} hr_block_matrix;

typedef struct hr_block_layer {
    const hr_node *node;
    hr_block_matrix *matrix; /* NULL where there is an obstacle */
    const char *obstacle;
    bool is_table, is_nested;
    struct hr_block_layer *next;
} hr_block_layer;

/* Starts as {0}. It borrows the graph. */
typedef struct hr_block_layers {
    hr_block_layer *first;
    hr_block_matrix *matrices;
    bool is_language_model;
    hr_map by_node;
    hr_pool pool;
} hr_block_layers;

/* Clear the layers even after a failure. */
hr_status hr_find_block_layers(const hr_graph *graph, const hr_quant_settings *settings,
                               hr_block_layers *layers);
void hr_block_layers_clear(hr_block_layers *layers);

/* The matrix of a MatMul or Gemm in a copy of the graph, which may have been widened; or NULL. */
hr_block_matrix *hr_block_matrix_of_copy(const hr_block_layers *layers, const hr_node *node);

/* The caller frees the weights. */
hr_status hr_block_matrix_load(const hr_block_matrix *matrix, float **out_weights);

static inline double hr_block_matrix_size(const hr_block_matrix *matrix) {
    return (double)matrix->columns * (double)matrix->depth;
}

static inline const char *hr_block_layer_name(const hr_node *node) {
    return *node->name ? node->name : node->outputs[0]->name;
}

#endif
