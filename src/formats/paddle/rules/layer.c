/* Matrix multiplications, embeddings, normalisations and softmax. */
#include "formats/paddle/translation.h"

/* A shape that copies the first `count` dimensions and goes on with `rest`. */
static hr_value *keep_leading(hr_pd_translation *t, int count, hr_value *rest) {
    static const int64_t zeros[HR_MAX_RANK];
    return concat(t->e, 0, HR_IN(hr_emit_ints(t->e, zeros, count), rest));
}

static hr_value *as_matrix(hr_pd_translation *t, hr_value *x, int row_dims) {
    if (hr_pd_rank(t, x) == 2 && row_dims == 1) return x;
    return hr_emit(t->e, "Flatten", HR_IN(x), HR_ATTRS(hr_int("axis", row_dims)));
}

/* The dimensions of `x` from `row_dims` on are those that the matrix multiplies. */
static hr_value *multiply_rows(hr_pd_translation *t, hr_value *x, int row_dims, hr_value *matrix) {
    if (hr_pd_rank(t, x) != row_dims + 1)
        x = reshape(t->e, x, keep_leading(t, row_dims, dim_of(t->e, matrix, 0)));
    return matmul(t->e, x, matrix);
}

static hr_value *mul(hr_pd_translation *t, hr_value *x) {
    hr_value *y = hr_pd_input(t, "Y");
    int y_rank = hr_pd_rank(t, y),
        y_rows = hr_pd_axis(t, hr_get_int(t->attrs, "y_num_col_dims", 1), y_rank);
    int x_rows = hr_pd_axis(t, hr_get_int(t->attrs, "x_num_col_dims", 1), hr_pd_rank(t, x));
    hr_value *product = multiply_rows(t, x, x_rows, as_matrix(t, y, y_rows));
    if (y_rank == y_rows + 1) return product;
    return reshape(t->e, product, keep_leading(t, x_rows, dims_of(t->e, y, y_rows, y_rank)));
}

static hr_value *fully_connected(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    enum { PADDING = 4 };
    hr_value *weights = hr_pd_input(t, "W"), *bias = hr_pd_optional(t, "Bias");
    if (hr_get_int(t->attrs, "padding_weights", 0))
        weights = slice(e, slice(e, weights, 0, 0, -PADDING), 1, 0, -PADDING);
    hr_value *y = multiply_rows(
        t, x, hr_pd_axis(t, hr_get_int(t->attrs, "in_num_col_dims", 1), hr_pd_rank(t, x)), weights);
    if (bias) y = add(e, y, as_vector(e, bias));
    const char *activation = hr_get_text(t->attrs, "activation_type", "");
    if (strcmp(activation, "relu") == 0) return hr_emit_unary(e, "Relu", y);
    return *activation ? HR_REFUSE(t->e, HR_UNSUPPORTED,
                                   "the activation is '%s'; expected relu or none", activation)
                       : y;
}

static hr_value *transpose_if(hr_pd_translation *t, hr_value *x, const char *key) {
    return hr_get_int(t->attrs, key, 0) && hr_pd_rank(t, x) > 1 ? hr_pd_move_axis(t, x, -1, -2) : x;
}

static hr_value *scaled_matmul(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *a = transpose_if(t, x, "transpose_X|trans_x|transpose_x");
    hr_value *b =
        transpose_if(t, hr_pd_input(t, "Y"), "transpose_Y|trans_y|transpose_y|transpose_weight");
    hr_value *y = affine(e, matmul(e, a, b), hr_get_real(t->attrs, "alpha|Alpha", 1), 0);
    hr_value *addend = hr_pd_optional(t, "Input");
    return addend ? add(e, y, affine(e, addend, hr_get_real(t->attrs, "beta|Beta", 1), 0)) : y;
}

static hr_value *add_matmul(hr_pd_translation *t, hr_value *addend) {
    return scaled_matmul(t, hr_pd_input(t, "X"));
}

static hr_value *einsum(hr_pd_translation *t, hr_value *first) {
    int count;
    hr_value **operands = hr_pd_input_list(t, "Operands", &count);
    return hr_emit(t->e, "Einsum", (hr_values){operands, count},
                   HR_ATTRS(hr_text("equation", hr_get_text(t->attrs, "equation", ""))));
}

static hr_value *embedding(hr_pd_translation *t, hr_value *ids) {
    hr_emitter *e = t->e;
    hr_value *table = hr_pd_input(t, "W");
    int64_t padding = hr_get_int(t->attrs, "padding_idx", -1);
    /* Gather counts a negative id from the end, where Paddle refuses it. */
    hr_value *beyond = hr_emit_cast(e, squeeze(e, dim_of(e, table, 0), 0), ids->tensor.dtype);
    hr_value *rows = where(e, with_number(e, "Less", ids, 0), subtract(e, ids, beyond), ids);
    hr_value *y = gather(e, table, 0, rows);
    if (padding == -1) return y;
    hr_value *is_padding = unsqueeze(e, with_number(e, "Equal", ids, (double)padding), -1);
    return where(e, is_padding, hr_emit_scalar_like(e, y, 0), y);
}

static hr_value *lookup_table(hr_pd_translation *t, hr_value *ids) {
    return embedding(t, hr_pd_rank(t, ids) > 1 ? squeeze(t->e, ids, -1) : ids);
}

static hr_value *softmax(hr_pd_translation *t, hr_value *x) {
    return hr_emit(t->e, t->rule->variant, HR_IN(x),
                   HR_ATTRS(hr_int("axis", hr_get_int(t->attrs, "axis", -1))));
}

/* A scale or a bias for each channel, which is `neutral` where the operator has none. */
static hr_value *per_channel(hr_pd_translation *t, hr_value *x, const char *key, double neutral) {
    hr_emitter *e = t->e;
    hr_value *given = hr_pd_optional(t, key);
    if (given) return given;
    hr_value *mean = hr_pd_optional(t, "Mean");
    return expand(e, hr_emit_scalar_like(e, x, neutral),
                  mean ? dim_of(e, mean, 0) : dim_of(e, x, 1));
}

static hr_attr epsilon(hr_pd_translation *t) {
    return hr_float("epsilon", hr_get_real(t->attrs, "epsilon", 1e-5));
}

/* A layer made with use_global_stats=False goes by the batch's own statistics even in inference.
 * Paddle 2 cannot run it so, and is deployed with the stored ones folded in. */
static hr_value *batch_norm(hr_pd_translation *t, hr_value *x) {
    bool uses_batch = t->program->is_pir && hr_get_int(t->attrs, "trainable_statistics", 0) &&
                      !hr_get_int(t->attrs, "use_global_stats", 0);
    hr_value *results[3];
    x = hr_pd_channels_first(t, x);
    hr_emit_many(t->e, "BatchNormalization",
                 HR_IN(x, per_channel(t, x, "Scale", 1), per_channel(t, x, "Bias", 0),
                       hr_pd_input(t, "Mean"), hr_pd_input(t, "Variance")),
                 HR_ATTRS(epsilon(t), hr_int("training_mode", uses_batch)), results,
                 uses_batch ? 3 : 1);
    return hr_pd_channels_back(t, results[0]);
}

static hr_value *instance_norm(hr_pd_translation *t, hr_value *x) {
    return hr_emit(t->e, "InstanceNormalization",
                   HR_IN(x, per_channel(t, x, "Scale", 1), per_channel(t, x, "Bias", 0)),
                   HR_ATTRS(epsilon(t)));
}

static hr_value *group_norm(hr_pd_translation *t, hr_value *x) {
    x = hr_pd_channels_first(t, x);
    hr_value *y =
        hr_emit(t->e, "GroupNormalization",
                HR_IN(x, per_channel(t, x, "Scale", 1), per_channel(t, x, "Bias", 0)),
                HR_ATTRS(epsilon(t), hr_int("num_groups", hr_get_int(t->attrs, "groups", 1))));
    return hr_pd_channels_back(t, y);
}

/* Paddle's scale and bias are flat, however many axes they cover. */
static hr_value *layer_norm(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int rank = hr_pd_rank(t, x),
        axis = hr_pd_axis(t, hr_get_int(t->attrs, "begin_norm_axis", 1), rank);
    hr_value *scale = hr_pd_optional(t, "Scale"), *bias = hr_pd_optional(t, "Bias");
    hr_value *dims = dims_of(e, x, axis, rank);
    if (!scale) scale = expand(e, hr_emit_scalar_like(e, x, 1), dims);
    if (axis < rank - 1) {
        scale = reshape(e, scale, dims);
        if (bias) bias = reshape(e, bias, dims);
    }
    return hr_emit(e, "LayerNormalization", HR_IN(x, scale, bias),
                   HR_ATTRS(epsilon(t), hr_int("axis", axis - rank)));
}

/* Paddle does not divide alpha by the window's size. */
static hr_value *local_response_norm(hr_pd_translation *t, hr_value *x) {
    int64_t size = hr_get_int(t->attrs, "n", 5);
    hr_value *y =
        hr_emit(t->e, "LRN", HR_IN(hr_pd_channels_first(t, x)),
                HR_ATTRS(hr_int("size", size),
                         hr_float("alpha", hr_get_real(t->attrs, "alpha", 1e-4) * (double)size),
                         hr_float("beta", hr_get_real(t->attrs, "beta", 0.75)),
                         hr_float("bias", hr_get_real(t->attrs, "k", 2))));
    return hr_pd_channels_back(t, y);
}

static hr_value *affine_channel(hr_pd_translation *t, hr_value *x) {
    int rank = hr_pd_is_channels_last(t) ? 1 : hr_pd_rank(t, x) - 1;
    hr_value *scaled = multiply(t->e, x, hr_pd_extend(t, hr_pd_input(t, "Scale"), rank));
    return add(t->e, scaled, hr_pd_extend(t, hr_pd_input(t, "Bias"), rank));
}

const hr_pd_rule hr_pd_layer_rules[] = {
    {"mul", "matmul_with_flatten", "X Y", .translate = mul},
    {"fc", "fc", "Input W Bias", .translate = fully_connected},
    {"matmul matmul_v2 bmm", "matmul bmm linear_v2", "X Y Input", .translate = scaled_matmul},
    {"addmm", "addmm baddbmm", "Input X Y", .translate = add_matmul},
    {"einsum", "einsum", "Operands", .translate = einsum},
    {"lookup_table", "", "Ids", .translate = lookup_table},
    {"lookup_table_v2", "embedding", "Ids W", .translate = embedding},
    {"softmax", "softmax", .translate = softmax, "Softmax"},
    {"log_softmax", "log_softmax", .translate = softmax, "LogSoftmax"},
    {"batch_norm sync_batch_norm", "batch_norm sync_batch_norm", "X Mean Variance Scale Bias", "Y",
     batch_norm},
    {"instance_norm", "instance_norm", "X Scale Bias", "Y", instance_norm},
    {"group_norm", "group_norm", "X Scale Bias", "Y", group_norm},
    {"layer_norm", "layer_norm", "X Scale Bias", "Y", layer_norm},
    {"lrn", "", .translate = local_response_norm},
    {"affine_channel", "affine_channel", "X Scale Bias", .translate = affine_channel},
    {0}};
