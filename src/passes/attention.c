/* Finds attention as exporters spell it, and as ops/nn/attention_steps.c does. */
#include "ops/nn/attention.h"

#include <math.h>

#include "ops/shape/cache.h"
#include "passes/decoder.h"

enum { QUERY, KEY, VALUE, MASK, KEY_COUNTS, QUERY_STARTS };

typedef struct match {
    hr_value *in[HR_ATTENTION_INPUTS];
    hr_attention_settings settings;
    bool saves_copies;
} match;

static const int64_t *dims_of(const hr_value *value) {
    return value->tensor.shape.dims;
}

static int count_readers(const hr_value *value) {
    int count = 0;
    for (const hr_use *use = value->uses; use; use = use->next)
        count += !use->node || !(use->node->op->flags & HR_OP_READS_SHAPE_ONLY);
    return count;
}

/* The node that makes a value which nothing else needs. */
static const hr_node *step_of(const hr_value *value, const char *op) {
    return count_readers(value) == 1 ? hr_made_by(value, op) : NULL;
}

static bool is_number(const hr_value *value, double number) {
    double found;
    return hr_value_scalar(value, &found) && found == number;
}

static bool are_axes(const hr_value *axes, int64_t first, int64_t count) {
    bool are_equal = axes && axes->tensor.data && hr_shape_count(&axes->tensor.shape) == count;
    for (int64_t i = 0; are_equal && i < count; i++)
        are_equal = hr_tensor_int(&axes->tensor, i) == first + i;
    return are_equal;
}

/* The input of an Unsqueeze that adds `count` axes from `first` on, or NULL. */
static hr_value *squeezed(const hr_value *value, int64_t first, int64_t count) {
    const hr_node *node = hr_made_by(value, "Unsqueeze");
    return node && are_axes(node->inputs[1], first, count) ? node->inputs[0] : NULL;
}

/* Looks past products with numbers, and multiplies those into `scale`. Very large or small ones may
 * be there to keep a result in range. */
static hr_value *unscaled(hr_value *value, double *scale) {
    const hr_node *product = hr_made_by(value, "Mul"),
                  *node = product ? product : hr_made_by(value, "Div");
    for (int side = 0; node && side < (product ? 2 : 1); side++) {
        double factor;
        if (!hr_value_scalar(node->inputs[1 - side], &factor) ||
            !(factor >= 1e-3 && factor <= 1e3) || node->inputs[side]->tensor.shape.rank != 4)
            continue;
        *scale *= product ? factor : 1 / factor;
        return unscaled(node->inputs[side], scale);
    }
    return value;
}

/* How many times an Expand of [batch, heads, 1, length, size] repeats each head; negative if that
 * is not known. PyTorch passes the sizes through Where(sizes == -1, 1, sizes). */
static int64_t count_repeats(const hr_node *expand) {
    const hr_value *sizes = expand->inputs[1];
    const int64_t index = hr_shape_count(&sizes->tensor.shape) - 3;
    if (index < 0 || index > 2) return -1;
    const hr_node *where = hr_made_by(sizes, "Where");
    const hr_node *test = where ? hr_made_by(where->inputs[0], "Equal") : NULL;
    if (test && test->inputs[0] == where->inputs[2] && test->inputs[1]->tensor.data &&
        hr_shape_equal(&test->inputs[0]->tensor.shape, &sizes->tensor.shape) &&
        hr_shape_equal(&test->inputs[1]->tensor.shape, &sizes->tensor.shape) &&
        hr_tensor_int(&test->inputs[1]->tensor, index) < 0)
        sizes = where->inputs[2];
    int64_t repeats;
    return hr_operand_size(&sizes->tensor, index, &repeats) ? repeats : -1;
}

/* What `heads` repeats each head of, or NULL. */
static hr_value *unrepeated(const hr_value *heads) {
    const hr_node *merge = hr_made_by(heads, "Reshape");
    const hr_node *expand = merge ? hr_made_by(merge->inputs[0], "Expand") : NULL;
    hr_value *x = expand ? squeezed(expand->inputs[0], 2, 1) : NULL;
    if (!x || x->tensor.shape.rank != 4) return NULL;
    hr_shape repeated = x->tensor.shape;
    const int64_t repeats = count_repeats(expand);
    if (repeats < 1 || repeats > INT16_MAX || repeated.dims[1] < 1) return NULL;
    repeated.dims[1] *= repeats;
    return hr_shape_equal(&repeated, &heads->tensor.shape) ? x : NULL;
}

/* Whether `value` is 0, 1, 2... up to the length of `heads`. */
static bool are_positions(const hr_value *value, const hr_value *heads) {
    const hr_node *range = hr_made_by(value, "Range");
    if (!range || value->tensor.dtype != HR_I64 || !is_number(range->inputs[0], 0) ||
        !is_number(range->inputs[2], 1))
        return false;
    int64_t end;
    const bool is_known = hr_operand_size(&range->inputs[1]->tensor, 0, &end);
    return end == dims_of(heads)[2] && is_known == (end >= 0);
}

static hr_value *per_entry(const hr_value *value) {
    if (value->tensor.data && hr_shape_count(&value->tensor.shape) == 1) return (hr_value *)value;
    hr_value *numbers = squeezed(value, 1, 3);
    return numbers && numbers->tensor.shape.rank == 1 ? numbers : NULL;
}

/* Of key - (query + starts), gives the starts. */
static hr_value *starts_of_distances(const match *m, const hr_value *distances) {
    const hr_node *difference = hr_made_by(distances, "Sub");
    const hr_node *sum = difference ? hr_made_by(difference->inputs[1], "Add") : NULL;
    const hr_value *rows = sum ? squeezed(sum->inputs[0], 1, 1) : NULL;
    if (!rows || !are_positions(rows, m->in[QUERY]) ||
        !are_positions(difference->inputs[0], m->in[KEY]))
        return NULL;
    return per_entry(sum->inputs[1]);
}

/* Takes a boolean mask apart into counts and windows, if that is all that it is. */
static bool match_key_range(match *m, const hr_value *is_seen) {
    const hr_node *both = hr_made_by(is_seen, "And"), *count = hr_made_by(is_seen, "Less");
    if (both) return match_key_range(m, both->inputs[0]) && match_key_range(m, both->inputs[1]);
    if (count)
        return !m->in[KEY_COUNTS] && are_positions(count->inputs[0], m->in[KEY]) &&
               (m->in[KEY_COUNTS] = per_entry(count->inputs[1]));
    const hr_node *right = hr_made_by(is_seen, "LessOrEqual");
    const hr_node *test = right ? right : hr_made_by(is_seen, "GreaterOrEqual");
    hr_value *starts = test ? starts_of_distances(m, test->inputs[0]) : NULL;
    int64_t *window = right ? &m->settings.right_window : &m->settings.left_window;
    double bound;
    if (!starts || *window >= 0 || !hr_value_scalar(test->inputs[1], &bound) ||
        fabs(bound) > INT32_MAX || (m->in[QUERY_STARTS] && m->in[QUERY_STARTS] != starts))
        return false;
    m->in[QUERY_STARTS] = starts;
    *window = (int64_t)(right ? bound : -bound);
    return *window >= 0;
}

/* The condition of Where(condition, 0, -inf), or NULL. */
static hr_value *condition_of_bias(const hr_value *bias) {
    const hr_node *where = hr_made_by(bias, "Where");
    return where && is_number(where->inputs[1], 0) && is_number(where->inputs[2], -INFINITY)
               ? where->inputs[0]
               : NULL;
}

static void match_bias(match *m, hr_value *bias) {
    const hr_node *sum = hr_made_by(bias, "Add");
    const hr_value *is_seen = condition_of_bias(sum ? sum->inputs[1] : bias);
    match with_range = *m;
    if (is_seen && match_key_range(&with_range, is_seen)) {
        *m = with_range;
        m->saves_copies = true;
        if (!sum) return;
        bias = sum->inputs[0];
    }
    hr_value *condition = condition_of_bias(bias);
    m->in[MASK] = condition ? condition : bias;
}

static bool swaps_last_axes(const hr_node *transpose) {
    const int64_t *order;
    return transpose && hr_attr_ints(transpose, "perm", &order) == 4 && order[0] == 0 &&
           order[1] == 1 && order[2] == 3;
}

/* The scores before the mask. */
static bool match_scores(match *m, hr_value *scores) {
    double cap = 1, scale = 1;
    const hr_node *tanh = step_of(unscaled(scores, &cap), "Tanh");
    if (count_readers(scores) != 1) return false;
    const hr_node *product = step_of(unscaled(tanh ? tanh->inputs[0] : scores, &scale), "MatMul");
    if (!product || product->inputs[0]->tensor.shape.rank != 4) return false;
    const hr_node *swap = hr_made_by(unscaled(product->inputs[1], &scale), "Transpose");
    if (!swaps_last_axes(swap)) return false;
    m->in[QUERY] = unscaled(product->inputs[0], &scale);
    m->in[KEY] = unscaled(swap->inputs[0], &scale);
    m->settings.softcap = tanh ? cap : 0;
    m->settings.scale = tanh ? scale * cap : scale;
    return true;
}

/* Looks past Where(test, 0, weights) to the softmax. `out_bias` is what the test looked at. */
static const hr_node *match_guard(match *m, const hr_value *weights, const hr_value **out_bias) {
    const hr_node *where = step_of(weights, "Where");
    m->settings.guard = HR_ZERO_NO_ROWS;
    if (!where || !is_number(where->inputs[1], 0)) return step_of(weights, "Softmax");
    const hr_node *nan = step_of(where->inputs[0], "IsNaN"),
                  *equal = hr_made_by(where->inputs[0], "Equal");
    weights = where->inputs[2];
    if (nan && nan->inputs[0] == weights && count_readers(weights) == 2) {
        m->settings.guard = HR_ZERO_NAN_ROWS;
        return hr_made_by(weights, "Softmax");
    }
    const hr_node *best = equal ? hr_made_by(equal->inputs[0], "ReduceMax") : NULL;
    if (!best || !is_number(equal->inputs[1], -INFINITY) ||
        !are_axes(hr_node_input(best, 1), -1, 1) || !hr_attr_int(best, "keepdims", 1))
        return NULL;
    m->settings.guard = HR_ZERO_MASKED_ROWS;
    *out_bias = best->inputs[0];
    return step_of(weights, "Softmax");
}

static bool is_cache(const hr_value *x) {
    const hr_node *widening = hr_made_by(x, "Cast");
    if (widening) x = widening->inputs[0];
    return !x->is_constant && (!x->producer || hr_is_cache_update(x->producer));
}

static void take_keys_in_place(match *m) {
    hr_value *keys = unrepeated(m->in[KEY]), *values = unrepeated(m->in[VALUE]);
    if (keys && values && dims_of(keys)[1] == dims_of(values)[1]) {
        m->in[KEY] = keys;
        m->in[VALUE] = values;
        m->saves_copies = true;
    }
    m->saves_copies |= is_cache(m->in[KEY]) && is_cache(m->in[VALUE]) && !is_cache(m->in[QUERY]);
}

/* Whether MatMul and Add would stretch `size` to `other`, which the operator does not. */
static bool is_stretched(int64_t size, int64_t other) {
    return size == 1 && other > 1;
}

static bool fits_operator(const match *m, const hr_value *result) {
    const int64_t *query = dims_of(m->in[QUERY]), *key = dims_of(m->in[KEY]),
                  *value = dims_of(m->in[VALUE]);
    for (int axis = 0; axis < 3; axis++)
        if (is_stretched(query[axis], dims_of(result)[axis])) return false;
    return key[1] > 0 && key[1] == value[1] && !is_stretched(key[2], value[2]) &&
           !is_stretched(query[1], key[1]);
}

/* Whether the keys and values were widened from one type, in which they are then read. */
static bool take_halves(hr_value **in) {
    const hr_node *keys = hr_made_by(in[KEY], "Cast"), *values = hr_made_by(in[VALUE], "Cast");
    if (!keys || !values || !hr_dtype_is_half(keys->inputs[0]->tensor.dtype) ||
        keys->inputs[0]->tensor.dtype != values->inputs[0]->tensor.dtype ||
        in[KEY]->tensor.dtype != HR_F32)
        return false;
    in[KEY] = keys->inputs[0];
    in[VALUE] = values->inputs[0];
    return true;
}

static hr_value *match_attention(hr_emitter *e, const hr_node *mix) {
    match m = {{[VALUE] = mix->inputs[1]}, {.left_window = -1, .right_window = -1}};
    const hr_value *tested_bias = NULL;
    const hr_node *softmax = match_guard(&m, mix->inputs[0], &tested_bias);
    if (!softmax || (hr_attr_int(softmax, "axis", -1) + 4) % 4 != 3 ||
        m.in[VALUE]->tensor.shape.rank != 4)
        return NULL;
    const hr_node *sum = step_of(softmax->inputs[0], "Add");
    hr_value *bias = NULL;
    for (int side = 0; sum && !bias && side < 2; side++)
        if (match_scores(&m, sum->inputs[side])) bias = sum->inputs[1 - side];
    if ((!bias && !match_scores(&m, softmax->inputs[0])) || (tested_bias && tested_bias != bias))
        return NULL;
    if (bias) match_bias(&m, bias);
    take_keys_in_place(&m);
    if (!m.saves_copies || !fits_operator(&m, mix->outputs[0])) return NULL;
    take_halves(m.in);
    for (int i = KEY_COUNTS; i <= QUERY_STARTS; i++)
        if (m.in[i] && m.in[i]->tensor.shape.rank != 1)
            m.in[i] = hr_emit_binary(e, "Reshape", m.in[i], HR_INTS(e, 1));
    return hr_emit_attention(e, m.in, m.settings);
}

hr_value *hr_find_attention(hr_emitter *e, const hr_node *node) {
    const hr_tensor *result = &node->outputs[0]->tensor;
    if (hr_node_is(node, "MatMul"))
        return result->shape.rank == 4 && hr_dtype_is_float(result->dtype)
                   ? match_attention(e, node)
                   : NULL;
    if (!hr_node_is(node, HR_ATTENTION)) return NULL;
    hr_value *in[HR_ATTENTION_INPUTS];
    for (int i = 0; i < HR_ATTENTION_INPUTS; i++) in[i] = hr_node_input(node, i);
    return take_halves(in) ? hr_emit_attention(e, in, hr_attention_settings_of(node)) : NULL;
}
