#include "support/small_network.h"

#include "base/map.h"
#include "tensor/tensor.h"

static hr_status make_up(hr_dtype dtype, int rank, const int64_t *dims, hr_tensor **out_tensor) {
    HR_TRY(hr_tensor_create(dtype, rank, dims, out_tensor));
    bool is_float = dtype == HR_F32 || dtype == HR_F64;
    for (int64_t i = 0; i < hr_tensor_count(*out_tensor); i++)
        hr_tensor_set_float(*out_tensor, i,
                            is_float ? (double)(i * 37 % 101 - 50) / 200 : (double)(i % 2));
    return HR_OK;
}

hr_status make_up_input(const hr_port *port, int64_t size, hr_tensor **out_tensor) {
    int64_t dims[HR_MAX_RANK] = {0};
    int rank = hr_port_rank(port) < 0 ? 1 : hr_port_rank(port);
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = hr_port_dim(port, axis) >= 0 ? hr_port_dim(port, axis) : axis ? size : 2;
    HR_TRY(make_up(hr_port_dtype(port), rank, dims, out_tensor));
    if (hr_port_lod_levels(port) != 1) return HR_OK;
    return hr_tensor_set_lod(*out_tensor, 1, (const int64_t *[]){(int64_t[]){0, dims[0]}},
                             (size_t[]){2});
}

typedef struct layer {
    const char *op, *attributes, *weights;
    int rank;
    int64_t dims[4];
} layer;

static hr_status add_layer(hr_builder *builder, const layer *l, hr_value **value) {
    hr_value *inputs[2] = {*value};
    if (l->weights) {
        hr_tensor *weights = NULL;
        HR_TRY(make_up(HR_F32, l->rank, l->dims, &weights));
        hr_status status = hr_builder_add_constant(builder, l->weights, weights, &inputs[1]);
        hr_tensor_release(weights);
        HR_TRY(status);
    }
    return hr_builder_add_operator(builder, l->op, l->attributes, inputs, l->weights ? 2 : 1, value,
                                   1);
}

static hr_status add_layers(hr_builder *builder) {
    static const layer layers[] = {
        {"Conv", "pads=1,1,1,1", "stem", 4, {8, 3, 3, 3}},
        {"Relu"},
        {"Conv", NULL, "mix", 4, {16, 8, 1, 1}},
        {"MaxPool", "kernel_shape=2,2 strides=2,2"},
        {"avg_pool", "global=1"},

        {"fc", NULL, "head", 2, {16, SMALL_NETWORK_CLASSES}},
    };
    hr_value *value = NULL;
    HR_TRY(hr_builder_add_input(builder, "x", HR_DENSE, HR_F32, 4, (int64_t[]){-1, 3, -1, -1}, 0,
                                &value));
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++)
        HR_TRY(add_layer(builder, &layers[i], &value));
    return hr_builder_add_output(builder, "y", value);
}

hr_status build_small_network(const hr_options *options, hr_model **out_model) {
    hr_builder *builder = NULL;
    HR_TRY(hr_builder_create(&builder));
    hr_status status = add_layers(builder);
    if (status == HR_OK) status = hr_builder_build(builder, options, out_model);
    hr_builder_release(builder);
    return status;
}

hr_status make_options(const char *const *settings, hr_options **out_options) {
    HR_TRY(hr_options_create(out_options));
    for (; *settings; settings += 2) HR_TRY(hr_options_set(*out_options, settings[0], settings[1]));
    return HR_OK;
}

uint64_t hash_tensor(uint64_t hash, const hr_tensor *tensor) {
    hash = hr_hash(hash, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t));
    for (size_t i = 0; i < tensor->item_count; i++) hash = hash_tensor(hash, tensor->items[i]);
    return tensor->kind == HR_DENSE ? hr_hash(hash, tensor->data, hr_tensor_bytes(tensor)) : hash;
}
