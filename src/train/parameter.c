#include "train/parameter.h"

#include <math.h>

#include "base/parse.h"
#include "ops/math/random.h"
#include "train/names.h"

const char *hr_parameter_path(const hr_parameter *parameter) {
    return parameter->paths && !hr_is_named_as_attribute(parameter->name) ? parameter->paths->path
                                                                          : parameter->name;
}

bool hr_parameter_matches(const hr_parameter *parameter, const char *pattern) {
    for (const hr_path_list *each = parameter->paths; each; each = each->next)
        if (hr_pattern_matches(pattern, each->path)) return true;
    return hr_pattern_matches(pattern, parameter->name);
}

bool hr_parameter_is_listed(const hr_parameter *parameter, const hr_train_settings *settings,
                            const char *list) {
    const char *pattern;
    for (size_t at = 0; (pattern = hr_train_list_next(settings, list, &at));)
        if (hr_parameter_matches(parameter, pattern)) return true;
    return false;
}

hr_tensor hr_parameter_view(const hr_parameter *parameter, const float *array) {
    hr_tensor view = hr_tensor_borrow(parameter->tensor);
    if (array && parameter->changes) view.data = (void *)(array + parameter->offset);
    return view;
}

hr_status hr_parameter_wrap(const hr_parameter *parameter, float *array, hr_tensor **out_tensor) {
    hr_tensor *tensor;
    HR_TRY(hr_tensor_new(&tensor));
    *tensor = hr_parameter_view(parameter, array);
    atomic_init(&tensor->references, 1);
    hr_status status =
        hr_buffer_wrap(tensor->data, hr_tensor_bytes(tensor), NULL, NULL, &tensor->buffer);
    if (status == HR_OK)
        *out_tensor = tensor;
    else
        hr_tensor_release(tensor);
    return status;
}

static double starting_centre(hr_role role) {
    if (role == HR_ROLE_SLOPE) return 0.25;
    return role == HR_ROLE_GAIN || role == HR_ROLE_FACTOR || role == HR_ROLE_OPERAND ||
           role == HR_ROLE_VARIANCE;
}

/* Weights get PyTorch's bound, and tables a deviation of 0.02. */
static double starting_bound(const hr_parameter *parameter) {
    if (parameter->role == HR_ROLE_TABLE) return 0.02 * sqrt(3);
    return parameter->role == HR_ROLE_WEIGHTS ? 1 / sqrt(fmax((double)parameter->fan_in, 1)) : 0;
}

hr_status hr_parameter_draw(hr_parameter *parameter, const hr_shape *shape, int64_t seed) {
    double centre = starting_centre(parameter->role), bound = starting_bound(parameter);
    parameter->is_drawn = true;
    hr_tensor_clear(parameter->tensor);
    HR_TRY(hr_tensor_resize(parameter->tensor, HR_F32, shape));
    uint64_t key = hr_random_bits((uint64_t)seed, 0);
    for (const char *c = parameter->name; *c; c++) key = hr_random_bits(key, (unsigned char)*c);
    float *values = parameter->tensor->data;
    for (int64_t i = 0, count = hr_shape_count(shape); i < count; i++)
        values[i] = (float)(centre + bound * (2 * hr_random_fraction(key, i) - 1));
    return HR_OK;
}
