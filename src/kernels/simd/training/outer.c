/* The transposed product, and the kernel for Gemm with transA. */
#include "kernels/simd/training/weights.h"

/* A strip of each operand stays in L1, and both blocks in L2. */
enum { PASS = 128, TALLEST_BLOCK = 384, WIDEST_BLOCK = 384, TASKS_PER_THREAD = 4 };

static int64_t block_count(const hr_outer *o) {
    return o->groups * hr_ceil_div(o->rows, o->block_rows) *
           hr_ceil_div(o->columns, o->block_columns);
}

static int64_t result_size(const hr_outer *o) {
    return o->groups * o->rows * o->columns;
}

static bool has_partials(const hr_outer *o) {
    return o->parts > 1 || o->taps > 1;
}

size_t hr_outer_plan(hr_outer *o) {
    int64_t threads = hr_threads_for(hr_cost_of_products(result_size(o) * o->depth));
    o->taps = o->conv ? hr_filter_taps(&o->conv->filter) : 1;
    o->block_rows = hr_round_up(hr_even_part(o->rows, TALLEST_BLOCK), HR_TILE_ROWS);
    o->block_columns = hr_round_up(hr_even_part(o->columns, WIDEST_BLOCK), hr_panel_width(o->simd));
    int64_t blocks = block_count(o), passes = hr_ceil_div(o->depth, PASS);
    o->parts = 1;
    while (o->parts < passes && blocks * o->parts % threads &&
           blocks * o->parts < TASKS_PER_THREAD * threads)
        o->parts++;
    o->thread_bytes =
        (size_t)(PASS * (hr_skewed_pitch(o->block_rows) + hr_skewed_pitch(o->block_columns))) *
        sizeof(float);
    return o->thread_bytes * (size_t)hr_thread_count() +
           (has_partials(o) ? (size_t)(o->parts * result_size(o)) * sizeof(float) : 0);
}

static void space_evenly(int64_t *offsets, int64_t first, int64_t count, int64_t pitch) {
    for (int64_t i = 0; i < count; i++) offsets[i] = (first + i) * pitch;
}

/* Columns [column, column + p->columns) of the right operand, from row k on. */
static void gather_right(const hr_outer *o, const hr_outer_product *p, int64_t group, int64_t k,
                         int64_t column) {
    const hr_product plain = hr_plain_product(0, 0, o->columns, 0),
                     *layout = o->conv ? &o->conv->product : &plain;
    const float *right = o->right + (o->conv ? group * o->conv->group_channels : 0);
    int64_t offsets[PASS];
    if (o->conv && !o->conv->is_pointwise)
        hr_find_windows(o->conv, k, p->depth, offsets);
    else
        space_evenly(offsets, k, p->depth, layout->a_pitch);
    for (int64_t done = 0, length; done < p->columns; done += length) {
        int64_t segment = (column + done) / layout->depth,
                skipped = (column + done) % layout->depth;
        length = hr_min(layout->depth - skipped, p->columns - done);
        o->simd->training->gather_rows((hr_rows){(float *)p->b + done, p->b_pitch, 1},
                                       right + layout->segment_offsets[segment] + skipped, offsets,
                                       p->depth, length);
    }
}

/* A small result leaves memory as the limit, so the next rows of the wider operand
 * are prefetched. */
static void look_ahead(const hr_outer *o, hr_outer_product *p, int64_t k, int64_t end) {
    bool is_left_whole = o->groups == 1 && p->rows == o->rows;
    bool is_right_whole =
        o->groups == 1 && p->columns == o->columns && (!o->conv || o->conv->is_pointwise);
    bool takes_right = is_right_whole && (!is_left_whole || o->columns > o->rows);
    int64_t pitch = takes_right ? o->columns : is_left_whole ? o->rows : 0;
    p->ahead = (takes_right ? o->right : o->left) + k * pitch;
    p->ahead_count = hr_min(PASS, end - k) * pitch;
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_outer *o = argument;
    const int64_t blocks = block_count(o), across = hr_ceil_div(o->columns, o->block_columns),
                  per_group = blocks / o->groups;
    float *left = (float *)(o->scratch + o->thread_bytes * (size_t)thread);
    hr_outer_product p = {.a = left,
                          .a_pitch = hr_skewed_pitch(o->block_rows),
                          .b_pitch = hr_skewed_pitch(o->block_columns),
                          .c_pitch = o->columns};
    p.b = left + PASS * p.a_pitch;
    for (int64_t task = begin; task < end; task++) {
        int64_t part = task / blocks, group = task % blocks / per_group,
                row = task % per_group / across * o->block_rows,
                column = task % across * o->block_columns;
        int64_t first = o->depth * part / o->parts, last = o->depth * (part + 1) / o->parts,
                offsets[PASS];
        p.rows = hr_min(o->block_rows, o->rows - row);
        p.columns = hr_min(o->block_columns, o->columns - column);
        p.c = o->partials + part * result_size(o) + (group * o->rows + row) * o->columns + column;
        for (int64_t k = first; k < last; k += p.depth) {
            p.depth = hr_min(PASS, last - k);
            p.accumulates = k > first;
            space_evenly(offsets, k, p.depth, o->groups * o->rows);
            o->simd->training->gather_rows((hr_rows){left, p.a_pitch, 1},
                                           o->left + group * o->rows + row, offsets, p.depth,
                                           p.rows);
            gather_right(o, &p, group, k, column);
            look_ahead(o, &p, k + p.depth, last);
            o->simd->training->multiply_outer(&p);
        }
    }
}

/* Adds the parts, and turns each row from [tap][channel] to [channel][tap]. */
static void finish_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_outer *o = argument;
    const int64_t columns = o->columns, taps = o->taps, channels = columns / taps;
    for (int64_t row = begin; row < end; row++) {
        float *sums = o->partials + row * columns, *result = o->result + row * columns;
        for (int64_t part = 1; part < o->parts; part++) {
            const float *more = sums + part * result_size(o);
            for (int64_t i = 0; i < columns; i++) sums[i] += more[i];
        }
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t c = 0; c < channels; c++)
                result[c * taps + tap] = sums[tap * channels + c];
    }
}

void hr_outer_run(hr_outer *o, const float *left, const float *right, float *result,
                  void *scratch) {
    o->left = left;
    o->right = right;
    o->result = result;
    o->scratch = scratch;
    o->partials = has_partials(o)
                      ? (float *)(o->scratch + o->thread_bytes * (size_t)hr_thread_count())
                      : result;
    int64_t tasks = block_count(o) * o->parts;
    hr_parallel_balanced(tasks, hr_cost_of_products(result_size(o) * o->depth / tasks), run_tasks,
                         o);
    if (has_partials(o))
        hr_parallel_for(o->groups * o->rows, o->columns * (o->parts + 1), finish_rows, o);
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (!hr_attr_int(node, "transA", 0) || !hr_simd_takes_type(step)) return false;
    if (hr_attr_int(node, "transB", 0) || hr_attr_float(node, "alpha", 1) != 1 ||
        hr_node_input(node, 2))
        return hr_step_decline(step, "it takes no transB, alpha or C");
    hr_add_ports(step, node, 2);
    return true;
}

/* The gradient of weights that were transposed is made as its own transpose. */
static void lay_out(hr_step *step) {
    for (int i = 0; i < 2; i++) step->inputs[i].format = HR_ROW_MAJOR_FORMAT;
    if (hr_node_is(hr_value_sole_user(hr_step_result(step)), "Transpose"))
        step->outputs[0].format = hr_format_of_order((const int[]){1, 0}, 2);
}

/* The port that gives the rows of the result as it lies. */
static int left_port(const hr_binding *binding) {
    return hr_format_axis(binding->step->outputs[0].format, 0);
}

static hr_status reshape(hr_binding *binding) {
    hr_outer *o = binding->state;
    const int64_t *dims = binding->out[0]->shape.dims;
    *o = (hr_outer){.simd = hr_simd_routines(),
                    .groups = 1,
                    .rows = dims[left_port(binding)],
                    .columns = dims[!left_port(binding)],
                    .depth = binding->in[0]->shape.dims[0]};
    binding->scratch_bytes = hr_outer_plan(o);
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    hr_outer_run(binding->state, binding->in[left_port(binding)]->data,
                 binding->in[!left_port(binding)]->data, binding->out[0]->data, binding->scratch);
    return HR_OK;
}

const hr_kernel hr_simd_outer_product_kernel = {
    .name = "simd_outer_product",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Gemm", NULL},
    .state_size = sizeof(hr_outer),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
