/* The kernel record, shared by the three providers, and the two things that a kernel works on: a
 * step (a group of nodes, settled when a model is compiled) and a binding (a step at one shape). */
#ifndef HR_GRAPH_KERNEL_H
#define HR_GRAPH_KERNEL_H

#include "base/cache.h"
#include "graph/graph.h"
#include "tensor/layout.h"

typedef struct hr_kernel hr_kernel;

typedef enum hr_provider { HR_PROVIDER_PLAIN, HR_PROVIDER_ONEDNN, HR_PROVIDER_SIMD } hr_provider;

/* The most nodes in a step, and the most inputs beyond those of its first node. */
enum { HR_STEP_NODES = 32, HR_STEP_EXTRA_INPUTS = 64 };

typedef struct hr_step_port {
    hr_value *value;
    hr_format format;
    /* Of an input, set by `lay_out`: the kernel follows the tensor's strides, so it may be given a
     * slice of a larger one. The innermost stride is still 1. Of an output, set by the planner: all
     * its readers said so. */
    bool takes_gaps;
    /* Of a channels-last output, set by `lay_out`: the kernel follows the stride between pixels, so
     * the result may be written straight into a concatenation. */
    bool leaves_gaps;
} hr_step_port;

typedef struct hr_step {
    const hr_kernel *kernel;
    hr_node **nodes; /* in running order; only the last one's outputs are used elsewhere */
    int node_count;
    /* What `run` reads. A constant that is only packed is no port. A value may be several. */
    hr_step_port *inputs;
    int input_count;
    hr_step_port *outputs; /* the last node's, set by the planner */
    int output_count;
    /* Bit i: output 0 may share the memory of input i, where size and layout are equal. */
    uint32_t in_place;
    /* Set by `lay_out`: output 0 is the inputs' channels side by side, and an input may lie there
     * already. */
    bool joins_channels;
    bool flushes_denormals; /* set by the planner: they count as zero during `run` */
    void *params;           /* the kernel's own: params_size bytes, zeroed before `accepts` */

    hr_layout preferred_layout; /* of convolutions */
    const bool *may_join;       /* by node id, during `accepts`; NULL while fusion is off */
    const char *refusal;
} hr_step;

typedef struct hr_held {
    const hr_cache_item *item;
    struct hr_held *next;
} hr_held;

typedef struct hr_binding {
    const hr_step *step;
    const hr_kernel *kernel; /* the step's, or the reference if that declined this shape */
    /* By port, in the ports' formats. In `reshape`, only constants and shape operands have data. */
    hr_tensor **in, **out;
    /* By node, with its shape rule run. Good for shapes and shape operands, not for layouts. */
    hr_call *calls;

    void *state;                /* the kernel's own: state_size bytes, zeroed before `reshape` */
    size_t scratch_bytes;       /* set by `reshape` */
    void *scratch;              /* given to `run`: aligned, with undefined content */
    const char *implementation; /* set by `reshape`, for reports; must outlive the binding */
    /* Set by `reshape` to say that output i is input 0 from byte view_offsets[i] on. The step then
     * does not run. */
    int64_t *view_offsets;

    hr_pool *pool;   /* memory that lasts as long as the binding */
    hr_cache *store; /* the model's packed weights and primitives */
    hr_held *held;
    size_t held_bytes; /* an estimate of what the kernel's state keeps outside the pool */
} hr_binding;

struct hr_kernel {
    const char *name;
    hr_provider provider;
    const char *const *ops; /* that can start its step, ending in NULL; NULL to be asked of all */
    size_t params_size, state_size;

    /* The step holds one node, whose values are dense and have known types and ranks, but perhaps
     * not dimensions. Adds the ports, and any nodes to fuse; or returns hr_step_decline(). */
    bool (*accepts)(hr_step *step);
    /* Each input port comes with the format that its value has, and each output as row-major. Sets
     * the formats that it wants; the planner adds the reorders. NULL wants row-major throughout. */
    void (*lay_out)(hr_step *step);
    /* Prepares for one shape: sizes, primitives, packed weights. No tensor is empty. Returning
     * HR_UNSUPPORTED hands this shape to the reference kernels; the message is the reason. */
    hr_status (*reshape)(hr_binding *binding);
    /* No allocation of ours, no lock, no lookup. Data pointers may differ from run to run. Block
     * padding is zero in inputs, and must be left zero in outputs. */
    hr_status (*run)(const hr_binding *binding);
    /* Frees what `reshape` put in the state, even if that failed. May be NULL. */
    void (*release)(hr_binding *binding);
};

/* Records why, for `info --plan`, and returns false. `reason` is a literal; NULL says that the node
 * is not this kernel's business at all. */
bool hr_step_decline(hr_step *step, const char *reason);
/* Returns the port's index. */
int hr_step_add_input(hr_step *step, hr_value *value);
/* Whether fusion is on, and the node is free and would fit. */
bool hr_step_may_join(const hr_step *step, const hr_node *node);
/* The node that holds the only use of the step's result, if that may join; otherwise NULL. */
hr_node *hr_step_follower(const hr_step *step);
void hr_step_add_node(hr_step *step, hr_node *node);
static inline hr_value *hr_step_result(const hr_step *step) {
    return step->nodes[step->node_count - 1]->outputs[0];
}

/* Finds or makes something that the model's contexts share, such as a primitive, and holds it for
 * as long as the binding lasts. The key describes it in full, and starts with a tag for its
 * kind. */
hr_status hr_binding_share(hr_binding *binding, const void *key, size_t key_size,
                           hr_cache_maker *make, void *argument, void **out_payload);

enum { HR_PACKING_SOURCES = 4, HR_PACKING_DETAIL = 1024 };

/* One arrangement of constants in memory. */
typedef struct hr_packing {
    const char *name;                            /* of the arrangement */
    const hr_value *sources[HR_PACKING_SOURCES]; /* constants, or NULL */
    const void *detail; /* all else that decides the bytes: at most HR_PACKING_DETAIL of them */
    size_t detail_size;
    size_t bytes;
    bool takes_unaligned;
    /* `sources` are row-major, and NULL where the value is. `packed` is aligned, not zeroed. */
    hr_status (*fill)(const struct hr_packing *packing, const hr_tensor *const *sources,
                      void *packed);
    void *argument;
} hr_packing;

/* Packs once per model, and holds the result for as long as the binding lasts. */
hr_status hr_binding_pack(hr_binding *binding, const hr_packing *packing, const void **out_packed);

/* Undoes `reshape`: calls the kernel's `release` and hands back all that is held. */
void hr_binding_release(hr_binding *binding);

#endif
