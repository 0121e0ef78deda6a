#include "quant/samples.h"

#include "base/integer.h"
#include "graph/made_up.h"

hr_tensor **hr_tensors_create(int count) {
    return hr_alloc(count, sizeof(hr_tensor *));
}

void hr_tensors_release(hr_tensor **tensors, int count) {
    for (int i = 0; tensors && i < count; i++) hr_tensor_release(tensors[i]);
    hr_free(tensors);
}

int64_t hr_batch_size(const hr_graph *graph, hr_tensor *const *inputs) {
    for (int i = 0; i < graph->input_count; i++) {
        const hr_tensor *input = inputs[i];
        const hr_shape *declared = &graph->inputs[i]->shape;
        if (input->kind != HR_DENSE || input->lod || input->shape.rank < 2 ||
            input->shape.dims[0] != inputs[0]->shape.dims[0] ||
            (declared->rank > 0 && declared->dims[0] >= 0))
            return 1;
    }
    return graph->input_count ? hr_max(inputs[0]->shape.dims[0], 1) : 1;
}

hr_status hr_copy_samples(const hr_graph *graph, hr_tensor *const *inputs, int64_t size,
                          int64_t begin, int64_t end, hr_tensor **parts) {
    for (int i = 0; i < graph->input_count; i++) {
        HR_TRY(hr_tensor_new(&parts[i]));
        if (end - begin == size) {
            HR_TRY(hr_tensor_assign(parts[i], inputs[i]));
            continue;
        }
        hr_tensor view = hr_tensor_borrow(inputs[i]);
        view.data =
            (char *)view.data + begin * view.strides[0] * (int64_t)hr_dtype_size(view.dtype);
        view.shape.dims[0] = end - begin;
        HR_TRY(hr_tensor_assign(parts[i], &view));
    }
    return HR_OK;
}

hr_status hr_make_up_inputs(const hr_network *network, int attempt, hr_tensor **inputs) {
    const int64_t sizes[] = {
        64, network->layer_count ? network->layers[0].inputs : 1, 224, 32, 28, 112, 48, 256, 512,
        1};
    if (attempt >= HR_COUNT_OF(sizes)) return HR_UNSUPPORTED;
    return hr_make_up_all(network->graph, sizes[attempt], inputs);
}
