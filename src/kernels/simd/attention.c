#include "kernels/simd/attention.h"

#include <math.h>

#include "base/parallel.h"

enum { BLOCK_ROWS = 48, FEW_ROWS = 8, FEWEST_PART_KEYS = 128, KEYS_AT_ONCE = 64 };

/* The softmax of a row is its exponentials, taken from the largest score, over their sum. */
typedef struct statistics {
    float largest[BLOCK_ROWS], sums[BLOCK_ROWS];
} statistics;

static size_t float_bytes(int64_t count) {
    return hr_align((size_t)count * sizeof(float));
}

static int64_t score_pitch(const hr_attention_job *j) {
    return hr_skewed_pitch(j->sizes.keys);
}

/* Of a part's result for one row: the mixed values, the largest score and the sum. */
static int64_t partial_size(const hr_attention_job *j) {
    return j->sizes.value_size + 2;
}

static int64_t row_cost(const hr_attention_job *j) {
    return hr_cost_of_products(j->sizes.keys * (j->sizes.size + j->sizes.value_size + 32));
}

void hr_plan_attention(hr_attention_job *j) {
    const hr_attention *a = &j->sizes;
    const int64_t heads = a->batch * a->heads, rows = a->heads / a->kv_heads * a->queries;
    const int64_t threads = hr_threads_for(heads * hr_max(a->queries, 2) * row_cost(j));
    j->simd = hr_cpu_descriptor();
    j->group = a->heads / a->kv_heads;
    j->groups = heads / j->group;
    if (rows <= FEW_ROWS && j->steps[HR_OF_KEYS] == 1 && j->steps[HR_OF_VALUES] == 1) {
        j->parts =
            j->guards_weights || j->groups >= 4 * threads
                ? 1
                : hr_clamp(a->keys / FEWEST_PART_KEYS, 1, threads / hr_gcd(j->groups, threads));
        j->shared_bytes = float_bytes(j->groups * j->parts * rows * partial_size(j));
        j->thread_bytes = float_bytes(rows * score_pitch(j));
    } else {
        j->keys = hr_describe_weights(j->simd, HR_GEMM_F32, a->size, a->keys, 1);
        j->values = hr_describe_weights(j->simd, HR_GEMM_F32, a->keys, a->value_size, 1);
        j->blocks = hr_ceil_div(a->queries, BLOCK_ROWS);
        while (heads * j->blocks < 4 * threads && heads * j->blocks % threads &&
               j->blocks * FEW_ROWS < a->queries)
            j->blocks++;
        j->block_rows = hr_min(hr_round_up(hr_ceil_div(a->queries, j->blocks), 2), BLOCK_ROWS);
        j->blocks = hr_ceil_div(a->queries, j->block_rows);
        j->shares_packing = threads > 2 && j->groups < 2 * threads;
        j->packed_bytes = hr_align(hr_weights_bytes(j->simd, &j->keys)) +
                          hr_align(hr_weights_bytes(j->simd, &j->values));
        j->shared_bytes =
            j->packed_bytes * (size_t)(j->shares_packing ? j->groups : hr_thread_count());
        j->thread_bytes =
            float_bytes(hr_max(j->block_rows * score_pitch(j),
                               j->has_halves ? j->keys.panel * hr_max(a->size, a->value_size) : 0));
    }
    j->scratch_bytes = j->shared_bytes + j->thread_bytes * (size_t)hr_thread_count();
}

static float *thread_room(const hr_attention_job *j, int thread) {
    return (float *)(j->scratch + j->shared_bytes + j->thread_bytes * (size_t)thread);
}

static void *position_in(const hr_attention_job *j, int tensor, int64_t head, int64_t position) {
    hr_cursor at;
    hr_walk_seek(&j->heads, head, &at);
    const int64_t size = j->has_halves && tensor >= HR_OF_KEYS ? 2 : sizeof(float);
    return (char *)j->tensors[tensor]->data +
           (at.offsets[tensor] + position * j->pitches[tensor]) * size;
}

/* That any of the queries [first, first + count) sees. */
static hr_key_range keys_of(const hr_attention_job *j, int64_t head, int64_t first, int64_t count) {
    const int64_t entry = head / j->sizes.heads;
    return (hr_key_range){hr_attention_keys(&j->sizes, entry, first).begin,
                          hr_attention_keys(&j->sizes, entry, first + count - 1).end};
}

/* From the scores of a region to their exponentials. */
static void exponentiate(const hr_attention_job *j, int64_t head, hr_rows scores, hr_region r,
                         float *largest, float *sums) {
    const bool has_window =
        j->sizes.settings.left_window >= 0 || j->sizes.settings.right_window >= 0;
    if (j->adjust && r.columns) j->adjust(j, head, scores, r);
    for (int64_t i = 0; has_window && i < r.rows; i++) {
        const hr_key_range own = hr_attention_keys(&j->sizes, head / j->sizes.heads, r.row + i);
        float *row = scores.data + i * scores.pitch;
        for (int64_t k = 0; k < hr_min(own.begin - r.column, r.columns); k++) row[k] = -INFINITY;
        for (int64_t k = hr_max(own.end - r.column, 0); k < r.columns; k++) row[k] = -INFINITY;
    }
    j->simd->exponentials(scores, scores, r.rows, r.columns, (float)j->sizes.settings.scale,
                          largest, sums);
    for (int64_t i = 0; j->guards_weights && i < r.rows; i++) {
        if (sums[i] > 0) continue;
        memset(scores.data + i * scores.pitch, 0, (size_t)r.columns * sizeof(float));
        sums[i] = 1;
    }
}

static void normalize(const hr_attention_job *j, hr_rows y, hr_rows mixed, float *sums,
                      int64_t rows) {
    const hr_attention_guard guard = j->sizes.settings.guard;
    j->simd->combine(HR_POST_DIV, y, mixed, (hr_rows){sums, 1, 0}, rows, j->sizes.value_size);
    for (int64_t i = 0; i < rows; i++)
        if (guard == HR_ZERO_NAN_ROWS ? !(sums[i] > 0)
                                      : guard == HR_ZERO_MASKED_ROWS && sums[i] == 0)
            memset(y.data + i * y.pitch, 0, (size_t)j->sizes.value_size * sizeof(float));
}

/* ---- Many queries: two GEMMs ---- */

/* The keys and values of a group, up to the last that is filled. */
typedef struct packed {
    hr_weights keys, values;
    int64_t first_panel;
} packed;

static packed packed_in(const hr_attention_job *j, int64_t group, int64_t slot) {
    const hr_key_range filled = keys_of(j, group * j->group, 0, j->sizes.queries);
    packed p = {j->keys, j->values, filled.begin / j->keys.panel};
    p.keys.data = j->scratch + j->packed_bytes * (size_t)slot;
    p.values.data = p.keys.data + hr_align(hr_weights_bytes(j->simd, &j->keys));
    p.keys.columns = p.values.depth = filled.end;
    return p;
}

/* Some positions of the keys or the values, as f32. */
static hr_rows read_positions(const hr_attention_job *j, int tensor, int64_t head, int64_t first,
                              int64_t count, int64_t size, float *room) {
    const hr_rows x = {position_in(j, tensor, head, first), j->pitches[tensor], j->steps[tensor]};
    for (int64_t i = 0; j->has_halves && i < count; i++)
        j->simd->widen(HR_GEMM_F16, (hr_weight_group){0}, room + i * size,
                       (const uint16_t *)x.data + i * x.pitch, size, 1);
    return j->has_halves ? (hr_rows){room, size, 1} : x;
}

static void pack_panel(const hr_attention_job *j, const packed *p, int64_t group, int64_t panel,
                       float *room) {
    const int64_t first = panel * p->keys.panel,
                  count = hr_min(p->keys.panel, p->keys.columns - first), size = p->keys.depth,
                  value_size = p->values.columns, head = group * j->group;
    if (panel < p->first_panel || count <= 0) return;
    hr_rows x = read_positions(j, HR_OF_KEYS, head, first, count, size, room);
    hr_weights_view view = hr_matrix_view(size, x.step, count, x.pitch);
    hr_pack_panels(j->simd, &view, x.data, 0, count, p->keys.panel,
                   (float *)p->keys.data + first * size);
    x = read_positions(j, HR_OF_VALUES, head, first, count, value_size, room);
    view = hr_matrix_view(count, x.pitch, value_size, x.step);
    for (int64_t column = 0; column < value_size; column += p->values.panel) {
        const int64_t columns = hr_min(p->values.panel, value_size - column),
                      width = hr_round_up(columns, j->simd->lanes);
        hr_pack_columns(
            j->simd, &view, x.data, column, columns,
            (hr_rows){(float *)p->values.data + column * p->values.depth + first * width, width});
    }
}

static int64_t panel_count(const hr_attention_job *j) {
    return hr_ceil_div(j->keys.columns, j->keys.panel);
}

static void pack_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_attention_job *j = argument;
    for (int64_t i = begin; i < end; i++) {
        const packed p = packed_in(j, i / panel_count(j), i / panel_count(j));
        pack_panel(j, &p, i / panel_count(j), i % panel_count(j), thread_room(j, thread));
    }
}

static void attend_block(const hr_attention_job *j, const packed *p, int64_t head, int64_t first,
                         float *room) {
    const int64_t rows = hr_min(j->block_rows, j->sizes.queries - first), panel = p->keys.panel;
    const hr_key_range seen = keys_of(j, head, first, rows);
    const hr_rows y = {position_in(j, HR_OF_RESULT, head, first), j->pitches[HR_OF_RESULT], 1};
    hr_gemm_block product = hr_dense_block(&p->keys, position_in(j, HR_OF_QUERIES, head, first),
                                           j->pitches[HR_OF_QUERIES], rows, room, score_pitch(j));
    product.column = seen.begin / panel * panel;
    product.columns = hr_min(hr_round_up(seen.end, panel), p->keys.columns) - product.column;
    hr_multiply(j->simd, &product);
    const hr_rows scores = {room + seen.begin - product.column, score_pitch(j), 1};
    statistics s;
    exponentiate(j, head, scores, (hr_region){first, rows, seen.begin, seen.end - seen.begin},
                 s.largest, s.sums);
    product = hr_dense_block(&p->values, scores.data, scores.pitch, rows, y.data, y.pitch);
    product.first_step = seen.begin;
    product.strip.depth = seen.end - seen.begin;
    hr_multiply(j->simd, &product);
    normalize(j, y, y, s.sums, rows);
}

static void attend_blocks(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_attention_job *j = argument;
    for (int64_t task = begin; task < end; task++) {
        const int64_t head = task / j->blocks, group = head / j->group;
        const packed p = packed_in(j, group, j->shares_packing ? group : thread);
        if (!j->shares_packing && (task == begin || task % (j->group * j->blocks) == 0))
            for (int64_t panel = 0; panel < panel_count(j); panel++)
                pack_panel(j, &p, group, panel, thread_room(j, thread));
        attend_block(j, &p, head, task % j->blocks * j->block_rows, thread_room(j, thread));
    }
}

/* ---- Few queries: the keys and values are read once, where they lie ---- */

/* Each of the rows that read them prefetches its share of the next so many. */
static hr_positions positions_from(const hr_attention_job *j, int tensor, const char *first,
                                   int64_t k, int64_t count, int64_t row) {
    const int64_t size = tensor == HR_OF_KEYS ? j->sizes.size : j->sizes.value_size,
                  bytes = j->has_halves ? 2 : sizeof(float), pitch = j->pitches[tensor],
                  rows = j->group * j->sizes.queries,
                  lines = hr_ceil_div(size * bytes, HR_CACHE_LINE), line = lines * row / rows;
    return (hr_positions){first + k * pitch * bytes,
                          pitch,
                          hr_min(KEYS_AT_ONCE, count - k),
                          size,
                          j->has_halves,
                          KEYS_AT_ONCE * pitch * bytes + line * HR_CACHE_LINE,
                          lines * (row + 1) / rows - line};
}

static void attend_part(const hr_attention_job *j, int64_t task, float *scores) {
    const int64_t queries = j->sizes.queries, rows = j->group * queries,
                  head = task / j->parts * j->group, pitch = score_pitch(j), part = task % j->parts;
    const hr_key_range all = keys_of(j, head, 0, queries);
    const int64_t first = all.begin + (all.end - all.begin) * part / j->parts,
                  count = all.begin + (all.end - all.begin) * (part + 1) / j->parts - first;
    float *partials = (float *)j->scratch + task * rows * partial_size(j);
    const float *own_queries[FEW_ROWS];
    statistics s;
    for (int64_t r = 0; r < rows; r++)
        own_queries[r] = position_in(j, HR_OF_QUERIES, head + r / queries, r % queries);
    const char *keys = position_in(j, HR_OF_KEYS, head, first),
               *values = position_in(j, HR_OF_VALUES, head, first);
    for (int64_t k = 0; k < count; k += KEYS_AT_ONCE)
        for (int64_t r = 0; r < rows; r++) {
            const hr_positions some = positions_from(j, HR_OF_KEYS, keys, k, count, r);
            j->simd->score_keys(scores + r * pitch + k, own_queries[r], &some);
        }
    for (int64_t r = 0; r < rows; r += queries)
        exponentiate(j, head + r / queries, (hr_rows){scores + r * pitch, pitch, 1},
                     (hr_region){0, queries, first, count}, s.largest + r, s.sums + r);
    memset(partials, 0, (size_t)(rows * partial_size(j)) * sizeof(float));
    for (int64_t k = 0; k < count; k += KEYS_AT_ONCE)
        for (int64_t r = 0; r < rows; r++) {
            const hr_positions some = positions_from(j, HR_OF_VALUES, values, k, count, r);
            j->simd->mix_values(partials + r * partial_size(j), true, scores + r * pitch + k,
                                &some);
        }
    for (int64_t r = 0; r < rows; r++)
        memcpy(partials + r * partial_size(j) + j->sizes.value_size,
               (float[]){s.largest[r], s.sums[r]}, 2 * sizeof(float));
}

static void attend_parts(void *argument, int64_t begin, int64_t end, int thread) {
    for (int64_t task = begin; task < end; task++)
        attend_part(argument, task, thread_room(argument, thread));
}

/* An item is one query of one head. Each part counts by how its largest score compares. */
static void join_parts(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_attention_job *j = argument;
    const int64_t rows = j->group * j->sizes.queries, size = j->sizes.value_size,
                  step = rows * partial_size(j);
    for (int64_t i = begin; i < end; i++) {
        float *total =
            (float *)j->scratch + i / rows * j->parts * step + i % rows * partial_size(j);
        for (const float *part = total + step; part < total + j->parts * step; part += step) {
            const float largest = fmaxf(total[size], part[size]),
                        scale = (float)j->sizes.settings.scale,
                        from = largest == -INFINITY ? 0 : largest,
                        weights[] = {expf((total[size] - from) * scale),
                                     expf((part[size] - from) * scale)};
            j->simd->blend(total, (const float *const[]){total, part}, weights, 2, size + 2);
            total[size] = largest;
        }
        normalize(
            j,
            (hr_rows){position_in(j, HR_OF_RESULT, i / j->sizes.queries, i % j->sizes.queries), 0,
                      1},
            (hr_rows){total, 0, 1}, total + size + 1, 1);
    }
}

void hr_run_attention(hr_attention_job *j) {
    const int64_t heads = j->groups * j->group, queries = j->sizes.queries;
    if (j->parts) {
        hr_parallel_for(j->groups * j->parts,
                        hr_max(j->group * queries, 2) * row_cost(j) / j->parts + 1, attend_parts,
                        j);
        hr_parallel_for(heads * queries, j->parts * j->sizes.value_size, join_parts, j);
        return;
    }
    if (j->shares_packing)
        hr_parallel_for(j->groups * panel_count(j),
                        4 * j->keys.panel * (j->sizes.size + j->sizes.value_size), pack_panels, j);
    (j->shares_packing ? hr_parallel_balanced : hr_parallel_for)(
        heads * j->blocks, j->block_rows * row_cost(j), attend_blocks, j);
}
