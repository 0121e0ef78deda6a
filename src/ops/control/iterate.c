/* Operators that run a body many times: Loop and Scan. */
#include "ops/control/array.h"
#include "ops/control/body.h"
#include "ops/control/carried.h"
#include "ops/math/random.h"
#include "ops/shape/scatter.h"
#include "tensor/copy.h"

/* The body takes [counter,] carried values, [planes of scanned inputs,] captures, and gives carried
 * values and then one plane of each stacked output. Loop's condition is its first carried value.
 *
 * The workspace holds two sets of carried values, written in turn; the newest plane of each
 * stacked output; and a log of each one's planes so far.
 *
 * A sequence that the body only appends to grows in the node's output. Each trip is given an empty
 * one in its place, so that its cost does not depend on the length. For the same reason, a value
 * that the body scatters into stays in the first set, as both its input and its output. */
typedef struct iteration {
    const hr_call *call;
    const hr_graph *body;
    int first_carried, carried_count, stacked_count;
    int64_t trips;
    hr_tensor *views; /* one per input of the body, for those that are made here */
    const hr_tensor **in;
    hr_tensor **out;
    hr_tensor **grown; /* per carried value: such an output, or NULL */
    size_t grown_bytes;
} iteration;

static void reserve_iteration(hr_call *call) {
    const hr_graph *body = hr_attr_graph(call->node, "body");
    call->scratch_bytes = body->input_count * (sizeof(hr_tensor) + sizeof(hr_tensor *)) +
                          2 * sizeof(hr_tensor *) * body->output_count;
}

static hr_tensor *newest_plane(const iteration *it, int stacked) {
    return it->call->workspace->items[2 * it->carried_count + stacked];
}

static hr_tensor *plane_log(const iteration *it, int stacked) {
    return newest_plane(it, it->stacked_count + stacked);
}

static hr_status start_growing(iteration *it) {
    hr_carried carried;
    for (int i = 0; i < it->carried_count; i++) it->grown[i] = NULL;
    if (!hr_carried_of(it->call->node, &carried)) return HR_OK;
    for (int i = 0; i < carried.count; i++) {
        int input = carried.first_input + i;
        if (it->in[input]->kind != HR_ARRAY || !hr_is_only_appended_to(&carried, i)) continue;
        HR_TRY(hr_tensor_assign(it->call->out[i], it->in[input]));
        it->grown[carried.first_output + i] = it->call->out[i];
        it->views[input] = (hr_tensor){.dtype = it->in[input]->dtype, .kind = HR_ARRAY};
        it->in[input] = &it->views[input];
    }
    return HR_OK;
}

/* The sequences of a loop count as one allocation, so that an endless one is stopped. */
static hr_status grow(iteration *it, hr_tensor *sequence, const hr_tensor *appended) {
    for (size_t i = 0; i < appended->item_count; i++) {
        HR_TRY(hr_array_append(sequence, appended->items[i]));
        it->grown_bytes += sizeof(hr_tensor) + hr_tensor_bytes(appended->items[i]);
    }
    size_t ceiling = hr_memory_set_ceiling(0);
    hr_memory_set_ceiling(ceiling);
    if (!ceiling || it->grown_bytes <= ceiling) return HR_OK;
    return hr_fail(HR_NO_MEMORY,
                   "its sequences have grown to %zu bytes, which is more than the "
                   "option run_bytes allows",
                   it->grown_bytes);
}

/* The body's inputs start as the node's own. */
static hr_status start_iteration(const hr_call *call, int first_carried, int carried_count,
                                 iteration *out_it) {
    const hr_graph *body = hr_attr_graph(call->node, "body");
    iteration it = {call,
                    body,
                    first_carried,
                    carried_count,
                    body->output_count - carried_count,
                    .views = call->scratch};
    it.in = (const hr_tensor **)(it.views + body->input_count);
    it.out = (hr_tensor **)(it.in + body->input_count);
    it.grown = it.out + body->output_count;
    HR_TRY(hr_tensor_resize_items(call->workspace, HR_ARRAY, HR_NO_DTYPE,
                                  2 * (size_t)body->output_count));
    for (int i = 0; i < body->input_count; i++) it.in[i] = call->in[i];
    for (int i = 0; i < it.stacked_count; i++) it.out[carried_count + i] = newest_plane(&it, i);
    *out_it = it;
    return start_growing(out_it);
}

/* Doubling keeps the total cost linear. */
static hr_status make_room_in_log(hr_tensor *log, size_t used, size_t needed) {
    if (log->buffer && log->buffer->size >= needed) return HR_OK;
    hr_buffer *larger;
    HR_TRY(hr_buffer_create(2 * needed, &larger));
    if (log->buffer) memcpy(larger->data, log->buffer->data, used);
    hr_buffer_release(log->buffer);
    log->buffer = larger;
    log->data = larger->data;
    return HR_OK;
}

/* A log has the type and shape of its first plane, and the others follow that in its buffer. */
static hr_tensor logged_plane(const hr_tensor *log, int64_t index) {
    return hr_tensor_describe(log->dtype, &log->shape,
                              hr_element_at(log, index * hr_shape_count(&log->shape)));
}

static hr_status log_plane(const iteration *it, int stacked) {
    const hr_tensor *plane = newest_plane(it, stacked);
    hr_tensor *log = plane_log(it, stacked);
    if (plane->kind != HR_DENSE)
        return hr_fail(HR_INVALID, "scan output %d is %s; expected a dense tensor", stacked,
                       hr_kind_name(plane->kind));
    if (it->trips == 0) HR_TRY(hr_tensor_resize(log, plane->dtype, &plane->shape));
    if (plane->dtype != log->dtype || !hr_shape_equal(&plane->shape, &log->shape))
        return hr_fail(HR_INVALID, "scan output %d is %s%s in iteration %" PRId64 "; it was %s%s",
                       stacked, hr_dtype_name(plane->dtype), hr_shape_show(&plane->shape).text,
                       it->trips, hr_dtype_name(log->dtype), hr_shape_show(&log->shape).text);
    size_t bytes = hr_tensor_bytes(log);
    HR_TRY(make_room_in_log(log, it->trips * bytes, (it->trips + 1) * bytes));
    hr_tensor place = logged_plane(log, it->trips);
    hr_tensor_copy(&place, plane);
    return HR_OK;
}

static hr_status run_trip(iteration *it) {
    for (int i = 0; i < it->carried_count; i++) {
        bool stays = hr_scatters_in_place(it->body->outputs[i]->value->producer);
        it->out[i] =
            it->call->workspace->items[(stays ? 0 : it->trips % 2) * it->carried_count + i];
    }
    uint64_t outer = hr_random_set_position(0);
    hr_random_set_position(hr_random_bits(outer, it->trips));
    hr_status status = hr_run_body(it->call, "body", it->in, it->out);
    hr_random_set_position(outer);
    HR_TRY(status);
    for (int i = 0; i < it->carried_count; i++) {
        if (it->grown[i])
            HR_TRY(grow(it, it->grown[i], it->out[i]));
        else
            it->in[it->first_carried + i] = it->out[i];
    }
    for (int i = 0; i < it->stacked_count; i++) HR_TRY(log_plane(it, i));
    it->trips++;
    return HR_OK;
}

/* What a plane would have been, where there was no iteration. Unknown sizes are 0. */
static hr_tensor declared_plane(const hr_port *port) {
    const hr_tensor *inferred = &port->value->tensor;
    hr_tensor plane = {.dtype = port->dtype != HR_NO_DTYPE ? port->dtype : inferred->dtype,
                       .shape = port->shape.rank >= 0 ? port->shape : inferred->shape};
    if (plane.dtype == HR_NO_DTYPE) plane.dtype = HR_F32;
    if (plane.shape.rank < 0) plane.shape.rank = 0;
    for (int i = 0; i < plane.shape.rank; i++) plane.shape.dims[i] = hr_max(plane.shape.dims[i], 0);
    return plane;
}

static hr_status give_stacked(const iteration *it, int stacked, int64_t wanted_axis,
                              bool is_reversed, hr_tensor *out) {
    hr_tensor planes = it->trips ? logged_plane(plane_log(it, stacked), 0)
                                 : declared_plane(it->body->outputs[it->carried_count + stacked]);
    int64_t stride = hr_shape_count(&planes.shape);
    int axis;
    HR_TRY(hr_resolve_axis(wanted_axis, planes.shape.rank + 1, &axis));
    HR_TRY(hr_shape_insert(&planes.shape, axis, it->trips));
    for (int i = planes.shape.rank - 1; i > axis; i--) planes.strides[i] = planes.strides[i - 1];
    planes.strides[axis] = is_reversed ? -stride : stride;
    if (is_reversed && it->trips) planes.data = hr_element_at(&planes, (it->trips - 1) * stride);
    return hr_tensor_assign(out, &planes);
}

/* The node's first outputs are the last `count` carried values. */
static hr_status give_carried(const iteration *it, int count) {
    for (int i = 0, carried = it->carried_count - count; i < count; i++, carried++)
        if (!it->grown[carried])
            HR_TRY(hr_tensor_assign(it->call->out[i], it->in[it->first_carried + carried]));
    return HR_OK;
}

/* How many inputs are left after the captures and `others`. */
static int64_t carried_inputs(const hr_call *call, int64_t others) {
    int64_t captures = hr_attr_int(call->node, "captures", 0);
    if (captures < 0 || captures > call->in_count || others < 0 || others > call->in_count)
        return -1;
    return call->in_count - captures - others;
}

static hr_status check_carried(const hr_call *call, int64_t count) {
    if (count < 0) return hr_fail(HR_INVALID, "%d inputs, which is too few", call->in_count);
    if (count <= call->out_count) return HR_OK;
    return hr_fail(HR_INVALID, "%d outputs; expected at least the %" PRId64 " carried values",
                   call->out_count, count);
}

enum { TRIP_COUNT, CONDITION, LOOP_CONTROLS };

static hr_status infer_loop(hr_call *call) {
    HR_TRY(check_carried(call, carried_inputs(call, LOOP_CONTROLS)));
    HR_TRY(hr_expect_inputs_from(call, LOOP_CONTROLS));
    reserve_iteration(call);
    return hr_expect_body(call, "body", call->in_count, call->out_count + 1);
}

/* A scalar, or a vector of one element where the body declares that. */
static void feed_control(iteration *it, int index, hr_dtype dtype, void *value) {
    hr_shape shape = {it->body->inputs[index]->shape.rank == 1, {1}};
    it->views[index] = hr_tensor_describe(dtype, &shape, value);
    it->in[index] = &it->views[index];
}

/* As in ONNX Runtime, the body's condition ends the loop even where the node is given none. */
static hr_status run_loop(const hr_call *call) {
    int64_t most = INT64_MAX, condition = 1;
    int carried = (int)carried_inputs(call, LOOP_CONTROLS);
    if (call->in[TRIP_COUNT])
        HR_TRY(hr_read_control(call->in[TRIP_COUNT], "the trip count", HR_I64, &most));
    if (call->in[CONDITION])
        HR_TRY(hr_read_control(call->in[CONDITION], "the condition", HR_BOOL, &condition));
    iteration it;
    bool goes_on = true;
    HR_TRY(start_iteration(call, CONDITION, carried + 1, &it));
    feed_control(&it, TRIP_COUNT, HR_I64, &it.trips);
    while (condition && it.trips < most) {
        feed_control(&it, CONDITION, HR_BOOL, &goes_on);
        HR_TRY(run_trip(&it));
        HR_TRY(hr_read_control(it.out[0], "the body's condition", HR_BOOL, &condition));
    }
    for (int i = 0; i < it.stacked_count; i++)
        HR_TRY(give_stacked(&it, i, 0, false, call->out[carried + i]));
    return give_carried(&it, carried);
}

/* Entry `index` of an attribute that defaults to zeros. */
static int64_t setting(const hr_call *call, const char *name, int index) {
    const int64_t *values;
    return index < hr_attr_ints(call->node, name, &values) ? values[index] : 0;
}

static hr_status check_settings(const hr_call *call, const char *name, int64_t expected) {
    const int64_t *values;
    int count = hr_attr_ints(call->node, name, &values);
    if (count == 0 || count == expected) return HR_OK;
    return hr_fail(HR_INVALID, "%s has %d entries; expected %" PRId64, name, count, expected);
}

static hr_status infer_scan(hr_call *call) {
    int64_t scanned = hr_attr_int(call->node, "num_scan_inputs", 0);
    if (scanned < 1)
        return hr_fail(HR_INVALID, "num_scan_inputs is %" PRId64 "; expected 1 or more", scanned);
    int64_t carried = carried_inputs(call, scanned);
    HR_TRY(check_carried(call, carried));
    HR_TRY(hr_expect_inputs_from(call, 0));
    HR_TRY(check_settings(call, "scan_input_axes", scanned));
    HR_TRY(check_settings(call, "scan_input_directions", scanned));
    HR_TRY(check_settings(call, "scan_output_axes", call->out_count - carried));
    HR_TRY(check_settings(call, "scan_output_directions", call->out_count - carried));
    reserve_iteration(call);
    return hr_expect_body(call, "body", call->in_count, call->out_count);
}

static hr_status read_scan_axis(const hr_call *call, const hr_tensor *input, int index,
                                int *out_axis) {
    if (input->kind != HR_DENSE)
        return hr_fail(HR_INVALID, "scan input %d is %s; expected a dense tensor", index,
                       hr_kind_name(input->kind));
    return hr_resolve_axis(setting(call, "scan_input_axes", index), input->shape.rank, out_axis);
}

/* Feeds the body the plane of scanned input `index` that the coming trip reads. */
static hr_status feed_plane(iteration *it, int index, int64_t length) {
    int position = it->carried_count + index, axis;
    const hr_tensor *input = it->call->in[position];
    HR_TRY(read_scan_axis(it->call, input, index, &axis));
    if (input->shape.dims[axis] != length)
        return hr_fail(HR_INVALID, "scan input %d has %" PRId64 " steps; the first has %" PRId64,
                       index, input->shape.dims[axis], length);
    bool is_reversed = setting(it->call, "scan_input_directions", index);
    it->views[position] =
        hr_tensor_plane(input, axis, is_reversed ? length - 1 - it->trips : it->trips);
    it->in[position] = &it->views[position];
    return HR_OK;
}

static hr_status run_scan(const hr_call *call) {
    int scanned = (int)hr_attr_int(call->node, "num_scan_inputs", 0);
    int carried = (int)carried_inputs(call, scanned), axis;
    iteration it;
    HR_TRY(start_iteration(call, 0, carried, &it));
    HR_TRY(read_scan_axis(call, call->in[carried], 0, &axis));
    int64_t length = call->in[carried]->shape.dims[axis];
    while (it.trips < length) {
        for (int i = 0; i < scanned; i++) HR_TRY(feed_plane(&it, i, length));
        HR_TRY(run_trip(&it));
    }
    for (int i = 0; i < it.stacked_count; i++)
        HR_TRY(give_stacked(&it, i, setting(call, "scan_output_axes", i),
                            setting(call, "scan_output_directions", i), call->out[carried + i]));
    return give_carried(&it, carried);
}

const hr_op hr_iterate_ops[] = {
    {"Loop", "body:g! captures:i", 0, HR_VARIADIC, HR_VARIADIC, .flags = HR_OP_HAS_BODIES,
     .infer = infer_loop, .run = run_loop},
    {"Scan",
     "body:g! captures:i num_scan_inputs:i! scan_input_axes:I scan_input_directions:I "
     "scan_output_axes:I scan_output_directions:I",
     1, HR_VARIADIC, HR_VARIADIC, .flags = HR_OP_HAS_BODIES, .infer = infer_scan, .run = run_scan},
    {0},
};
