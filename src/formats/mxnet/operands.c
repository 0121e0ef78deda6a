/* A node's inputs, outputs and attributes, and compositions that several translations share. */
#include "formats/mxnet/params.h"
#include "formats/mxnet/translation.h"

enum { MOST_OUTPUTS = 1 << 16 };

hr_value *hr_mx_input(hr_mx_translation *t, int index) {
    if (index >= t->node->input_count)
        return HR_REFUSE(t->e, HR_BAD_FILE, "%d inputs; expected at least %d", t->node->input_count,
                         index + 1);
    hr_mx_entry entry = t->node->inputs[index];
    if (entry.index < entry.node->output_count) return entry.node->outputs[entry.index];
    return HR_REFUSE(t->e, HR_UNSUPPORTED, "it reads output %d of '%s', which has %d in inference",
                     entry.index, entry.node->name, entry.node->output_count);
}

static hr_value **allocate(hr_mx_translation *t, int64_t count) {
    hr_value **values = hr_pool_alloc(&t->symbol->pool, count, sizeof(hr_value *));
    if (!values) hr_emit_failure(t->e, HR_NO_MEMORY);
    return values;
}

hr_value **hr_mx_inputs(hr_mx_translation *t) {
    hr_value **values = allocate(t, t->node->input_count);
    for (int i = 0; values && i < t->node->input_count; i++) values[i] = hr_mx_input(t, i);
    return values;
}

hr_value *hr_mx_weight(hr_mx_translation *t, int index, const hr_shape *shape) {
    hr_value *weight = hr_mx_input(t, index);
    if (!weight->is_constant || hr_shape_may_equal(&weight->tensor.shape, shape)) return weight;
    return HR_REFUSE(t->e, HR_BAD_FILE, "weight '%s' has shape %s; expected %s", weight->name,
                     hr_shape_show(&weight->tensor.shape).text, hr_shape_show(shape).text);
}

hr_value **hr_mx_outputs(hr_mx_translation *t, int64_t count) {
    if (count < 1 || count > MOST_OUTPUTS) {
        HR_REFUSE(t->e, HR_BAD_FILE, "%" PRId64 " outputs; expected 1 to %d", count, MOST_OUTPUTS);
        return NULL;
    }
    t->node->output_count = (int)count;
    return t->node->outputs = allocate(t, count);
}

static void refuse(hr_mx_translation *t, const char *key, const char *expected) {
    const char *text = hr_mx_attr(t->node, key);
    HR_REFUSE(t->e, HR_BAD_FILE, "attribute %s is %s; expected %s", key, text ? text : "missing",
              expected);
}

static hr_real_list find_reals(void *translation, const char *key) {
    hr_mx_translation *t = translation;
    hr_real_list tuple;
    if (hr_mx_parse_tuple(hr_mx_attr(t->node, key), &tuple)) return tuple;
    refuse(t, key, "numbers");
    return (hr_real_list){0};
}

static hr_int_list find_ints(void *t, const char *key) {
    hr_real_list tuple = find_reals(t, key);
    hr_int_list list = {tuple.count};
    for (int i = 0; i < tuple.count; i++) {
        if (isnan(tuple.at[i]))
            list.at[i] = HR_NONE;
        else if (tuple.at[i] != floor(tuple.at[i]))
            refuse(t, key, "integers");
        else
            list.at[i] = (int64_t)fmax(fmin(tuple.at[i], INT32_MAX), INT32_MIN);
    }
    return list;
}

static const char *find_text(void *translation, const char *key) {
    const hr_mx_translation *t = translation;
    return hr_mx_attr(t->node, key);
}

const hr_attribute_format hr_mx_attribute_format = {find_ints, find_reals, find_text};

int64_t hr_mx_required(hr_mx_translation *t, const char *key) {
    if (!hr_mx_attr(t->node, key)) refuse(t, key, "an integer");
    return hr_get_int(t->attrs, key, 1);
}

hr_dtype hr_mx_dtype(hr_mx_translation *t, const char *key, hr_dtype fallback) {
    const char *name = hr_mx_attr(t->node, key);
    hr_dtype dtype = name ? hr_mx_dtype_of_name(name) : fallback;
    if (name && !dtype) refuse(t, key, "a type such as float32");
    return dtype;
}

hr_value *hr_mx_along(hr_emitter *e, hr_value *vector, hr_value *x, int64_t axis) {
    hr_value *ones = expand(e, HR_INTS(e, 1), shape_of(e, dims_after(e, x, axis)));
    return reshape_to(e, vector, HR_IN(HR_INTS(e, -1), ones));
}

hr_value *hr_mx_flatten(hr_emitter *e, hr_value *x) {
    return x->tensor.shape.rank == 2 ? x : hr_emit_unary(e, "Flatten", x);
}

hr_value *hr_mx_as_floats(hr_emitter *e, hr_value *x, hr_dtype dtype) {
    if (hr_dtype_is_float(x->tensor.dtype)) return x;
    if (x->tensor.dtype) return hr_emit_cast(e, x, dtype);
    /* Floor takes only floats. Once the type is known, all this folds away. */
    return cast_like(e, x, hr_emit_unary(e, "Floor", hr_emit_scalar_like(e, x, 0)));
}

bool hr_mx_is_numpy(const hr_mx_translation *t) {
    return strncmp(t->node->op, "_np", strlen("_np")) == 0;
}

hr_value *hr_mx_at_least_vector(hr_mx_translation *t, hr_value *x) {
    return x->tensor.shape.rank > 0 || hr_mx_is_numpy(t) ? x : expand(t->e, x, HR_INTS(t->e, 1));
}
