/* Formulas see contiguous elements of one type. An operand that is strided, broadcast or of another
 * type passes through a small buffer, a tile at a time: part of one row, or several short rows. */
#include "ops/math/elementwise.h"

#include "base/integer.h"
#include "base/parallel.h"
#include "tensor/layout.h"

enum { TILE = 512, LARGEST_ELEMENT = 8 };

typedef struct tile {
    int64_t rows, columns;
} tile;

typedef struct tile_buffer {
    _Alignas(HR_ALIGNMENT) char bytes[TILE * LARGEST_ELEMENT];
} tile_buffer;

/* In elements. */
typedef struct spacing {
    int64_t row, column;
} spacing;

typedef struct operand {
    char *data;
    hr_dtype stored, wanted;
    int64_t size;
    spacing steps;
} operand;

/* Operand 0 is the output. */
typedef struct traversal {
    const hr_elementwise *job;
    hr_walk walk;
    operand operands[HR_WALK_OPERANDS];
    bool has_direct_rows; /* no operand needs a buffer for one row */
} traversal;

/* A buffer remembers its content, so that a scalar or a bias is spread only once. */
typedef struct stage {
    const char *source;
    tile extent;
    tile_buffer buffer;
} stage;

/* Inlined with a constant size, for which memcpy is one move. */
static inline void copy_sized(char *restrict to, spacing to_steps, const char *restrict from,
                              spacing from_steps, tile extent, int64_t size) {
    for (int64_t row = 0; row < extent.rows; row++) {
        char *target = to + row * to_steps.row * size;
        const char *source = from + row * from_steps.row * size;
        if (from_steps.column == 0 && to_steps.column == 1)
            for (int64_t i = 0; i < extent.columns; i++) memcpy(target + i * size, source, size);
        else if (from_steps.column == 1 && to_steps.column == 1 && extent.columns >= 8)
            memcpy(target, source, extent.columns * size);
        else
            for (int64_t i = 0; i < extent.columns; i++)
                memcpy(target + i * to_steps.column * size, source + i * from_steps.column * size,
                       size);
    }
}

static void copy_tile(char *to, spacing to_steps, const char *from, spacing from_steps, tile extent,
                      int64_t size) {
    switch (size) {
    case 1:
        copy_sized(to, to_steps, from, from_steps, extent, 1);
        break;
    case 2:
        copy_sized(to, to_steps, from, from_steps, extent, 2);
        break;
    case 4:
        copy_sized(to, to_steps, from, from_steps, extent, 4);
        break;
    default:
        copy_sized(to, to_steps, from, from_steps, extent, 8);
    }
}

static bool is_contiguous(const operand *x, tile extent) {
    return x->steps.column == 1 && (extent.rows == 1 || x->steps.row == extent.columns);
}

static bool is_direct(const operand *x, tile extent) {
    return x->stored == x->wanted && is_contiguous(x, extent);
}

static const void *load(const operand *x, int64_t offset, tile extent, stage *held,
                        tile_buffer *spare) {
    const char *source = x->data + offset * x->size;
    if (is_direct(x, extent)) return source;
    char *staged = held->buffer.bytes;
    if (held->source == source && held->extent.columns == extent.columns &&
        held->extent.rows >= extent.rows)
        return staged;
    held->source = source;
    held->extent = extent;
    if (!is_contiguous(x, extent)) {
        char *packed = x->stored == x->wanted ? staged : spare->bytes;
        copy_tile(packed, (spacing){extent.columns, 1}, source, x->steps, extent, x->size);
        source = packed;
    }
    if (source != staged)
        hr_convert(staged, x->wanted, source, x->stored, extent.rows * extent.columns);
    return staged;
}

static void store(const operand *y, char *target, tile extent, const char *result,
                  tile_buffer *spare) {
    if (y->stored != y->wanted) {
        char *converted = is_contiguous(y, extent) ? target : spare->bytes;
        hr_convert(converted, y->stored, result, y->wanted, extent.rows * extent.columns);
        if (converted == target) return;
        result = converted;
    }
    copy_tile(target, y->steps, result, (spacing){extent.columns, 1}, extent, y->size);
}

/* Only the last link writes the output, which may be any of the inputs. */
static void apply_chain(const hr_elementwise *job, hr_strip strip, const void *const *in,
                        tile_buffer *partial) {
    void *out = strip.out;
    for (int k = 1; k < job->in_count; k++) {
        strip.b = in[k];
        strip.q = job->parameters[k];
        strip.out = k == job->in_count - 1 ? out : partial->bytes;
        bool is_plain_sum = job->formula == HR_FN_SCALED_ADD && strip.p == 1 && strip.q == 1;
        strip.formula = is_plain_sum ? HR_FN_ADD : job->formula;
        hr_formula_apply(&strip, job->dtype);
        strip.a = partial->bytes;
        strip.p = 1;
    }
}

static void run_tile(const traversal *all, const int64_t *offsets, tile extent, stage *stages) {
    const hr_elementwise *job = all->job;
    const operand *y = &all->operands[0];
    const void *in[HR_ELEMENTWISE_INPUTS] = {0};
    tile_buffer spare;
    for (int k = 1; k <= job->in_count; k++)
        in[k - 1] = load(&all->operands[k], offsets[k], extent, &stages[k], &spare);
    char *target = y->data + offsets[0] * y->size;
    char *result = is_direct(y, extent) ? target : stages[0].buffer.bytes;
    hr_strip strip = {job->formula,
                      extent.rows * extent.columns,
                      result,
                      in[0],
                      in[1],
                      in[2],
                      job->parameters[0],
                      job->parameters[1]};
    if (job->is_chained)
        apply_chain(job, strip, in, &spare);
    else
        hr_formula_apply(&strip, job->dtype);
    if (result != target) store(y, target, extent, result, &spare);
}

static tile next_tile(const traversal *all, const hr_cursor *at, int64_t column,
                      int64_t remaining) {
    int64_t length = hr_walk_length(&all->walk), columns = hr_min(length - column, remaining);
    int row_axis = all->walk.rank - 2;
    if (row_axis < 0 || columns < length || length > TILE / 4)
        return (tile){1, all->has_direct_rows ? columns : hr_min(columns, TILE)};
    int64_t rows_left = all->walk.dims[row_axis] - at->index[row_axis];
    return (tile){hr_min(hr_min(TILE, remaining) / length, rows_left), length};
}

static void skip_rows(const hr_walk *walk, hr_cursor *at, int64_t rows) {
    if (rows > 1) {
        int axis = walk->rank - 2;
        at->index[axis] += rows - 1;
        for (int k = 0; k < walk->operand_count; k++)
            at->offsets[k] += (rows - 1) * walk->strides[k][axis];
    }
    hr_walk_next(walk, at);
}

static void run_range(void *argument, int64_t begin, int64_t end, int thread) {
    const traversal *all = argument;
    const hr_walk *walk = &all->walk;
    stage stages[HR_WALK_OPERANDS];
    for (int k = 0; k < HR_WALK_OPERANDS; k++) stages[k].source = NULL;
    int64_t length = hr_walk_length(walk), column = begin % length;
    hr_cursor at;
    hr_walk_seek(walk, begin / length, &at);
    while (begin < end) {
        int64_t offsets[HR_WALK_OPERANDS] = {0};
        for (int k = 0; k < walk->operand_count; k++)
            offsets[k] = at.offsets[k] + column * hr_walk_step(walk, k);
        tile extent = next_tile(all, &at, column, end - begin);
        run_tile(all, offsets, extent, stages);
        begin += extent.rows * extent.columns;
        column += extent.columns;
        if (column < length) continue;
        column = 0;
        skip_rows(walk, &at, extent.rows);
    }
}

void hr_elementwise_run(const hr_elementwise *job) {
    int64_t count = hr_shape_count(&job->out->shape);
    if (count == 0) return;
    traversal all;
    all.job = job;
    all.has_direct_rows = !job->is_chained || job->in_count == 2;
    hr_walk_init(&all.walk, job->out);
    for (int k = 0; k < job->in_count; k++) hr_walk_add(&all.walk, job->in[k]);
    hr_walk_simplify(&all.walk);
    for (int k = 0; k <= job->in_count; k++) {
        const hr_tensor *tensor = k ? job->in[k - 1] : job->out;
        bool stays_bool = k ? k == 1 && job->formula == HR_FN_WHERE : tensor->dtype == HR_BOOL;
        int64_t row_step = all.walk.rank > 1 ? all.walk.strides[k][all.walk.rank - 2] : 0;
        all.operands[k] = (operand){tensor->data,
                                    tensor->dtype,
                                    stays_bool ? HR_BOOL : job->dtype,
                                    (int64_t)hr_dtype_size(tensor->dtype),
                                    {row_step, hr_walk_step(&all.walk, k)}};
        all.has_direct_rows &= is_direct(&all.operands[k], (tile){1, 1});
    }
    int64_t cost = job->is_chained ? job->in_count - 1 : hr_formula_cost(job->formula);
    hr_parallel_for(count, cost, run_range, &all);
}

hr_elementwise hr_elementwise_of(const hr_call *call, hr_formula formula, int in_count) {
    hr_elementwise job = {formula, hr_working_type(call->in[in_count - 1]->dtype), call->out[0],
                          in_count};
    for (int k = 0; k < in_count; k++) job.in[k] = call->in[k];
    return job;
}

hr_status hr_infer_broadcast(hr_call *call, hr_dtype dtype) {
    hr_shape shape = call->in[0]->shape;
    for (int i = 1; i < call->in_count; i++)
        if (call->in[i]) HR_TRY(hr_shape_broadcast(&shape, &call->in[i]->shape, &shape));
    hr_set_output(call, 0, dtype, &shape);
    return HR_OK;
}

size_t hr_chain_scratch_bytes(int in_count, const hr_tensor *out) {
    int64_t count = hr_clamp(hr_shape_count(&out->shape), 0, HR_MAX_ELEMENTS);
    return in_count > HR_ELEMENTWISE_INPUTS ? count * hr_dtype_size(hr_working_type(out->dtype))
                                            : 0;
}

void hr_chain_begin(hr_chain *chain, hr_formula formula, const hr_tensor *out, void *scratch) {
    chain->job = (hr_elementwise){formula, hr_working_type(out->dtype), .is_chained = true};
    chain->out = out;
    chain->partial.data = scratch;
}

void hr_chain_add(hr_chain *chain, const hr_tensor *input, double scale) {
    hr_elementwise *job = &chain->job;
    if (job->in_count == HR_ELEMENTWISE_INPUTS) {
        hr_format format;
        chain->partial = hr_tensor_describe(job->dtype, &chain->out->shape, chain->partial.data);
        if (hr_tensor_find_format(chain->out, &format))
            hr_tensor_set_format(&chain->partial, format);
        job->out = &chain->partial;
        hr_elementwise_run(job);
        job->in[0] = &chain->partial;
        job->parameters[0] = 1;
        job->in_count = 1;
    }
    job->in[job->in_count] = input;
    job->parameters[job->in_count++] = scale;
}

void hr_chain_end(hr_chain *chain) {
    hr_elementwise *job = &chain->job;
    job->out = chain->out;
    if (job->in_count == 1) {
        job->is_chained = false;
        job->formula = job->parameters[0] == 1 ? HR_FN_COPY : HR_FN_SCALE;
    }
    hr_elementwise_run(job);
}
