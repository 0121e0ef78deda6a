/* The operator record: all that is true of one operator. */
#ifndef HR_GRAPH_OP_H
#define HR_GRAPH_OP_H

#include "graph/attr.h"
#include "tensor/tensor.h"

typedef struct hr_value hr_value;
typedef struct hr_emitter hr_emitter;
typedef struct hr_body_runner hr_body_runner;

/* One node with its tensors, as a shape rule and a reference kernel see it. */
typedef struct hr_call {
    const hr_node *node;
    const hr_tensor *const *in; /* NULL where an optional input is left out */
    hr_tensor *const *out;
    int in_count, out_count;

    size_t scratch_bytes; /* asked for by the shape rule; it may depend on hr_thread_count() */
    void *scratch;        /* given to the kernel: aligned, with undefined content */

    /* Set by the shape rule where only the kernel can tell the outputs' sizes, or an output is not
     * dense. That must follow from attributes, kinds and ranks alone. The kernel then sizes every
     * output itself, with hr_tensor_resize, hr_tensor_resize_items or hr_tensor_assign. */
    bool is_dynamic;
    hr_tensor *workspace;   /* a dynamic kernel's to resize and use; it lasts between runs */
    hr_body_runner *bodies; /* for hr_run_body */

    /* Kept by a `view` of many outputs, which are asked for in order: where the latest begins. */
    struct hr_view_cursor {
        int index;
        int64_t first;
    } cursor;
} hr_call;

/* What a gradient rule is given. Only what it emits keeps forward values alive. */
typedef struct hr_backward {
    hr_emitter *emitter;
    const hr_node *node;        /* the forward node, in the same graph */
    hr_value *const *out_grads; /* per output; NULL where none flows, but one is given */
    const bool *is_wanted;      /* per input */
    hr_value **in_grads;        /* the rule sets those that are wanted; NULL stands for zero */
} hr_backward;

enum hr_op_flag {
    /* The kernel handles f16 and bf16 itself. Otherwise it sees f32 in their place. */
    HR_OP_TAKES_HALF = 1 << 0,
    /* The outputs are copies of elements of input 0 (of every input, if variadic), moved as bytes,
     * so that input need not be aligned. Implies HR_OP_TAKES_HALF. */
    HR_OP_MOVES_DATA = 1 << 1,
    /* The kernel reads its input's shape and never its data. With HR_OP_MOVES_DATA, the output is a
     * copy of dimensions. */
    HR_OP_READS_SHAPE_ONLY = 1 << 2,
    /* Each element of the one output depends on the same element of the broadcast inputs. The
     * kernel takes any strides, so layouts pass through, and it may overwrite any input. */
    HR_OP_ELEMENTWISE = 1 << 3,
    /* Inputs may be arrays, sparse rows or absent. Otherwise all are dense. */
    HR_OP_TAKES_ANY_KIND = 1 << 4,
    /* Has subgraphs. The outputs are unknown until it runs, and the rule is called only then. */
    HR_OP_HAS_BODIES = 1 << 5,
    /* Equal inputs may give different outputs: never folded, merged or checked. */
    HR_OP_RANDOM = 1 << 6,
    /* Not an operator of ONNX's default domain. */
    HR_OP_NOT_ONNX = 1 << 7,
    /* Row i of output 0 comes from row i of input 0, so that the LoD passes on. Implied by
     * HR_OP_ELEMENTWISE. */
    HR_OP_KEEPS_ROWS = 1 << 8,
    /* The kernel reads the LoD of input 0, which must be an input of the graph. */
    HR_OP_READS_LOD = 1 << 9,
    /* The kernel follows the strides of input 0 and of the output, which has its rank, so the
     * layout passes through. */
    HR_OP_KEEPS_LAYOUT = 1 << 10,
    /* A tiny change of an input near a special value changes the output grossly: comparisons,
     * rounding, casts to integers. */
    HR_OP_DISCONTINUOUS = 1 << 11,
    /* Has a pole or the edge of its domain at an ordinary value: Log, Sqrt, a divisor. */
    HR_OP_SINGULAR = 1 << 12,
    /* Exact zeros and whole numbers may stay exact. Implied by HR_OP_MOVES_DATA. */
    HR_OP_KEEPS_COUNTS = 1 << 13,
    /* Each output element sums up several input elements: reductions and pools. */
    HR_OP_REDUCES = 1 << 14,
    /* Convolutions, matrix multiplications, recurrent layers, and their gradients. */
    HR_OP_GEMM_LIKE = 1 << 15,
    /* The output has the elements of input 0, in the same order. */
    HR_OP_ONLY_RESHAPES = 1 << 16,
    /* Rounds floats to an integer grid. */
    HR_OP_QUANTIZES = 1 << 17,
    /* The result depends on the type of an input, and not only on its values. */
    HR_OP_READS_TYPE = 1 << 18,
    /* Loses little in bf16, so it may stay in that between narrowed layers. */
    HR_OP_SUITS_BF16 = 1 << 19,
    /* Output 0 has the rank of input 0 (of every input, if variadic). */
    HR_OP_KEEPS_RANK = 1 << 20,
    /* Multiplies input 0 by input 1 as matrices of the same type: MatMul and Gemm. */
    HR_OP_MATMUL = 1 << 21,
    /* A recurrent layer, with the inputs that ops/signal/recurrent.h lists. */
    HR_OP_RECURRENT = 1 << 22
};

enum { HR_VARIADIC = 1 << 24 };

typedef struct hr_op {
    const char *name;
    /* "axis:i! pads:I": names and hr_attr_type letters; "!" marks one that is required. */
    const char *attributes;
    /* Inputs from min_inputs on may be left out, unless the operator is HR_VARIADIC. */
    int min_inputs, max_inputs;
    int max_outputs; /* 0 means 1 */
    unsigned flags;
    /* Bit i: the shape rule reads the values of input i. */
    uint32_t shape_operands;
    /* For functions that several records share: which of them this is. */
    const void *variant;

    /* Checks types, shapes and attributes, and sets each output's dtype and shape. It is called
     * before a run, when the inputs' types and ranks are known but their dimensions may not be and
     * `data` is NULL unless constant: it then leaves unknown what it cannot tell, the rank
     * included. It is called again for each new shape, with every dimension known and the shape
     * operands' data present, and must then leave nothing unknown unless it sets is_dynamic. No
     * other input's data may decide a shape. */
    hr_status (*infer)(hr_call *call);

    /* The reference kernel. Tensors are row-major and aligned, except as the flags say. It
     * allocates nothing, checks every index that comes from data before it writes anything, and is
     * not called when all outputs are empty (unless dynamic). An operator with `view` needs none.
     */
    hr_status (*run)(const hr_call *call);

    /* For an operator whose outputs are views of input 0. `view` comes with the type and shape of
     * output `index`; this sets its strides from those of the input, and returns the offset of its
     * first element. The input is row-major unless `view_order` is set. */
    int64_t (*view)(const hr_call *call, int index, hr_tensor *view);
    /* Says that `view` takes any strides. Given the input's axes from outermost to innermost, it
     * gives those of the outputs that are most likely to need no copy. */
    void (*view_order)(const hr_node *node, const int *in_order, int *out_order);

    /* Emits the gradients of the inputs. NULL where there is no rule. */
    void (*gradient)(hr_backward *backward);

    /* Floating-point operations of one call, for the profile. NULL counts none. */
    double (*flops)(const hr_call *call);

    /* Whether HR_OP_DISCONTINUOUS or HR_OP_SINGULAR holds for this input of this node. NULL says
     * that it always does. */
    bool (*is_sensitive_to)(const hr_node *node, int input);

    /* What a stored tensor is to each input, for training: a letter of hr_role (train/roles.h) per
     * input, of which the last serves for any further ones. NULL where none is a parameter. */
    const char *roles;
    bool rearranges;     /* output 0 holds each element of input 0 once, and nothing else */
    bool keeps_channels; /* it treats all channels of input 0 alike, and takes any number of them */
    bool is_gradient;    /* only gradient rules emit it */
} hr_op;

static inline const hr_tensor *hr_call_input(const hr_call *call, int index) {
    return index < call->in_count ? call->in[index] : NULL;
}

static inline hr_tensor *hr_call_output(const hr_call *call, int index) {
    return index < call->out_count ? call->out[index] : NULL;
}

static inline bool hr_op_is_shape_operand(const hr_op *op, int index) {
    return index < 32 && (op->shape_operands >> index & 1);
}

/* Whether the kernel only copies the bytes of this input. */
static inline bool hr_op_moves_input(const hr_op *op, int index) {
    return (op->flags & HR_OP_MOVES_DATA) && (index == 0 || op->max_inputs == HR_VARIADIC);
}

/* Runs the shape rule, with the checks that all operators share. The outputs end row-major. The
 * message of a failure names the node. */
hr_status hr_call_infer(hr_call *call);
/* Runs the reference kernel of a call that has been inferred, widening f16 and bf16 around it. */
hr_status hr_call_run(const hr_call *call);
/* Output `index` of an operator with a `view`. Returns its offset from the input, in bytes. */
int64_t hr_call_view(const hr_call *call, int index, hr_tensor *out_view);

/* For shape rules: element `index` of a vector of sizes, which may be known only in part. Where it
 * is unknown this returns false, and gives a symbol or HR_UNKNOWN. */
bool hr_operand_size(const hr_tensor *operand, int64_t index, int64_t *out_size);

/* How hr_tensor.symbols holds an unknown dimension: added to this. */
#define HR_SYMBOL_BASE (-((int64_t)1 << 62))

static inline bool hr_is_encoded_symbol(int64_t element) {
    return element < HR_SYMBOL_BASE && element > HR_SYMBOL_BASE - INT32_MAX;
}

struct hr_body_runner {
    hr_status (*run)(hr_body_runner *self, const hr_node *node, const char *attribute,
                     const hr_tensor *const *inputs, hr_tensor *const *outputs);
};

/* Runs the subgraph in `attribute`, captures included among `inputs`. The outputs are resized, and
 * are none of the inputs. It fails if the run has been cancelled. */
static inline hr_status hr_run_body(const hr_call *call, const char *attribute,
                                    const hr_tensor *const *inputs, hr_tensor *const *outputs) {
    return call->bodies->run(call->bodies, call->node, attribute, inputs, outputs);
}

#endif
