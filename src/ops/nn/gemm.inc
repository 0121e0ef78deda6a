/* The product for one element type T. Each function adds to rows and columns of c. */

enum { TYPED(WIDTH) = PANEL_BYTES / sizeof(T) };

/* Copies `depth` rows of up to WIDTH columns, padded with zeros. */
static void TYPED(pack_panel)(T *restrict panel, const T *b, const hr_matrix *layout, int64_t depth,
                              int64_t width) {
    enum { WIDTH = TYPED(WIDTH) };
    if (width == WIDTH && layout->column_stride == 1) {
        for (int64_t p = 0; p < depth; p++)
            memcpy(panel + p * WIDTH, b + p * layout->row_stride, PANEL_BYTES);
        return;
    }
    if (width < WIDTH) memset(panel, 0, (size_t)depth * PANEL_BYTES);
    for (int64_t j = 0; j < width; j++)
        for (int64_t p = 0; p < depth; p++)
            panel[p * WIDTH + j] = b[p * layout->row_stride + j * layout->column_stride];
}

/* Up to TILE_ROWS rows of a, times a panel, with the sums in registers. */
static void TYPED(multiply_tile)(const hr_gemm *g, const T *a, const T *panel, T *c, int64_t rows,
                                 int64_t width, int64_t depth) {
    enum { WIDTH = TYPED(WIDTH) };
    typedef T vector __attribute__((vector_size(PANEL_BYTES / 2), may_alias));
    vector sums[TILE_ROWS][2] = {0};
    const vector *b = (const vector *)panel;
    const T *row[TILE_ROWS];
    for (int i = 0; i < TILE_ROWS; i++) row[i] = a + hr_min(i, rows - 1) * g->a.row_stride;
    for (int64_t p = 0, at = 0; p < depth; p++, at += g->a.column_stride)
        for (int i = 0; i < TILE_ROWS; i++) {
            sums[i][0] += row[i][at] * b[2 * p];
            sums[i][1] += row[i][at] * b[2 * p + 1];
        }
    T tile[TILE_ROWS][WIDTH];
    memcpy(tile, sums, sizeof tile);
    for (int64_t i = 0; i < rows; i++, c += g->c_stride)
        if (width == WIDTH)
            for (int j = 0; j < WIDTH; j++) c[j] += tile[i][j];
        else
            for (int64_t j = 0; j < width; j++) c[j] += tile[i][j];
}

static void TYPED(add_by_tiles)(const hr_gemm *g) {
    enum { WIDTH = TYPED(WIDTH) };
    _Alignas(PANEL_BYTES) T panel[PANEL_DEPTH * WIDTH];
    const T *a = g->a.data, *b = g->b.data;
    for (int64_t p = 0; p < g->k; p += PANEL_DEPTH)
        for (int64_t j = 0; j < g->n; j += WIDTH) {
            int64_t depth = hr_min(PANEL_DEPTH, g->k - p), width = hr_min(WIDTH, g->n - j);
            const T *columns = b + p * g->b.row_stride + j * g->b.column_stride;
            TYPED(pack_panel)(panel, columns, &g->b, depth, width);
            for (int64_t i = 0; i < g->m; i += TILE_ROWS) {
                const T *rows = a + i * g->a.row_stride + p * g->a.column_stride;
                T *c = (T *)g->c + i * g->c_stride + j;
                TYPED(multiply_tile)(g, rows, panel, c, hr_min(TILE_ROWS, g->m - i), width, depth);
            }
        }
}

/* For few rows, where the rows of b are contiguous. */
static void TYPED(add_by_rows)(const hr_gemm *g) {
    for (int64_t p = 0; p < g->k; p++)
        for (int64_t i = 0; i < g->m; i++) {
            T factor = ((const T *)g->a.data)[i * g->a.row_stride + p * g->a.column_stride];
            const T *restrict b = (const T *)g->b.data + p * g->b.row_stride;
            T *restrict c = (T *)g->c + i * g->c_stride;
            for (int64_t j = 0; j < g->n; j++) c[j] += factor * b[j];
        }
}

/* For few rows or columns, where both operands are contiguous along k. */
static void TYPED(add_by_dots)(const hr_gemm *g) {
    enum { LANES = 2 * TYPED(WIDTH) };
    for (int64_t j = 0; j < g->n; j++)
        for (int64_t i = 0; i < g->m; i++) {
            const T *a = (const T *)g->a.data + i * g->a.row_stride;
            const T *b = (const T *)g->b.data + j * g->b.column_stride;
            T lanes[LANES] = {0}, sum = 0;
            int64_t p = 0;
            for (; p + LANES <= g->k; p += LANES)
                for (int lane = 0; lane < LANES; lane++) lanes[lane] += a[p + lane] * b[p + lane];
            for (; p < g->k; p++) sum += a[p] * b[p];
            for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
            ((T *)g->c)[i * g->c_stride + j] += sum;
        }
}

static adder *const TYPED(adders)[] = {[BY_TILES] = TYPED(add_by_tiles),
                                       [BY_ROWS] = TYPED(add_by_rows),
                                       [BY_DOTS] = TYPED(add_by_dots)};
