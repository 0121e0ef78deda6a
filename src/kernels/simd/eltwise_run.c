/* Binding an elementwise program to shapes, and interpreting it. */
#include "base/integer.h"
#include "kernels/simd/eltwise.h"
#include "tensor/layout.h"

enum {
    TEMPORARY_FLOATS = 6 << 10,
    SHORTEST_BYTE_SUM = 256,
    LARGEST_RATIO =
        256 /* of the scales of a byte sum's terms to its own, which bounds its rounding */
};

static bool is_byte_sum(const hr_bound_eltwise *e) {
    const hr_instruction *code = e->program->code;
    if (e->program->length != 4 || e->program->operand_count != 2 ||
        code[0].opcode != HR_DEQUANTIZE || code[1].opcode != HR_DEQUANTIZE ||
        code[2].opcode != HR_COMBINE || code[2].kind != HR_POST_ADD ||
        code[3].opcode != HR_QUANTIZE)
        return false;
    return e->columns >= SHORTEST_BYTE_SUM && hr_walk_step(&e->walk, 1) &&
           hr_walk_step(&e->walk, 2) &&
           code[0].quantization.scale + code[1].quantization.scale <
               LARGEST_RATIO * code[3].quantization.scale;
}

/* Merges what it can of the other axes, and puts the columns last. */
static void simplify_rows(hr_walk *walk, int column_axis, bool has_bias) {
    int64_t steps[HR_WALK_OPERANDS] = {0};
    const int64_t columns = walk->dims[column_axis];
    for (int k = 0; k < walk->operand_count; k++) steps[k] = walk->strides[k][column_axis];
    walk->dims[column_axis] = 1;
    hr_walk_simplify(walk);
    walk->dims[walk->rank++] = columns;
    for (int k = 0; k < walk->operand_count; k++) {
        int64_t *step = &walk->strides[k][walk->rank - 1];
        /* A single column counts as a step along the rows, so that those may run as one. */
        *step = columns == 1 ? step[-1] == 1 : steps[k] || (k == 1 && has_bias);
    }
}

void hr_bind_eltwise(const hr_binding *binding, const hr_eltwise *program, const hr_shape *result,
                     int column_axis, hr_bound_eltwise *e) {
    static const hr_tensor scalar;
    *e = (hr_bound_eltwise){hr_cpu_descriptor(), binding, program, .bias_port = HR_NO_PORT,
                            .residual_port = HR_NO_PORT};
    hr_walk *walk = &e->walk;
    if (column_axis < 0) {
        hr_walk_init(walk, binding->out[0]);
    } else {
        hr_tensor rows = {.shape = *result};
        rows.shape.dims[column_axis] = 1;
        rows = hr_tensor_describe(HR_F32, &rows.shape, NULL);
        hr_walk_init(walk, &rows);
        walk->dims[column_axis] = result->dims[column_axis];
    }
    for (int i = 0; i < program->operand_count; i++)
        hr_walk_add(walk, i == 0 && program->has_bias ? &scalar : binding->in[program->ports[i]]);
    if (column_axis < 0) hr_walk_simplify(walk);
    if (column_axis >= 0 || walk->rank == 1)
        simplify_rows(walk, (int)hr_max(column_axis, 0), program->has_bias);
    e->pitch = e->columns = hr_walk_length(walk);
    e->adds_bytes = is_byte_sum(e);
}

static uint8_t *byte_row(hr_rows x, int64_t row) {
    return (uint8_t *)x.data + row * x.pitch;
}

/* Unless it is the program's result, what repeats in `x` is converted once, and repeats in that. */
static hr_rows dequantize(const hr_simd *simd, const hr_quantization *q, hr_rows y, hr_rows x,
                          int64_t rows, int64_t columns, bool is_result) {
    if (!is_result) {
        columns = x.step ? columns : 1;
        rows = x.pitch ? rows : 1;
        y = (hr_rows){y.data, x.pitch ? columns : 0, x.step};
    }
    const int64_t joined = x.pitch == columns && y.pitch == columns ? rows : 1;
    for (int64_t r = 0; r < rows; r += joined)
        simd->integer->dequantize(y.data + r * y.pitch, byte_row(x, r), joined * columns, q);
    return y;
}

static void quantize(const hr_simd *simd, const hr_quantization *q, hr_rows y, hr_rows x,
                     int64_t rows, int64_t columns) {
    const int64_t joined = x.pitch == columns && y.pitch == columns ? rows : 1;
    for (int64_t r = 0; r < rows; r += joined)
        simd->integer->quantize(byte_row(y, r), x.data + r * x.pitch, joined * columns, q);
}

/* Returns where the result lies. */
static hr_rows execute(const hr_simd *simd, const hr_instruction *op, const hr_rows *sources,
                       hr_rows y, int64_t rows, int64_t columns, bool is_result) {
    static float one = 1;
    const hr_rows x = sources[op->sources[0]];
    switch (op->opcode) {
    case HR_ACTIVATE:
        /* An operand that repeats one element is first spread along the row. */
        if (!x.step) simd->combine(HR_POST_MUL, y, x, (hr_rows){&one}, rows, columns);
        simd->activate(op->activation, y, x.step ? x : y, rows, columns);
        break;
    case HR_COMBINE:
        simd->combine(op->kind, y, x, sources[op->sources[1]], rows, columns);
        break;
    case HR_SELECT:
        simd->select(y, x, sources[op->sources[1]], sources[op->sources[2]], rows, columns);
        break;
    case HR_DEQUANTIZE:
        return dequantize(simd, &op->quantization, y, x, rows, columns, is_result);
    case HR_QUANTIZE:
        quantize(simd, &op->quantization, y, x, rows, columns);
    }
    return y;
}

static void add_bytes(const hr_bound_eltwise *e, const hr_rows *sources, hr_rows y, int64_t rows,
                      int64_t columns) {
    const hr_instruction *code = e->program->code;
    const hr_quantization terms[] = {code[0].quantization, code[1].quantization,
                                     code[3].quantization};
    for (int64_t r = 0; r < rows; r++)
        e->simd->integer->add(byte_row(y, r), byte_row(sources[code[0].sources[0]], r),
                              byte_row(sources[code[1].sources[0]], r), columns, terms);
}

static int64_t block_size(const hr_bound_eltwise *e) {
    if (e->program->length - e->first == 1 || e->adds_bytes) return INT32_MAX;
    return hr_min(e->simd->caches.l1 / 24, TEMPORARY_FLOATS / e->program->block_count) &
           -HR_WIDEST_PANEL;
}

static void run_block(const hr_bound_eltwise *e, hr_rows *sources, hr_rows y, int64_t rows,
                      int64_t columns, int64_t size) {
    _Alignas(HR_CACHE_LINE) float temporaries[TEMPORARY_FLOATS];
    const hr_eltwise *p = e->program;
    if (e->first) sources[HR_FIRST_RESULT + e->first - 1] = sources[HR_SUMS];
    for (int i = e->first; i < p->length; i++) {
        const bool is_result = i + 1 == p->length;
        const hr_rows to =
            is_result ? y : (hr_rows){temporaries + p->code[i].block * size, columns, 1};
        sources[HR_FIRST_RESULT + i] =
            execute(e->simd, &p->code[i], sources, to, rows, columns, is_result);
    }
}

static hr_rows moved(hr_rows x, int64_t offset, size_t element_size) {
    x.data = (float *)((char *)x.data + offset * (int64_t)element_size);
    return x;
}

/* Operand `k` of the walk, from a column of the cursor's row on. */
static hr_rows rows_of(const hr_walk *walk, int k, const hr_tensor *tensor, const hr_cursor *at,
                       int64_t column) {
    const int64_t *steps = walk->strides[k] + walk->rank - 2;
    return moved((hr_rows){tensor->data, steps[0], steps[1]}, at->offsets[k] + column * steps[1],
                 tensor->dtype == HR_F32 ? sizeof(float) : 1);
}

void hr_run_eltwise(const hr_bound_eltwise *e, hr_rows sums, hr_rows y, hr_region r) {
    const hr_eltwise *p = e->program;
    if (e->first == p->length) return;
    const hr_walk *walk = &e->walk;
    const int64_t size = block_size(e), width = hr_min(r.columns, size), height = size / width;
    const size_t y_size = p->code[p->length - 1].opcode == HR_QUANTIZE ? 1 : sizeof(float);
    hr_rows sources[HR_FIRST_RESULT + HR_ELTWISE_LENGTH];
    for (int64_t row = 0, rows; row < r.rows; row += rows) {
        hr_cursor at;
        hr_walk_seek(walk, r.row + row, &at);
        rows = hr_min(hr_min(r.rows - row, height),
                      walk->dims[walk->rank - 2] - at.index[walk->rank - 2]);
        for (int64_t c = 0; c < r.columns; c += width) {
            for (int k = 0; k < p->operand_count; k++)
                sources[k] = rows_of(walk, 1 + k, e->binding->in[p->ports[k]], &at, r.column + c);
            if (sums.data) sources[HR_SUMS] = moved(sums, row * sums.pitch + c, sizeof(float));
            hr_rows to = y.data ? moved(y, row * y.pitch + c, y_size)
                                : rows_of(walk, 0, e->binding->out[0], &at, r.column + c);
            to.step = 1;
            if (e->adds_bytes)
                add_bytes(e, sources, to, rows, r.columns);
            else
                run_block(e, sources, to, rows, hr_min(width, r.columns - c), size);
        }
    }
}
