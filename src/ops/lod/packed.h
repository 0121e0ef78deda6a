/* A padded batch [batch, length, ...] without its padding: [1, rows, ...], one sequence after the
 * other. A bool tensor [batch, length] says which rows are live. Those of a sequence are a span,
 * from its first true to its last.
 *
 *     live, rows = LiveRows(x, masks..., weights...; masks, first, last)
 *     packed = PackRows(x, live, rows)
 *     x = UnpackRows(packed, live), with zeros for the padding
 *     result = PackedAttention(query, key, value, mask, live; scale, zeroes_nan)
 *
 * Attention's tensors are [1, rows, heads, size]. Its mask is added to the scores, and broadcasts
 * to [batch, heads, length, length]. */
#ifndef HR_OPS_LOD_PACKED_H
#define HR_OPS_LOD_PACKED_H

#include "graph/op.h"

enum { HR_PACKED_QUERY, HR_PACKED_KEY, HR_PACKED_VALUE, HR_PACKED_MASK, HR_PACKED_LIVE };

typedef struct hr_row_span {
    int64_t first, count;
} hr_row_span;

hr_row_span hr_live_span(const hr_tensor *live, int64_t sequence);

/* For shape rules: input `index` is such a bool tensor. */
hr_status hr_expect_live(const hr_call *call, int index);
/* For kernels: fails unless the spans add up to `rows`. */
hr_status hr_check_live(const hr_tensor *live, int64_t rows);

#endif
