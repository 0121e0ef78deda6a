/* Epilogues: the elementwise nodes that a kernel applies to its result before storing it. */
#ifndef HR_KERNELS_EPILOGUE_H
#define HR_KERNELS_EPILOGUE_H

#include "kernels/post_op.h"

enum { HR_EPILOGUE_OPS = 8 };

typedef struct hr_epilogue {
    int count;
    int channel_axis;
    hr_post_op ops[HR_EPILOGUE_OPS];
} hr_epilogue;

/* Whether the kernel can apply an operation. */
typedef bool hr_post_op_filter(const hr_post_op *op);

/* For `accepts`: adds to the step the chain of nodes that follows its result, and their operands as
 * ports. A NULL filter takes all. */
void hr_epilogue_claim(hr_step *step, int channel_axis, hr_post_op_filter *filter,
                       hr_epilogue *out_epilogue);

/* For `lay_out`, after output 0 has its format: full operands take that, and others are
 * row-major. */
void hr_epilogue_lay_out(hr_step *step, const hr_epilogue *epilogue);

/* For `reshape`: fails with HR_UNSUPPORTED if an operand turns out to enlarge the result. */
hr_status hr_epilogue_check(const hr_binding *binding, const hr_epilogue *epilogue);

#endif
