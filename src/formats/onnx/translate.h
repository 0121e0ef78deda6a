/* Translating one node of a file into the IR. An operator with no rule here is the IR's own. */
#ifndef HR_FORMATS_ONNX_TRANSLATE_H
#define HR_FORMATS_ONNX_TRANSLATE_H

#include "formats/onnx/scope.h"

enum { ONNX_LEAST_OUTPUT_ROOM = 4 };

typedef struct onnx_call {
    hr_emitter *e;
    const onnx_scope *scope;
    hr_pool *pool; /* lasts for this node */
    const struct onnx_rule *rule;
    const char *op;
    hr_value **in;  /* as many as the rule lists, at least; NULL where one is left out */
    hr_value **out; /* with room for ONNX_LEAST_OUTPUT_ROOM, at least; to be set */
    int in_count, out_count;
    hr_node own; /* holds the attributes that the rule declares, for hr_attr_int and the like */
    hr_attrs others;
    onnx_arguments arguments; /* all attributes: tensors and graphs are only here */
} onnx_call;

typedef struct onnx_rule {
    const char *op;
    /* A letter per input: 'x' is required and '?' optional. A final '*' allows any more. */
    const char *inputs;
    /* As in hr_op. A final "..." allows others, which hr_onnx_forward passes on. */
    const char *attributes;
    void (*translate)(onnx_call *call);
    int before_opset;  /* it applies only to older ones; 0 for all */
    const char *inner; /* for functions that several rules share: the operator that differs */
} onnx_rule;

/* Each ends with {0}. The first rule that applies is taken. */
extern const onnx_rule hr_onnx_upgrade_rules[], hr_onnx_control_rules[], hr_onnx_tensor_rules[],
    hr_onnx_math_rules[], hr_onnx_attention_rules[], hr_onnx_quantized_rules[],
    hr_onnx_recurrence_rules[], hr_onnx_packing_rules[], hr_onnx_withdrawn_rules[];
/* Of the domain com.microsoft. */
extern const onnx_rule hr_onnx_fused_rules[], hr_onnx_ms_attention_rules[],
    hr_onnx_ms_quantized_rules[], hr_onnx_ms_decoder_rules[], hr_onnx_ms_block_rules[];

/* False for an operator that can be neither translated nor taken as it is. */
bool hr_onnx_is_supported(const onnx_node *node, onnx_opsets opsets);

/* `outputs` has room for all of the node's, and starts as NULLs. */
void hr_onnx_translate(const onnx_scope *scope, const onnx_node *node, hr_values inputs,
                       hr_value **outputs, hr_pool *pool);

/* Makes all of the call's outputs with one node that has its other attributes, and `extra`. */
void hr_onnx_forward(onnx_call *call, const char *op, hr_values inputs, hr_attrs extra);

/* As hr_onnx_forward, for one result that it returns. */
hr_value *hr_onnx_forward_one(onnx_call *call, const char *op, hr_values inputs, hr_attrs extra);

/* The attribute of that name and kind, or NULL. */
const onnx_argument *hr_onnx_argument(const onnx_call *call, const char *name, int kind);

/* Zeroed room that lasts for this node. NULL after a failure, which the emitter keeps. */
hr_value **hr_onnx_values(onnx_call *call, int count);

/* An f32 vector. */
hr_value *hr_onnx_emit_floats(onnx_call *call, const double *values, int count);

/* x / sqrt(mean(x * x) + epsilon) * scale, over `axis` and those after it. */
hr_value *hr_onnx_rms_normalize(hr_emitter *e, hr_value *x, hr_value *scale, int64_t axis,
                                double epsilon);

/* Softmax and its kin as they were before opset 13: over `axis` and those after it, as one. */
hr_value *hr_onnx_over_trailing_axes(hr_emitter *e, const char *op, hr_value *x, int64_t axis);

/* Emits a body. `in` has the state and an element of each sequence; `out` has room for three. */
typedef void onnx_step(hr_emitter *e, const onnx_call *call, hr_value *const *in, hr_value **out);
/* A Scan along the first axis of all but the first input, which is the state. */
void hr_onnx_scan(onnx_call *call, hr_values inputs, onnx_step *step, hr_value **outputs,
                  int output_count);

/* Fails the call. */
#define ONNX_REFUSE(call, status, ...) hr_emit_failure((call)->e, hr_fail(status, __VA_ARGS__))

static inline int64_t int_attr(const onnx_call *call, const char *name, int64_t fallback) {
    return hr_attr_int(&call->own, name, fallback);
}

static inline double float_attr(const onnx_call *call, const char *name, double fallback) {
    return hr_attr_float(&call->own, name, fallback);
}

static inline bool has_attr(const onnx_call *call, const char *name) {
    return hr_attrs_find(call->own.attrs, name) != NULL;
}

/* An integer that must be from 1 to 2^20, so that sizes made from it cannot overflow. */
int64_t hr_onnx_count_attr(onnx_call *call, const char *name, int64_t fallback);
/* A list of integers as a constant; NULL where it is not set. */
hr_value *hr_onnx_ints_attr(onnx_call *call, const char *name);
/* Which of `choices`, a list of words with spaces between, a string is. The first is the
 * default. */
int hr_onnx_choice_attr(onnx_call *call, const char *name, const char *choices);
/* An element type that headrace has. */
hr_dtype hr_onnx_dtype_attr(onnx_call *call, const char *name, hr_dtype fallback);

#endif
