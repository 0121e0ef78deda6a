#include <inttypes.h>

#include "inputs/sources.h"

/* The sizes that flags give; the library chooses the rest. */
static input_shape given_shape(const input_request *request) {
    const char *name = hr_port_name(request->port);
    input_shape shape = request->shape;
    if (shape.rank < 0)
        fail("the model declares no shape for input '%s': give one, as in --shape %s=1x3x224x224",
             name, name);
    if (request->has_shape_flag) return shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = hr_port_dim(request->port, axis);
    const size_t levels = request->lod_levels;
    if (levels && shape.rank > 0 && shape.dims[0] < 0)
        shape.dims[0] = request->lod[levels - 1][request->lod_counts[levels - 1] - 1];
    return shape;
}

/* Takes `like`, and returns a tensor of its shape and LoD that holds the value of --fill. */
static hr_tensor *fill_like(hr_tensor *like, const input_request *request) {
    hr_tensor *tensor;
    require(hr_tensor_convert(like, HR_F64, HR_ROW_MAJOR, &tensor));
    hr_tensor_release(like);
    double *values = hr_tensor_data(tensor);
    for (int64_t i = 0, count = hr_tensor_count(tensor); i < count; i++) values[i] = request->fill;
    return convert_input(tensor, input_dtype(request->port), request->port, "--fill");
}

hr_tensor *make_up_input(const model_session *session, const input_request *request) {
    const char *name = hr_port_name(request->port);
    const input_shape shape = given_shape(request);
    size_t index = 0;
    while (hr_model_input(session->model, index) != request->port) index++;
    unsigned guessed;
    hr_tensor *tensor;
    if (hr_model_make_up_input(session->model, session->inputs, index, shape.rank, shape.dims,
                               &guessed, &tensor) != HR_OK)
        fail("input '%s': %s", name, hr_last_error());
    for (int axis = 0; axis < shape.rank; axis++)
        if (guessed >> axis & 1)
            notice("took %" PRId64 " for the dynamic axis %d of input '%s'; --shape sets it",
                   hr_tensor_dims(tensor)[axis], axis, name);
    return request->has_fill ? fill_like(tensor, request) : tensor;
}
