#include "tensor/copy.h"

#include <string.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "tensor/layout.h"
#include "tensor/walk.h"

enum { TILE = 32 };

typedef struct copy_job {
    char *to;
    const char *from;
    int64_t size;              /* of an element */
    hr_transposer *transposer; /* or NULL */
    hr_walk walk;              /* operand 0 is the target */
} copy_job;

/* Inlined at each element size, so that memcpy becomes one move. Steps are in elements. */
static inline void copy_sized(char *restrict to, int64_t to_step, const char *restrict from,
                              int64_t from_step, int64_t count, int64_t size) {
    if (to_step == 1 && from_step == 0) {
        char value[8];
        memcpy(value, from, size);
        for (int64_t i = 0; i < count; i++) memcpy(to + i * size, value, size);
    } else {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_step * size, from + i * from_step * size, size);
    }
}

static void copy_strided(char *to, int64_t to_step, const char *from, int64_t from_step,
                         int64_t count, int64_t size) {
    if (to_step == 1 && from_step == 1)
        memcpy(to, from, count * size);
    else if (size == 4 && to_step == 1 && from_step == 2) /* these two vectorise */
        copy_sized(to, 1, from, 2, count, 4);
    else if (size == 4 && to_step == 1 && from_step == -1)
        copy_sized(to, 1, from, -1, count, 4);
    else if (size == 4)
        copy_sized(to, to_step, from, from_step, count, 4);
    else if (size == 8)
        copy_sized(to, to_step, from, from_step, count, 8);
    else if (size == 2)
        copy_sized(to, to_step, from, from_step, count, 2);
    else
        copy_sized(to, to_step, from, from_step, count, 1);
}

static void copy_row(void *argument, const hr_walk *walk, const int64_t *offsets, int64_t length) {
    const copy_job *job = argument;
    copy_strided(job->to + offsets[0] * job->size, hr_walk_step(walk, 0),
                 job->from + offsets[1] * job->size, hr_walk_step(walk, 1), length, job->size);
}

typedef uint8_t line __attribute__((vector_size(16)));

/* The elements of one half of `a` and `b` in turn. Spelt out, it becomes one instruction. */
#define ZIP(i) (((i) / size % 2 ? b : a)[half * 8 + (i) / (2 * size) * size + (i) % size])
static inline __attribute__((always_inline)) line zip(line a, line b, int half, int size) {
    return (line){ZIP(0), ZIP(1), ZIP(2),  ZIP(3),  ZIP(4),  ZIP(5),  ZIP(6),  ZIP(7),
                  ZIP(8), ZIP(9), ZIP(10), ZIP(11), ZIP(12), ZIP(13), ZIP(14), ZIP(15)};
}

/* One line each way. Pitches are in bytes. */
static inline __attribute__((always_inline)) void
transpose_square(char *to, int64_t to_pitch, const char *from, int64_t from_pitch, int size) {
    const int side = (int)sizeof(line) / size;
    line lines[sizeof(line)], mixed[sizeof(line)];
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) memcpy(&lines[i], from + i * from_pitch, sizeof(line));
#pragma GCC unroll 4
    for (int round = 1; round < side; round *= 2) {
#pragma GCC unroll 16
        for (int i = 0; i < side; i++)
            mixed[i] = zip(lines[i / 2], lines[(i + side) / 2], i % 2, size);
#pragma GCC unroll 16
        for (int i = 0; i < side; i++) lines[i] = mixed[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) memcpy(to + i * to_pitch, &lines[i], sizeof(line));
}

/* The last square of each direction may overlap the one before. */
static inline __attribute__((always_inline)) void transpose_sized(char *to, int64_t to_pitch,
                                                                  const char *from,
                                                                  int64_t from_pitch, int64_t rows,
                                                                  int64_t columns, int size) {
    const int64_t side = (int64_t)sizeof(line) / size;
    for (int64_t row = 0; row < rows; row += side)
        for (int64_t column = 0; column < columns; column += side) {
            const int64_t r = hr_min(row, rows - side), c = hr_min(column, columns - side);
            transpose_square(to + r * to_pitch + c * size, to_pitch,
                             from + r * size + c * from_pitch, from_pitch, size);
        }
}

/* A copy whose innermost axis (the columns) is strided in the source, or short. */
typedef struct tile_job {
    copy_job copy; /* its walk has the other axes */
    int64_t rows, to_row_step, from_row_step;
    int64_t tile_rows, tile_columns;
} tile_job;

static void copy_tile(const tile_job *job, char *to, const char *from, int64_t rows,
                      int64_t columns) {
    int64_t size = job->copy.size, to_step = hr_walk_step(&job->copy.walk, 0),
            from_step = hr_walk_step(&job->copy.walk, 1);
    int64_t to_pitch = job->to_row_step * size, from_pitch = job->from_row_step * size;
    const int64_t side = hr_min(rows, columns) * (to_step == 1 && job->from_row_step == 1);
    if (size == 4 && side >= 8 && job->copy.transposer) {
        job->copy.transposer(to, job->to_row_step, from, from_step, rows, columns);
    } else if (size == 4 && side >= 4) {
        transpose_sized(to, to_pitch, from, from_step * 4, rows, columns, 4);
    } else if (size == 2 && side >= 8) {
        transpose_sized(to, to_pitch, from, from_step * 2, rows, columns, 2);
    } else if (size == 1 && side >= 16) {
        transpose_sized(to, to_pitch, from, from_step, rows, columns, 1);
    } else if (columns < rows) {
        for (int64_t c = 0; c < columns; c++)
            copy_strided(to + c * to_step * size, job->to_row_step, from + c * from_step * size,
                         job->from_row_step, rows, size);
    } else {
        for (int64_t r = 0; r < rows; r++)
            copy_strided(to + r * to_pitch, to_step, from + r * from_pitch, from_step, columns,
                         size);
    }
}

/* An item is a band of rows of one matrix. */
static void copy_bands(void *argument, int64_t begin, int64_t end, int thread) {
    const tile_job *job = argument;
    const hr_walk *walk = &job->copy.walk;
    int64_t bands = hr_ceil_div(job->rows, job->tile_rows), columns = hr_walk_length(walk),
            band = begin % bands;
    hr_cursor at;
    hr_walk_seek(walk, begin / bands, &at);
    for (int64_t item = begin; item < end; item++) {
        int64_t row = band * job->tile_rows;
        for (int64_t column = 0; column < columns; column += job->tile_columns) {
            int64_t to = at.offsets[0] + row * job->to_row_step + column * hr_walk_step(walk, 0);
            int64_t from =
                at.offsets[1] + row * job->from_row_step + column * hr_walk_step(walk, 1);
            copy_tile(job, job->copy.to + to * job->copy.size,
                      job->copy.from + from * job->copy.size,
                      hr_min(job->tile_rows, job->rows - row),
                      hr_min(job->tile_columns, columns - column));
        }
        if (++band == bands) {
            band = 0;
            hr_walk_next(walk, &at);
        }
    }
}

/* The axis to tile together with the innermost, or -1 to copy whole rows. */
static int axis_to_tile(const hr_walk *walk) {
    if (hr_walk_step(walk, 1) > 1)
        for (int axis = 0; axis + 1 < walk->rank; axis++)
            if (walk->strides[1][axis] == 1) return axis;
    return hr_walk_length(walk) < 8 ? walk->rank - 2 : -1;
}

static void copy_walk(copy_job *copy) {
    hr_walk_simplify(&copy->walk);
    int axis = axis_to_tile(&copy->walk);
    if (axis < 0) {
        hr_walk_parallel(&copy->walk, 1, copy_row, copy);
        return;
    }
    hr_walk *walk = &copy->walk;
    int64_t rows = walk->dims[axis], columns = hr_walk_length(walk);
    if (rows == 0 || columns == 0) return;
    walk->dims[axis] = 1;
    const int64_t side = copy->size < 4 ? 2 * TILE : TILE;
    tile_job job = {*copy,
                    rows,
                    walk->strides[0][axis],
                    walk->strides[1][axis],
                    .tile_rows = side * side / hr_min(columns, side),
                    .tile_columns = side * side / hr_min(rows, side)};
    hr_parallel_for(hr_walk_rows(walk) * hr_ceil_div(rows, job.tile_rows),
                    2 * hr_min(rows, job.tile_rows) * columns, copy_bands, &job);
}

static int64_t channel_offset(const hr_tensor *tensor, int64_t channel) {
    if (!tensor->block) return channel * tensor->strides[1];
    return channel / tensor->block * tensor->strides[1] + channel % tensor->block;
}

/* Copies `groups` runs of `width` channels, `period` apart from `first` on. No run crosses a
 * block. */
static void copy_channels(const hr_tensor *to, const hr_tensor *from, int64_t first, int64_t width,
                          int64_t groups, int64_t period) {
    const hr_tensor *sides[2] = {to, from};
    int64_t size = (int64_t)hr_dtype_size(to->dtype);
    copy_job job = {(char *)to->data + channel_offset(to, first) * size,
                    (const char *)from->data + channel_offset(from, first) * size, size};
    hr_walk_init(&job.walk, to);
    hr_walk_add(&job.walk, from);
    int inner = job.walk.rank++;
    job.walk.dims[1] = groups;
    job.walk.dims[inner] = width;
    for (int k = 0; k < 2; k++) {
        job.walk.strides[k][1] = channel_offset(sides[k], period);
        job.walk.strides[k][inner] = channel_offset(sides[k], 1);
    }
    copy_walk(&job);
}

static void copy_blocked(const hr_tensor *to, const hr_tensor *from) {
    int64_t period = hr_max(to->block, from->block), channels = to->shape.dims[1];
    int64_t width = to->block && from->block ? hr_min(to->block, from->block) : period;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): one side at least is blocked. */
    int64_t groups = channels / period;
    for (int64_t first = 0; groups && first < period; first += width)
        copy_channels(to, from, first, width, groups, period);
    for (int64_t first = groups * period; first < channels; first += width)
        copy_channels(to, from, first, hr_min(width, channels - first), 1, period);
    hr_tensor_zero_padding(to);
}

void hr_tensor_copy_with(hr_transposer *transposer, const hr_tensor *to, const hr_tensor *from) {
    if (hr_shape_count(&to->shape) == 0) return;
    if (to->block || from->block) {
        copy_blocked(to, from);
        return;
    }
    copy_job job;
    job.transposer = transposer;
    job.to = to->data;
    job.from = from->data;
    job.size = (int64_t)hr_dtype_size(to->dtype);
    hr_walk_init(&job.walk, to);
    hr_walk_add(&job.walk, from);
    copy_walk(&job);
}

void hr_tensor_copy(const hr_tensor *to, const hr_tensor *from) {
    hr_tensor_copy_with(NULL, to, from);
}

void hr_tensor_zero_padding(const hr_tensor *tensor) {
    int64_t used = tensor->block ? tensor->shape.dims[1] % tensor->block : 0, zero = 0;
    if (!used) return;
    hr_tensor padding = hr_tensor_borrow(tensor), scalar = {.data = &zero, .dtype = tensor->dtype};
    padding.data = (char *)tensor->data +
                   channel_offset(tensor, tensor->shape.dims[1]) * hr_dtype_size(tensor->dtype);
    padding.shape.dims[1] = tensor->block - used;
    padding.strides[1] = 1;
    padding.block = 0;
    hr_tensor_copy(&padding, &scalar);
}
