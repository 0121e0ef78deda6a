/* A model as the quantizer sees it: a simplified f32 graph, its layers, and what is known of its
 * values. */
#ifndef HR_QUANT_NETWORK_H
#define HR_QUANT_NETWORK_H

#include "quant/settings.h"
#include "quant/statistics.h"

typedef enum hr_layer_kind {
    HR_LAYER_CONV,
    HR_LAYER_MATMUL, /* MatMul or Gemm */
    HR_LAYER_TABLE,  /* rows gathered from a large constant */
    HR_LAYER_OTHER   /* multiplies too, but has no 8-bit form */
} hr_layer_kind;

typedef struct hr_layer {
    const hr_node *node;
    const char *name;
    hr_layer_kind kind;
    const char *obstacle; /* why it cannot be quantized, or NULL */

    /* The weights count as [outputs][inputs / groups][taps], however they are stored. A table's
     * rows are its outputs. */
    const hr_value *weights, *bias;
    int64_t outputs, inputs, groups, taps;
    const hr_node *last;   /* the Add of a MatMul's bias; otherwise `node` */
    struct hr_layer *twin; /* the first layer with these weights, if there are several */
    double multiply_adds;  /* over all samples */

    hr_tensor integers; /* in the shape and type in which they are written */
    uint64_t integers_id;
    float *scales, *shifts; /* per output: of the weights, and the corrected bias */
    double noise;           /* the squared relative error expected of its own result */

    const char *reason; /* why the latest build left it in f32, or NULL */
    double error;       /* that it causes in the outputs, or NaN */
} hr_layer;

/* A value that may be rounded to 8 bits. */
typedef struct hr_site {
    hr_value_summary *summary; /* NULL unless it is watched */
    hr_u8_grid grid;
    float *factors; /* NULL, or what each channel is divided by before it is rounded */
} hr_site;

typedef struct hr_network {
    const hr_quant_settings *settings;
    hr_graph *graph;
    hr_layer *layers;
    int layer_count;
    int nested_count;    /* of the layers within branches and loops, which are not among those */
    hr_layer **layer_of; /* by node id */
    hr_site *sites;      /* by value id */
    bool is_static;
} hr_network;

/* `sample` may be NULL; it gives the types and ranks that the model leaves open. Clear the network
 * even after a failure. */
hr_status hr_network_init(hr_network *network, const hr_graph *source, hr_tensor *const *sample,
                          const hr_quant_settings *settings);
void hr_network_clear(hr_network *network);

/* Fails unless each pattern of keep_f32 names a layer, or a node of `source`. */
hr_status hr_check_kept_patterns(const hr_network *network, const hr_graph *source);

/* Whether keep_f32 names the node. */
bool hr_network_keeps(const hr_network *network, const hr_node *node);

/* Of one run, given the shapes of the node's first input and output. Unknown sizes count as 1. */
double hr_layer_multiply_adds(const hr_layer *layer, const hr_shape *input, const hr_shape *output);

/* The layer that reads an activation through this use, or NULL. */
static inline hr_layer *hr_layer_reading(const hr_network *network, const hr_use *use) {
    hr_layer *layer = use->node && use->index == 0 ? network->layer_of[use->node->id] : NULL;
    return layer && layer->kind != HR_LAYER_TABLE ? layer : NULL;
}

static inline hr_site *hr_layer_site(const hr_network *network, const hr_layer *layer) {
    return &network->sites[layer->node->inputs[0]->id];
}

static inline int hr_layer_axis(const hr_layer *layer) {
    return layer->kind == HR_LAYER_CONV ? 1 : -1;
}

/* Whether static mode adds the bias to the integer sums. A MatMul of matrices becomes a Gemm for
 * that. */
static inline bool hr_layer_has_integer_bias(const hr_layer *layer) {
    if (layer->kind == HR_LAYER_TABLE) return false;
    return !hr_node_is(layer->node, "MatMul") ||
           (layer->bias && layer->node->inputs[0]->tensor.shape.rank == 2);
}

/* How many weights one output has. */
static inline int64_t hr_layer_depth(const hr_layer *layer) {
    return layer->inputs / layer->groups * layer->taps;
}

/* The summary of a layer's input, if there is one that tells its channels apart. */
const hr_value_summary *hr_layer_input_summary(const hr_network *network, const hr_layer *layer);

#endif
