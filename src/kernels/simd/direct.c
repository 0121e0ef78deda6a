/* Direct convolution, for any window and any groups: a GEMM of the windows with the weights. */
#include "kernels/simd/conv.h"
#include "kernels/simd/stage.h"

typedef struct direct {
    hr_stage stage;
    hr_filter filter;
    hr_im2col im2col;
    hr_gemm gemm;
} direct;

static void run_prologue(const hr_gemm *gemm, int64_t row, int64_t rows, void *to) {
    const hr_bound_eltwise *prologue = gemm->owner;
    hr_run_eltwise(prologue, (hr_rows){0}, (hr_rows){to, prologue->columns, 1},
                   (hr_region){row, rows, 0, prologue->columns});
}

static hr_status prepare(hr_binding *binding, hr_stage *stage, const hr_tensor *x) {
    direct *d = (direct *)stage;
    hr_gemm *gemm = &d->gemm;
    HR_TRY(hr_forward_filter_of(&binding->calls[stage->epilogue.program->node], &d->filter));
    hr_trim_filter(&d->filter);
    HR_TRY(hr_describe_conv(binding, &d->filter, x, &d->im2col, gemm));
    gemm->epilogue = &stage->epilogue;
    gemm->whole.strip.c_pitch = stage->epilogue.pitch;
    gemm->prologue = stage->prologue ? run_prologue : NULL;
    gemm->owner = stage->prologue;
    hr_plan_gemm(gemm);
    const hr_weights *b = &gemm->whole.b;
    stage->down = d->filter.window.axes[1];
    stage->across = d->filter.window.axes[2];
    stage->is_pointwise = d->im2col.is_pointwise && !d->im2col.is_copy;
    stage->slice = stage->is_pointwise && !stage->prologue ? b->panel : b->columns;
    stage->weight_bytes = hr_weights_bytes(gemm->simd, b);
    stage->cycles =
        ((double)stage->weight_bytes / (double)(8 * b->columns) + 2) / gemm->simd->lanes;
    stage->whole_bytes = gemm->scratch_bytes;
    return HR_OK;
}

static size_t patch_bytes(const hr_stage *stage, int64_t lines) {
    const direct *d = (const direct *)stage;
    const int64_t padded = hr_lines_read(&stage->down, lines) * d->im2col.steps[1];
    return d->gemm.thread_bytes + (stage->is_pointwise ? 0 : hr_align((size_t)padded));
}

static void compute(const hr_stage *stage, const hr_image *x, hr_patch p, hr_rows y,
                    void *scratch) {
    const direct *d = (const direct *)stage;
    const hr_im2col *m = &d->im2col;
    const int64_t first = p.line * stage->down.stride;
    char *padded = (char *)scratch + d->gemm.thread_bytes;
    for (int64_t i = 0; !stage->is_pointwise && i < hr_lines_read(&stage->down, p.lines); i++) {
        const int64_t line = first + i - m->before[1];
        hr_pad_line(m, line >= 0 && line < stage->down.in ? hr_image_line(x, line) : NULL, 0,
                    m->dims[2], padded + i * m->steps[1]);
    }
    const void *lines =
        stage->is_pointwise && x->data ? (const void *)hr_image_line(x, p.line) : padded;
    hr_run_gemm_region(&d->gemm, lines, p.image * m->batch_step + first * m->steps[1], y,
                       hr_region_of(stage, p), scratch);
}

static void run(const hr_stage *stage, const float *x, float *y, void *scratch) {
    const direct *d = (const direct *)stage;
    hr_run_gemm(&d->gemm, x, hr_changing_weights(stage->epilogue.binding, &d->filter), y, scratch);
}

const hr_stage_kind hr_gemm_stage = {sizeof(direct), HR_WHOLE_HEAD, prepare,
                                     compute,        patch_bytes,   .run = run};
