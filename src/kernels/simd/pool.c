/* Max and average pooling in one or two dimensions, channels-last. */
#include "base/integer.h"
#include "kernels/simd/stage.h"

enum { FEWEST_CHANNELS = 4 };

typedef struct pool {
    hr_stage stage;
    hr_pooling pooling;
    float *divisors; /* of an average, by column */
} pool;

const char *hr_pool_refusal(const hr_node *node) {
    const hr_shape *x = &node->inputs[0]->tensor.shape;
    if (x->rank < 3 || x->rank > 4) return "it takes one or two spatial axes";
    if (node->output_count > 1) return "it gives no indices";
    return x->dims[1] >= 0 && x->dims[1] < FEWEST_CHANNELS ? "there are too few channels" : NULL;
}

hr_status hr_find_divisors(hr_pool *memory, const hr_pooling *pooling, float **out_divisors) {
    if (!(*out_divisors = hr_pool_alloc(memory, pooling->window.axes[2].out, sizeof(float))))
        return HR_NO_MEMORY;
    for (int axis = 1; axis < HR_MAX_SPATIAL; axis++) {
        for (int64_t i = 0; i < pooling->window.axes[axis].out; i++) {
            hr_pooling_span span = hr_pooling_span_of(pooling, axis, i);
            if (span.count == 0)
                return hr_fail(HR_UNSUPPORTED, "a window lies wholly in the padding");
            if (axis == 2) (*out_divisors)[i] = (float)span.divisor;
        }
    }
    return HR_OK;
}

static hr_status prepare(hr_binding *binding, hr_stage *stage, const hr_tensor *x) {
    pool *s = (pool *)stage;
    const int lanes = stage->epilogue.simd->lanes;
    HR_TRY(
        hr_pooling_of(binding->step->nodes[stage->epilogue.program->node], &x->shape, &s->pooling));
    stage->down = s->pooling.window.axes[1];
    stage->across = s->pooling.window.axes[2];
    stage->is_channelwise = true;
    stage->slice = 4 * (int64_t)lanes;
    stage->cycles = (double)(stage->down.kernel * stage->across.kernel + 2) / lanes;
    return hr_find_divisors(binding->pool, &s->pooling, &s->divisors);
}

static void compute(const hr_stage *stage, const hr_image *x, hr_patch p, hr_rows y,
                    void *scratch) {
    const pool *s = (const pool *)stage;
    const hr_simd *simd = stage->epilogue.simd;
    hr_window_row row = hr_window_row_of(&s->pooling.window, p.channels);
    row.pitch = x->pitch;
    row.y_pitch = y.pitch;
    row.row_step = stage->down.dilation * x->line_pitch;
    row.ring_size = x->ring_lines * x->line_pitch;
    row.divisors = s->divisors;
    hr_region region = hr_region_of(stage, p);
    region.rows = row.out_width;
    for (int64_t line = p.line; line < p.line + p.lines; line++, region.row += region.rows) {
        const hr_pooling_span span = hr_pooling_span_of(&s->pooling, 1, line);
        row.x = hr_image_line(x, span.first);
        row.y = y.data + (line - p.line) * row.out_width * y.pitch;
        row.tap_rows = span.count;
        row.rows_to_wrap =
            hr_ceil_div(x->ring_lines - span.first % x->ring_lines, stage->down.dilation);
        row.row_divisor = (float)span.divisor;
        (s->pooling.mode == HR_POOLING_MAX ? simd->max_pool : simd->average_pool)(&row);
        hr_run_epilogue(&stage->epilogue, (hr_rows){row.y, y.pitch, 1}, region);
    }
}

const hr_stage_kind hr_pool_stage = {sizeof(pool), 0, prepare, compute};
