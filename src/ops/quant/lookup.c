/* LookUpBytes(x, table): any function of a byte. The table has an entry for each of the 256
 * patterns of bits, in their order as unsigned numbers. */
#include "ops/quant/lookup.h"
#include "base/parallel.h"
#include "ops/rules.h"

typedef struct job {
    const uint8_t *x, *table;
    uint8_t *y;
} job;

static void look_up_range(void *argument, int64_t begin, int64_t end, int thread) {
    enum { AT_ONCE = 8 };
    const job j = *(const job *)argument;
    for (; begin + AT_ONCE <= end; begin += AT_ONCE) {
        uint64_t keys, entries = 0;
        memcpy(&keys, j.x + begin, sizeof keys);
        for (int shift = 0; shift < 8 * AT_ONCE; shift += 8)
            entries |= (uint64_t)j.table[keys >> shift & UINT8_MAX] << shift;
        memcpy(j.y + begin, &entries, sizeof entries);
    }
    for (; begin < end; begin++) j.y[begin] = j.table[j.x[begin]];
}

void hr_look_up_bytes(const hr_tensor *y, const hr_tensor *x, const hr_tensor *table) {
    hr_parallel_for(hr_shape_count(&x->shape), 1, look_up_range,
                    &(job){x->data, table->data, y->data});
}

static hr_status infer(hr_call *call) {
    for (int i = 0; i < 2; i++) HR_TRY(hr_expect_type(call, i, HR_TYPE(HR_U8) | HR_TYPE(HR_I8)));
    hr_set_output(call, 0, call->in[1]->dtype, &call->in[0]->shape);
    return hr_expect_count(call, 1, HR_TABLE_ENTRIES);
}

static hr_status run(const hr_call *call) {
    hr_look_up_bytes(call->out[0], call->in[0], call->in[1]);
    return HR_OK;
}

const hr_op hr_lookup_ops[] = {
    {"LookUpBytes", "", 2, 2, .flags = HR_OP_NOT_ONNX | HR_OP_KEEPS_ROWS, .infer = infer,
     .run = run},
    {0},
};
