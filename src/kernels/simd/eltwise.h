/* The elementwise program: a group of elementwise nodes as a short list of operations on blocks
 * that stay in L1. It runs as a step of its own, as a GEMM's prologue, and as an epilogue. */
#ifndef HR_KERNELS_SIMD_ELTWISE_H
#define HR_KERNELS_SIMD_ELTWISE_H

#include "kernels/simd/integer/microkernels.h"
#include "kernels/simd/simd.h"
#include "tensor/walk.h"

enum { HR_ELTWISE_OPERANDS = HR_WALK_OPERANDS - 1, HR_ELTWISE_LENGTH = 16, HR_NO_PORT = -1 };

/* A source is an operand's index, the sums of an epilogue's kernel, or an instruction's result. */
enum { HR_NO_SOURCE = -1, HR_SUMS = HR_ELTWISE_OPERANDS, HR_FIRST_RESULT };

typedef enum hr_opcode { HR_ACTIVATE, HR_COMBINE, HR_SELECT, HR_DEQUANTIZE, HR_QUANTIZE } hr_opcode;

typedef struct hr_instruction {
    hr_opcode opcode;
    int sources[3];
    union {
        hr_activation activation;
        hr_post_kind kind; /* of HR_COMBINE */
        hr_quantization quantization;
    };
    int block; /* the temporary one that takes its result */
} hr_instruction;

typedef struct hr_eltwise {
    int node,
        node_count; /* an epilogue's kernel node and the nodes after it; otherwise 0 and all */
    int operand_count, ports[HR_ELTWISE_OPERANDS];
    int length, block_count;
    hr_instruction code[HR_ELTWISE_LENGTH];
    bool rounds; /* to integers, so that nothing more may be fused: check mode follows one tie */
    /* Of an epilogue. With a bias, that is operand 0, and the first instruction adds it. */
    int channel_axis;
    bool has_bias;
    unsigned abilities;
} hr_eltwise;

enum hr_eltwise_ability {
    HR_MAY_QUANTIZE = 1 << 0,  /* the result may be bytes */
    HR_HEAD_CLAMPS = 1 << 1,   /* the kernel applies an hr_epilogue_head's bias and clamp */
    HR_HEAD_RESIDUAL = 1 << 2, /* and its residual */
    HR_WHOLE_HEAD = HR_HEAD_CLAMPS | HR_HEAD_RESIDUAL
};

/* For `accepts`: compiles the step's one node and those that continue it, or returns false. */
bool hr_claim_eltwise(hr_step *step, unsigned abilities, hr_eltwise *out_program);
/* For `accepts`: adds `bias`, which may be NULL, and the nodes that continue the step's result. */
void hr_claim_epilogue(hr_step *step, hr_value *bias, int channel_axis, unsigned abilities,
                       hr_eltwise *out_program);
/* How many instructions read a source. */
int hr_eltwise_readers(const hr_eltwise *program, int source);

/* Part of a result that is seen as a matrix. */
typedef struct hr_region {
    int64_t row, rows, column, columns;
} hr_region;

/* A program at one shape. */
typedef struct hr_bound_eltwise {
    const hr_simd *simd;
    const hr_binding *binding;
    const hr_eltwise *program;
    hr_walk walk; /* of the result and the operands; its last axis is the columns */
    int64_t columns, pitch;
    bool adds_bytes; /* it is the sum of two quantized tensors, which needs no floats in memory */
    /* The instructions before `first` are an epilogue's head. */
    int first, bias_port, residual_port;
    hr_epilogue_head clamp;
} hr_bound_eltwise;

/* For `reshape`. The columns are along `column_axis` of `result` or, if that is negative, as long
 * as the strides of the step's output allow. */
void hr_bind_eltwise(const hr_binding *binding, const hr_eltwise *program, const hr_shape *result,
                     int column_axis, hr_bound_eltwise *e);

/* Runs the instructions from `first` on. `sums` and `y` start at the region, and may be the same.
 * Without data, `y` is the step's output. */
void hr_run_eltwise(const hr_bound_eltwise *e, hr_rows sums, hr_rows y, hr_region r);

#endif
