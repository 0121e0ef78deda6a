#include "graph/made_up.h"

#include <math.h>

#include "base/integer.h"
#include "graph/decoder.h"

/* For dynamic dimensions that nothing settles. The first two suit models that halve their input
 * five times. */
enum { GUESSED_SIDE = 224, GUESSED_LENGTH = 128, GUESSED_CHANNELS = 3, GUESSED_SEQUENCE = 16 };

typedef struct maker {
    const hr_graph *graph;
    hr_tensor *const *inputs;
    const hr_port *port;
    hr_input_role role;   /* HR_ROLE_OTHER unless the graph has a past */
    int64_t past, tokens; /* of a decoder */
    bool are_tokens_guessed;
} maker;

/* ---- Decoders ---- */

static int length_axis(hr_input_role role, int rank) {
    return role == HR_ROLE_PAST     ? rank - 2
           : role == HR_ROLE_TOKENS ? hr_min(1, rank - 1)
                                    : rank - 1;
}

/* As given or declared; negative where neither. */
static int64_t length_of(const maker *m, hr_input_role role) {
    for (int i = 0; i < m->graph->input_count; i++) {
        const hr_shape *shape = m->inputs[i] ? &m->inputs[i]->shape : &m->graph->inputs[i]->shape;
        const int axis = length_axis(role, shape->rank);
        if (hr_role_of(m->graph->inputs[i]) == role && axis >= 0 && shape->dims[axis] >= 0)
            return shape->dims[axis];
    }
    return -1;
}

/* Whether the present is as long as the past, whose length is then only its capacity. */
static bool has_fixed_cache(const hr_graph *graph) {
    const hr_port *past = graph->inputs[hr_find_role(graph, HR_ROLE_PAST)];
    const int axis = past->shape.rank - 2;
    for (const hr_use *use = past->value->uses; use; use = use->next)
        if (use->node && use->node->outputs[0]->tensor.shape.rank == past->shape.rank &&
            !use->node->op->view &&
            (hr_node_is(use->node, "TensorScatter") ||
             (past->shape.dims[axis] >= 0 && hr_node_is(use->node, "CacheUpdate"))))
            return true;
    return false;
}

/* A prompt with no past; or one token, where there is a past or the graph takes no more. */
static void settle_lengths(maker *m, int64_t free_size) {
    const int64_t total = length_of(m, HR_ROLE_MASK);
    const bool follows_prompt = hr_find_role(m->graph, HR_ROLE_ENCODER_PAST) >= 0 &&
                                hr_find_role(m->graph, HR_ROLE_HAS_PAST) < 0;
    m->past = has_fixed_cache(m->graph) ? 0 : length_of(m, HR_ROLE_PAST);
    m->tokens = hr_max(length_of(m, HR_ROLE_TOKENS), length_of(m, HR_ROLE_POSITIONS));
    m->are_tokens_guessed = m->tokens < 0 && total < 0;
    if (m->tokens < 0 && total >= 0) m->tokens = hr_max(total - hr_max(m->past, 0), 1);
    if (m->tokens < 0)
        m->tokens = m->past > 0 || follows_prompt ? 1 : free_size ? free_size : GUESSED_SEQUENCE;
    if (m->past < 0)
        m->past = total >= 0 ? hr_max(total - m->tokens, 0) : follows_prompt ? GUESSED_SEQUENCE : 0;
}

static int64_t size_in_decoder(const maker *m, int rank, int axis) {
    if (m->role == HR_ROLE_OTHER || axis != length_axis(m->role, rank)) return -1;
    if (m->role == HR_ROLE_TOKENS || m->role == HR_ROLE_POSITIONS) return m->tokens;
    if (m->role == HR_ROLE_MASK) return m->past + m->tokens;
    if (m->role != HR_ROLE_PAST) return -1;
    return has_fixed_cache(m->graph) ? hr_max(hr_max(length_of(m, HR_ROLE_PAST), m->tokens), 1)
                                     : m->past;
}

/* ---- Sizes ---- */

/* Dynamic dimensions go by name. Nameless ones go by place, as in ids and their mask. */
static bool is_same_size(const hr_port *port, int axis, const hr_port *other, int other_axis) {
    const char *name = port->dim_names[axis], *other_name = other->dim_names[other_axis];
    if (name || other_name) return name && other_name && strcmp(name, other_name) == 0;
    return axis == other_axis && port->shape.rank == other->shape.rank &&
           other->shape.dims[axis] < 0 && port->dim_hints[axis] == other->dim_hints[axis];
}

static int64_t size_in_other_input(const maker *m, int axis) {
    for (int i = 0; i < m->graph->input_count; i++) {
        const hr_port *other = m->graph->inputs[i];
        if (!m->inputs[i] || m->inputs[i]->shape.rank != other->shape.rank) continue;
        for (int other_axis = 0; other_axis < other->shape.rank; other_axis++)
            if (is_same_size(m->port, axis, other, other_axis))
                return m->inputs[i]->shape.dims[other_axis];
    }
    return -1;
}

static int64_t settled_size(const maker *m, int rank, int axis) {
    const hr_port *port = m->port;
    const bool is_declared = rank == port->shape.rank;
    if (is_declared && port->shape.dims[axis] >= 0) return port->shape.dims[axis];
    int64_t size = size_in_decoder(m, rank, axis);
    if (size < 0 && is_declared) size = size_in_other_input(m, axis);
    if (size < 0 && is_declared && port->dim_hints[axis] > 0) size = port->dim_hints[axis];
    const char *name = is_declared ? port->dim_names[axis] : NULL;
    const bool is_batch = axis == 0 ? !port->lod_levels : name && strcasestr(name, "batch");
    return size < 0 && is_batch ? 1 : size;
}

/* Images whose channels are dynamic have as many as the convolution that reads them. */
static int64_t channels_read_from(const hr_value *value) {
    for (const hr_use *use = value->uses; use; use = use->next)
        if (use->index == 0 && hr_node_is(use->node, "Conv") &&
            use->node->inputs[1]->tensor.shape.rank > 2)
            return use->node->inputs[1]->tensor.shape.dims[1] *
                   hr_clamp(hr_attr_int(use->node, "group", 1), 1, INT16_MAX);
    return -1;
}

static int64_t guessed_size(const maker *m, const hr_shape *shape, int axis, int64_t free_size) {
    if (axis == 1 && channels_read_from(m->port->value) > 0)
        return channels_read_from(m->port->value);
    if (free_size) return free_size;
    if (axis == 0) return GUESSED_SEQUENCE;
    if (shape->rank == 3 && axis == 1 && m->port->shape.dims[0] > 1)
        return 1; /* a recurrent state's batch */
    if (shape->rank != 4 || hr_role_of(m->port) == HR_ROLE_ENCODER_PAST) return GUESSED_LENGTH;
    const bool may_be_channels_last = shape->dims[3] == 1 || shape->dims[3] == 3;
    return axis == 1 && !may_be_channels_last ? GUESSED_CHANNELS : GUESSED_SIDE;
}

static hr_status choose_shape(const maker *m, hr_made_up *request) {
    hr_shape *shape = &request->shape;
    if (shape->rank < 0) *shape = m->port->shape;
    if (shape->rank < 0)
        return hr_fail(HR_INVALID, "the model declares no shape for input '%s'", m->port->name);
    request->guessed = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] >= 0) continue;
        const int64_t size = settled_size(m, shape->rank, axis);
        shape->dims[axis] = size < 0 ? guessed_size(m, shape, axis, request->free_size) : size;
        if (size < 0 || (m->role == HR_ROLE_TOKENS && axis == 1 && m->are_tokens_guessed))
            request->guessed |= 1u << axis;
    }
    return HR_OK;
}

/* ---- Values ---- */

/* The rows of a table that the value indexes, or 0. */
static int64_t rows_indexed_by(const hr_value *value, int depth) {
    int64_t rows = 0;
    for (const hr_use *use = value->uses; use && !rows; use = use->next) {
        const hr_node *node = use->node;
        if (!node) continue;
        bool looks_up = hr_node_is(node, "Embedding") ||
                        (hr_node_is(node, "Gather") && hr_attr_int(node, "axis", 0) == 0);
        if (looks_up && use->index == 1 && node->inputs[0]->is_constant &&
            node->inputs[0]->tensor.shape.rank > 0)
            rows = node->inputs[0]->tensor.shape.dims[0];
        else if (depth > 0 && use->index == 0 && (node->op->view || hr_node_is(node, "Cast")))
            rows = rows_indexed_by(node->outputs[0], depth - 1);
    }
    return rows;
}

/* Elements are start + floor(noise * spread), or the noise itself, or start + their place in the
 * row. */
typedef struct pattern {
    double start, spread;
    bool is_noise, is_position;
} pattern;

/* Integers that index no table that we can see stay within any table. */
static pattern choose_pattern(const maker *m, const hr_tensor *tensor) {
    enum { LOOKUP_DEPTH = 4 };
    const char *name = m->port->name;
    const double past = (double)m->past, total = (double)(m->past + m->tokens);
    if (m->role == HR_ROLE_HAS_PAST) return (pattern){past > 0};
    if (m->role == HR_ROLE_PAST_LENGTH) return (pattern){past};
    if (m->role == HR_ROLE_TOTAL_LENGTH) return (pattern){total};
    if (m->role == HR_ROLE_LAST_POSITION) return (pattern){total - 1};
    if (tensor->dtype == HR_BOOL || strcasestr(name, "mask")) return (pattern){1};
    if (hr_dtype_is_float(tensor->dtype)) return (pattern){.is_noise = true};
    if (strcasestr(name, "type") || strcasestr(name, "segment")) return (pattern){0};
    if (strcasestr(name, "position")) return (pattern){past, .is_position = true};
    const int64_t rows = rows_indexed_by(m->port->value, LOOKUP_DEPTH);
    if (hr_dtype_size(tensor->dtype) == 1 && !rows)
        return (pattern){tensor->dtype == HR_I8 ? INT8_MIN : 0, UINT8_MAX + 1};
    if (rows)
        return (pattern){0,
                         fmin((double)rows, ldexp(1, 8 * (int)hr_dtype_size(tensor->dtype) - 1))};
    const bool is_count = hr_shape_count(&tensor->shape) == 1 || strcasestr(name, "len") ||
                          strcasestr(name, "size") || strcasestr(name, "shape");
    return is_count ? (pattern){1} : (pattern){0, 2};
}

static void fill(hr_tensor *tensor, pattern p, const char *name) {
    uint64_t state = 1; /* differs between inputs */
    for (; *name; name++) state = state * 31 + (unsigned char)*name;
    const int64_t row = tensor->shape.rank ? tensor->shape.dims[tensor->shape.rank - 1] : 1;
    for (int64_t i = 0, count = hr_shape_count(&tensor->shape); i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U; /* Knuth's generator */
        const double noise = (double)(state >> 40) / (1 << 24);
        hr_tensor_set_float(
            tensor, i,
            p.is_noise ? noise
                       : p.start + (p.is_position ? (double)(i % row) : floor(noise * p.spread)));
    }
}

static hr_status make_one_sequence(hr_tensor *tensor, int levels) {
    hr_tensor_share_lod(tensor, NULL);
    if (!levels || !tensor->shape.rank) return HR_OK;
    HR_TRY(hr_tensor_new(&tensor->lod));
    HR_TRY(hr_tensor_resize_items(tensor->lod, HR_ARRAY, HR_I64, (size_t)levels));
    for (int i = 0; i < levels; i++) {
        HR_TRY(hr_tensor_resize(tensor->lod->items[i], HR_I64, &(hr_shape){1, {2}}));
        int64_t *offsets = tensor->lod->items[i]->data;
        offsets[0] = 0;
        offsets[1] = i + 1 < levels ? 1 : tensor->shape.dims[0];
    }
    return HR_OK;
}

static hr_status make_up(const hr_graph *graph, hr_tensor *const *inputs, int index,
                         hr_made_up *request, int64_t most_elements, hr_tensor *tensor) {
    maker m = {graph, inputs, graph->inputs[index]};
    if (hr_find_role(graph, HR_ROLE_PAST) >= 0) {
        m.role = hr_role_of(m.port);
        settle_lengths(&m, request->free_size);
    }
    HR_TRY(choose_shape(&m, request));
    if (!hr_shape_fits(&request->shape) || hr_shape_count(&request->shape) > most_elements)
        return hr_fail(HR_INVALID, "input '%s' would be %s, which is too large", m.port->name,
                       hr_shape_show(&request->shape).text);
    HR_TRY(hr_tensor_resize(tensor, m.port->dtype ? m.port->dtype : HR_F32, &request->shape));
    fill(tensor, choose_pattern(&m, tensor), m.port->name);
    return make_one_sequence(tensor, m.port->lod_levels);
}

hr_status hr_make_up_input(const hr_graph *graph, hr_tensor *const *inputs, int index,
                           hr_made_up *request, hr_tensor *tensor) {
    return make_up(graph, inputs, index, request, HR_MAX_ELEMENTS, tensor);
}

hr_status hr_make_up_all(const hr_graph *graph, int64_t free_size, hr_tensor **inputs) {
    enum { MOST_ELEMENTS = 1 << 24 };
    for (int i = 0; i < graph->input_count; i++) {
        const hr_port *port = graph->inputs[i];
        if (inputs[i]) continue;
        hr_made_up request = {port->shape.rank < 0 ? (hr_shape){2, {HR_UNKNOWN, HR_UNKNOWN}}
                                                   : port->shape,
                              free_size};
        hr_tensor *tensor;
        HR_TRY(hr_tensor_new(&tensor));
        tensor->kind = HR_ABSENT;
        hr_status status = port->is_optional ? HR_OK
                           : port->kind != HR_DENSE
                               ? hr_fail(HR_INVALID, "input '%s' cannot be made up", port->name)
                               : make_up(graph, inputs, i, &request, MOST_ELEMENTS, tensor);
        inputs[i] = tensor;
        HR_TRY(status);
    }
    return HR_OK;
}
