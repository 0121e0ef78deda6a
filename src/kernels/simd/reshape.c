/* Reshape without leaving the layout. Most reshapes merge or split one run of axes, such as height
 * and width, and are free wherever that run is in order in memory. */
#include "base/integer.h"
#include "kernels/simd/simd.h"

/* How many leading and trailing axes are expected to keep their sizes. */
typedef struct params {
    int leading, trailing;
} params;

static bool seem_equal(int64_t a, int64_t b) {
    return a == b || (a < 0 && b < 0);
}

/* A guess, since unknown sizes are taken to be equal; `reshape` checks it. */
static params find_kept_axes(const hr_shape *in, const hr_shape *out) {
    params p = {0};
    if (hr_shape_may_equal(in, out) && in->rank > 0 && in->dims[in->rank - 1] > 0 &&
        in->dims[in->rank - 1] == out->dims[in->rank - 1])
        return (params){in->rank - 1};
    int most = (int)hr_min(in->rank, out->rank) - 1;
    while (p.leading < most && seem_equal(in->dims[p.leading], out->dims[p.leading])) p.leading++;
    while (p.leading + p.trailing < most &&
           seem_equal(in->dims[in->rank - 1 - p.trailing], out->dims[out->rank - 1 - p.trailing]))
        p.trailing++;
    return p;
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    params *p = step->params;
    *p = find_kept_axes(&node->inputs[0]->tensor.shape, &node->outputs[0]->tensor.shape);
    if (p->leading + p->trailing == 0) return false;
    hr_step_add_input(step, node->inputs[0]);
    return true;
}

/* The new axes take the place of the run that changes. If that is not in order in memory, both
 * sides are row-major. */
static void lay_out(hr_step *step) {
    const params *p = step->params;
    hr_format format = step->inputs[0].format;
    int in_rank = step->inputs[0].value->tensor.shape.rank,
        out_rank = step->outputs[0].value->tensor.shape.rank;
    int order[HR_MAX_RANK], count = 0, run_end = in_rank - p->trailing;
    step->inputs[0].format = HR_ROW_MAJOR_FORMAT;
    for (int position = 0; position < in_rank; position++) {
        int axis = hr_format_axis(format, position);
        if (axis < p->leading || axis >= run_end)
            order[count++] = axis < p->leading ? axis : axis + out_rank - in_rank;
        else if (axis == p->leading)
            for (int made = axis; made < out_rank - p->trailing; made++) order[count++] = made;
        else if (position == 0 || hr_format_axis(format, position - 1) != axis - 1)
            return;
    }
    if (format.block) return;
    step->inputs[0].format = format;
    step->outputs[0].format = hr_format_of_order(order, out_rank);
}

static hr_status reshape(hr_binding *binding) {
    const params *p = binding->step->params;
    const hr_shape *in = &binding->in[0]->shape, *out = &binding->out[0]->shape;
    bool is_as_expected = true;
    for (int i = 0; i < p->leading; i++) is_as_expected &= in->dims[i] == out->dims[i];
    for (int i = 1; i <= p->trailing; i++)
        is_as_expected &= in->dims[in->rank - i] == out->dims[out->rank - i];
    if (!is_as_expected && !hr_format_is_row_major(binding->step->inputs[0].format))
        return hr_fail(HR_UNSUPPORTED, "it changes axes that seemed to stay");
    binding->view_offsets = hr_pool_alloc(binding->pool, 1, sizeof *binding->view_offsets);
    return binding->view_offsets ? HR_OK : HR_NO_MEMORY;
}

const hr_kernel hr_simd_reshape_kernel = {
    .name = "simd_reshape",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Reshape", NULL},
    .params_size = sizeof(params),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
};
