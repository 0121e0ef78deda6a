#include <inttypes.h>
#include <string.h>

#include "inputs/sources.h"
#include "values.h"

/* For free sizes that nothing settles. Both suit models that halve their input five times. */
enum { GUESSED_SIDE = 224, GUESSED_LENGTH = 128, GUESSED_CHANNELS = 3, GUESSED_SEQUENCE = 16 };

/* Free sizes go by name. Nameless ones go by place, as in ids and their mask. */
static bool is_same_size(const hr_port *port, int axis, const hr_port *other, int other_axis) {
    const char *name = hr_port_dim_name(port, axis),
               *other_name = hr_port_dim_name(other, other_axis);
    if (name || other_name) return name && other_name && strcmp(name, other_name) == 0;
    return axis == other_axis && hr_port_rank(port) == hr_port_rank(other) &&
           hr_port_dim(other, axis) < 0 &&
           hr_port_dim_hint(port, axis) == hr_port_dim_hint(other, axis);
}

static int64_t size_in_other_input(const model_session *session, const hr_port *port, int axis) {
    for (size_t i = 0; i < session->input_count; i++) {
        const hr_port *other = hr_model_input(session->model, i);
        const hr_tensor *tensor = session->inputs[i];
        if (!tensor || hr_tensor_rank(tensor) != hr_port_rank(other)) continue;
        for (int other_axis = 0; other_axis < hr_port_rank(other); other_axis++)
            if (is_same_size(port, axis, other, other_axis))
                return hr_tensor_dims(tensor)[other_axis];
    }
    return -1;
}

static int64_t settled_size(const model_session *session, const input_request *request, int axis) {
    if (request->has_shape_flag || hr_port_dim(request->port, axis) >= 0)
        return request->shape.dims[axis];
    size_t levels = request->lod_levels;
    if (axis == 0 && levels) return request->lod[levels - 1][request->lod_counts[levels - 1] - 1];
    const char *name = hr_port_dim_name(request->port, axis);
    int64_t size = size_in_other_input(session, request->port, axis);
    if (size < 0) size = request->shape.dims[axis];
    bool is_batch =
        axis == 0 ? !hr_port_lod_levels(request->port) : name && strcasestr(name, "batch");
    return size < 0 && is_batch ? 1 : size;
}

static int64_t guessed_size(const input_shape *shape, int axis) {
    if (axis == 0) return GUESSED_SEQUENCE;
    if (shape->rank == 3 && axis == 1 && shape->dims[0] > 1)
        return 1; /* a recurrent state's batch */
    if (shape->rank != 4) return GUESSED_LENGTH;
    bool may_be_channels_last = shape->dims[3] == 1 || shape->dims[3] == 3;
    return axis == 1 && !may_be_channels_last ? GUESSED_CHANNELS : GUESSED_SIDE;
}

static hr_tensor *create_values(const model_session *session, const input_request *request) {
    const char *name = hr_port_name(request->port);
    input_shape shape = request->shape;
    if (shape.rank < 0)
        fail("the model declares no shape for input '%s': give one, as in --shape %s=1x3x224x224",
             name, name);
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = settled_size(session, request, axis);
        if (shape.dims[axis] >= 0) continue;
        shape.dims[axis] = guessed_size(&request->shape, axis);
        notice("took %" PRId64 " for the free axis %d of input '%s'; --shape sets it",
               shape.dims[axis], axis, name);
    }
    hr_tensor *tensor;
    hr_dtype dtype = input_dtype(request->port) == HR_F32 ? HR_F32 : HR_F64;
    if (hr_tensor_create(dtype, shape.rank, shape.dims, &tensor) != HR_OK)
        fail("input '%s': %s", name, hr_last_error());
    return tensor;
}

/* In [0, 1): the high bits of Knuth's 64-bit linear congruential generator. */
static double next_noise(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 40) / (1 << 24);
}

/* Elements are start + floor(noise * spread), or the noise itself, or their place in the row. */
typedef struct pattern {
    double start, spread;
    bool is_noise, is_position;
} value_pattern;

/* Nothing says how large a table the integers index, so they stay within any table. */
static value_pattern choose_pattern(const input_request *request, int64_t count) {
    const char *name = hr_port_name(request->port);
    hr_dtype dtype = input_dtype(request->port);
    if (request->has_fill) return (value_pattern){request->fill};
    if (dtype == HR_BOOL || strcasestr(name, "mask")) return (value_pattern){1};
    if (is_float(dtype)) return (value_pattern){.is_noise = true};
    if (strcasestr(name, "type") || strcasestr(name, "segment")) return (value_pattern){0};
    if (strcasestr(name, "position")) return (value_pattern){.is_position = true};
    if (dtype == HR_U8) return (value_pattern){0, UINT8_MAX + 1};
    if (dtype == HR_I8) return (value_pattern){INT8_MIN, UINT8_MAX + 1};
    return count == 1 || strcasestr(name, "len") ? (value_pattern){1} : (value_pattern){0, 2};
}

static void fill_values(hr_tensor *tensor, value_pattern pattern, uint64_t seed) {
    int rank = hr_tensor_rank(tensor);
    int64_t row_size = rank ? hr_tensor_dims(tensor)[rank - 1] : 1;
    bool is_single = hr_tensor_dtype(tensor) == HR_F32;
    void *data = hr_tensor_data(tensor);
    for (int64_t i = 0, count = hr_tensor_count(tensor); i < count; i++) {
        double value = next_noise(&seed);
        if (pattern.is_position)
            value = (double)(i % row_size);
        else if (!pattern.is_noise)
            value = pattern.start + (int)(value * pattern.spread);
        if (is_single)
            ((float *)data)[i] = (float)value;
        else
            ((double *)data)[i] = value;
    }
}

static void make_one_sequence(hr_tensor *tensor, size_t levels) {
    if (!levels || levels > MAX_LOD_LEVELS || !hr_tensor_rank(tensor)) return;
    const int64_t outer[] = {0, 1}, inner[] = {0, hr_tensor_dims(tensor)[0]},
                  *offsets[MAX_LOD_LEVELS];
    size_t counts[MAX_LOD_LEVELS];
    for (size_t level = 0; level < levels; level++) {
        offsets[level] = level + 1 < levels ? outer : inner;
        counts[level] = 2;
    }
    require(hr_tensor_set_lod(tensor, levels, offsets, counts));
}

hr_tensor *make_up_input(const model_session *session, const input_request *request) {
    hr_tensor *tensor = create_values(session, request);
    uint64_t seed = 1; /* differs between inputs, and not between runs */
    for (const char *letter = hr_port_name(request->port); *letter; letter++)
        seed = seed * 31 + (unsigned char)*letter;
    fill_values(tensor, choose_pattern(request, hr_tensor_count(tensor)), seed);
    tensor = convert_input(tensor, input_dtype(request->port), request->port, "--fill");
    make_one_sequence(tensor, (size_t)hr_port_lod_levels(request->port));
    return tensor;
}
