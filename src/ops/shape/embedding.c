/* Embedding(table, ids) looks up rows. Unlike Gather it refuses negative ids, gives zeros for
 * padding_idx, and can have sparse rows as its gradient. */
#include "ops/shape/rows.h"

static hr_status infer_embedding(hr_call *call) {
    HR_TRY(hr_expect_rank(call, 0, 2, 2));
    call->out[0]->dtype = call->in[0]->dtype;
    return hr_infer_axis_list(call, &call->in[0]->shape, &call->out[0]->shape);
}

static hr_status map_ids(const hr_call *call, const hr_shape *table, hr_row_map *out_map) {
    const hr_tensor *ids = call->in[1];
    for (int64_t i = 0, count = hr_shape_count(&ids->shape); i < count; i++) {
        int64_t id = hr_index_at(ids, i);
        if (id < 0 || id >= table->dims[0])
            return hr_fail(HR_INVALID,
                           "id %" PRId64 " is out of range for a table of %" PRId64 " rows", id,
                           table->dims[0]);
    }
    return hr_map_axis(call, table, out_map);
}

static int64_t padding_id(const hr_call *call) {
    return hr_attr_int(call->node, "padding_idx", -1);
}

static void zero_padding_rows(const hr_call *call, const hr_row_map *map, const hr_tensor *list) {
    int64_t padding = padding_id(call);
    size_t bytes = map->length * hr_dtype_size(list->dtype);
    for (int64_t i = 0; padding >= 0 && bytes && i < map->count; i++)
        if (map->rows[i] == padding) memset((char *)list->data + i * bytes, 0, bytes);
}

static hr_status run_embedding(const hr_call *call) {
    hr_row_map map;
    HR_TRY(map_ids(call, &call->in[0]->shape, &map));
    hr_take_rows(&map, call->out[0], call->in[0]);
    zero_padding_rows(call, &map, call->out[0]);
    return HR_OK;
}

static void embedding_gradient(hr_backward *b) {
    hr_value *shape = hr_emit_unary(b->emitter, "Shape", b->node->inputs[0]);
    b->in_grads[0] = hr_emit(b->emitter, "EmbeddingGrad",
                             HR_IN(b->out_grads[0], b->node->inputs[1], shape), b->node->attrs);
}

/* EmbeddingGrad(gradient, ids, shape of the table). */
static hr_status infer_embedding_grad(hr_call *call) {
    hr_shape table, list;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_count(call, 2, 2));
    HR_TRY(hr_shape_of_operand(call, 2, &table));
    if (table.rank < 0) HR_TRY(hr_shape_unknown(2, &table));
    HR_TRY(hr_infer_axis_list(call, &table, &list));
    call->is_dynamic = hr_attr_int(call->node, "sparse", 0);
    call->out[0]->kind = call->is_dynamic ? HR_SPARSE_ROWS : HR_DENSE;
    hr_set_output(call, 0, call->in[0]->dtype, &table);
    return hr_expect_shape(call, 0, &list);
}

/* The ids stay as they were fed, repeats included; the rows of padding are zeros. */
static hr_status give_sparse_rows(const hr_call *call, const hr_shape *table,
                                  const hr_row_map *map) {
    const hr_tensor *grad = call->in[0];
    hr_tensor *out = call->out[0];
    hr_dtype declared = call->node->outputs[0]->tensor.dtype; /* `grad` may have been widened */
    hr_dtype dtype = declared != HR_NO_DTYPE ? declared : grad->dtype;
    hr_tensor ids = hr_tensor_describe(HR_I64, &(hr_shape){1, {map->count}}, map->rows);
    HR_TRY(hr_tensor_resize_items(out, HR_SPARSE_ROWS, dtype, 2));
    out->shape = *table;
    HR_TRY(hr_tensor_assign(out->items[0], &ids));
    HR_TRY(hr_tensor_resize(out->items[1], dtype, &(hr_shape){2, {map->count, map->length}}));
    int64_t count = map->count * map->length;
    if (count) hr_convert_parallel(out->items[1]->data, dtype, grad->data, grad->dtype, count);
    zero_padding_rows(call, map, out->items[1]);
    return HR_OK;
}

static hr_status run_embedding_grad(const hr_call *call) {
    hr_shape table;
    hr_row_map map;
    HR_TRY(hr_shape_of_operand(call, 2, &table));
    HR_TRY(map_ids(call, &table, &map));
    if (call->is_dynamic) return give_sparse_rows(call, &table, &map);
    int64_t padding = padding_id(call);
    for (int64_t i = 0; i < map.count; i++)
        if (map.rows[i] == padding) map.rows[i] = -1;
    hr_tensor_fill(call->out[0], NULL);
    hr_put_rows(&map, call->out[0], call->in[0], HR_COMBINE_ADD);
    return HR_OK;
}

const hr_op hr_embedding_ops[] = {
    {"Embedding", "padding_idx:i sparse:i", 2, 2, .flags = HR_OP_MOVES_DATA | HR_OP_NOT_ONNX,
     .infer = infer_embedding, .run = run_embedding, .gradient = embedding_gradient, .roles = "t-"},
    {"EmbeddingGrad", "padding_idx:i sparse:i", 3, 3, .flags = HR_OP_NOT_ONNX,
     .shape_operands = 1 << 2, .infer = infer_embedding_grad, .run = run_embedding_grad,
     .is_gradient = true},
    {0},
};
