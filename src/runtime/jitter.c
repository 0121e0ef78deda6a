#include "runtime/jitter.h"

#include <math.h>

#include "kernels/plain.h"
#include "ops/math/random.h"
#include "ops/quant/blocks.h"

static const double f32_share = 1e-4, f64_share = 1e-10;

static _Thread_local int current_round;
static _Thread_local bool is_void;

void hr_set_jitter_round(int round) {
    current_round = round;
    is_void = false;
}

bool hr_reference_is_void(void) {
    return is_void;
}

/* Whether it has no more than 16 significant bits. */
static bool is_short(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & (((uint64_t)1 << 37) - 1)) == 0;
}

void hr_jitter(const hr_tensor *tensor, int round, int stream) {
    if (round == HR_NO_JITTER) return;
    for (size_t i = 0; i < tensor->item_count; i++) hr_jitter(tensor->items[i], round, stream);
    bool is_single = tensor->dtype == HR_F32;
    if (tensor->kind != HR_DENSE || (!is_single && tensor->dtype != HR_F64)) return;
    uint64_t key = hr_random_bits(hr_random_bits((round + 1) / 2, 0), stream);
    double share = (is_single ? f32_share : f64_share) * (round % 2 ? 1 : -1);
    float *singles = tensor->data;
    double *doubles = tensor->data;
    for (int64_t i = 0, count = hr_shape_count(&tensor->shape); i < count; i++) {
        double value = is_single ? singles[i] : doubles[i];
        if (is_short(value)) continue;
        value *= 1 + share * (2 * hr_random_fraction(key, i) - 1);
        if (is_single)
            singles[i] = (float)value;
        else
            doubles[i] = value;
    }
}

bool hr_may_quantize_input(const hr_node *node) {
    return hr_node_is(node, "MatMulNBits") && hr_block_weights_of(node).allows_int8;
}

void hr_jitter_as_bytes(const hr_tensor *tensor, int round) {
    enum { LONGEST_BLOCK = 128 };
    if (tensor->dtype != HR_F32) return;
    const uint64_t key = hr_random_bits(round, 0);
    float *values = tensor->data;
    for (int64_t first = 0, count = hr_shape_count(&tensor->shape); first < count;
         first += LONGEST_BLOCK) {
        const int64_t end = first + LONGEST_BLOCK < count ? first + LONGEST_BLOCK : count;
        float largest = 0;
        for (int64_t i = first; i < end; i++) largest = fmaxf(largest, fabsf(values[i]));
        for (int64_t i = first; i < end; i++)
            values[i] += largest / INT8_MAX * (float)(hr_random_fraction(key, i) - 0.5);
    }
}

static bool accepts(hr_step *step) {
    const hr_op *op = step->nodes[0]->op;
    return !op->view && !(op->flags & (HR_OP_MOVES_DATA | HR_OP_READS_SHAPE_ONLY)) &&
           hr_accept_any(step);
}

static hr_status reshape(hr_binding *binding) {
    return hr_plain_kernel.reshape(binding);
}

static bool is_finite(const hr_tensor *tensor) {
    int64_t count = hr_dtype_is_float(tensor->dtype) ? hr_shape_count(&tensor->shape) : 0;
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(hr_tensor_float(tensor, i))) return false;
    return true;
}

static bool voids_reference(const hr_binding *binding) {
    if (binding->step->nodes[0]->op->flags & HR_OP_QUANTIZES) return !is_finite(binding->in[0]);
    if (binding->out[0]->dtype != HR_F16 || is_finite(binding->out[0])) return false;
    for (int i = 0; i < binding->step->input_count; i++)
        if (!is_finite(binding->in[i])) return false;
    return true;
}

/* On a copy, as other steps read the activations too. */
static hr_status run_on_jittered_bytes(const hr_binding *binding) {
    hr_tensor *activations = binding->in[0], copy = {0};
    void *const data = activations->data;
    hr_status status = hr_tensor_assign(&copy, activations);
    if (status == HR_OK) {
        hr_jitter_as_bytes(&copy, current_round);
        activations->data = copy.data;
        status = hr_plain_kernel.run(binding);
        activations->data = data;
    }
    hr_tensor_clear(&copy);
    return status;
}

static hr_status run(const hr_binding *binding) {
    HR_TRY(current_round != HR_NO_JITTER && hr_may_quantize_input(binding->step->nodes[0])
               ? run_on_jittered_bytes(binding)
               : hr_plain_kernel.run(binding));
    is_void = is_void || voids_reference(binding);
    hr_jitter(binding->out[0], current_round, binding->step->nodes[0]->id);
    return HR_OK;
}

const hr_kernel hr_jitter_kernel = {
    .name = "plain",
    .provider = HR_PROVIDER_PLAIN,
    .accepts = accepts,
    .reshape = reshape,
    .run = run,
};
