/* Primitives: made from a description that is also their key, and shared within a model. */
#ifndef HR_KERNELS_ONEDNN_PRIMITIVE_H
#define HR_KERNELS_ONEDNN_PRIMITIVE_H

#include "graph/kernel.h"
#include "kernels/onednn/descriptor.h"

enum { HR_DNNL_OPERANDS = 64, HR_DNNL_POST_OPS = 12 };

/* What a primitive of each kind keeps in memory, roughly. */
enum { HR_DNNL_CONV_KILOBYTES = 100, HR_DNNL_MATMUL_KILOBYTES = 620 };

typedef struct hr_dnnl_problem hr_dnnl_problem;

/* What a describer is given. */
typedef struct hr_dnnl_request {
    const hr_dnnl_problem *problem;
    dnnl_engine_t engine;
    int callers_threads; /* to be set again at the end; 0 until it is changed */
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t hint;
    dnnl_memory_desc_t descriptors[HR_DNNL_OPERANDS];
} hr_dnnl_request;

/* The descriptor of a DNNL_ARG_*, or NULL where the problem has none. */
const_dnnl_memory_desc_t hr_dnnl_argument(const hr_dnnl_request *request, int argument);
/* For a forward describer that also serves as a hint, where the gradient stands in for the
 * value. */
const_dnnl_memory_desc_t hr_dnnl_either(const hr_dnnl_request *request, int argument, int gradient);

/* Calls one of oneDNN's *_primitive_desc_create. It reads nothing but the request. */
typedef dnnl_status_t hr_dnnl_describer(const hr_dnnl_request *request,
                                        dnnl_primitive_desc_t *out_description);

typedef struct hr_dnnl_post_op {
    dnnl_alg_kind_t algorithm;
    float alpha, beta; /* of an activation; a binary one has an operand instead */
} hr_dnnl_post_op;

/* Its bytes are the key, so it starts zeroed. Each describer uses the fields that it needs. */
struct hr_dnnl_problem {
    hr_dnnl_describer *describe;
    hr_dnnl_describer *describe_hint; /* of a backward primitive: its forward pass */
    int threads;
    int allows_reference;
    int kilobytes; /* an estimate of the generated code, where that is more than a little */
    dnnl_alg_kind_t algorithm;
    dnnl_prop_kind_t propagation;
    unsigned flags;
    int axis;
    float alpha, beta;
    int post_op_count;
    dnnl_dims_t kernel, strides, gaps, pad_begin, pad_end;
    hr_dnnl_post_op post_ops[HR_DNNL_POST_OPS];
    int64_t operand_count;
    struct {
        int argument;
        float scale; /* of a term of a sum */
        hr_dnnl_tensor tensor;
    } operands[HR_DNNL_OPERANDS];
};

static inline int hr_dnnl_post_argument(int index) {
    return DNNL_ARG_ATTR_MULTIPLE_POST_OP(index) | DNNL_ARG_SRC_1;
}

typedef struct hr_dnnl_primitive {
    dnnl_primitive_t handle;
    const_dnnl_primitive_desc_t description;
    const char *implementation;
    int threads;
} hr_dnnl_primitive;

/* The descriptor that the primitive wants for an argument; one of size 0 if it takes none. */
const_dnnl_memory_desc_t hr_dnnl_wanted(const hr_dnnl_primitive *primitive, int argument);

/* Both hold the primitive for as long as the binding lasts. The first fails with HR_UNSUPPORTED
 * where oneDNN has only its reference code, unless the problem allows that. */
hr_status hr_dnnl_share(hr_binding *binding, const hr_dnnl_problem *problem,
                        const hr_dnnl_primitive **out_primitive);
hr_status hr_dnnl_share_reorder(hr_binding *binding, const_dnnl_memory_desc_t from,
                                const_dnnl_memory_desc_t to,
                                const hr_dnnl_primitive **out_primitive);

/* Copies at once, with a primitive that is not kept. */
hr_status hr_dnnl_reorder_once(const_dnnl_memory_desc_t from, const void *source,
                               const_dnnl_memory_desc_t to, void *target);

#endif
