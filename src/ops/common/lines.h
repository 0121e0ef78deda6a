/* A row-major tensor seen as [outer, length, inner]: lines along one axis, in bundles of
 * neighbours that a loop can handle side by side. */
#ifndef HR_OPS_COMMON_LINES_H
#define HR_OPS_COMMON_LINES_H

#include "base/integer.h"
#include "tensor/shape.h"

enum { HR_BUNDLE_WIDTH = 256 };

typedef struct hr_lines {
    int64_t outer, length, inner;
} hr_lines;

static inline hr_lines hr_lines_along(const hr_shape *shape, int axis) {
    return (hr_lines){hr_shape_product(shape, 0, axis), shape->dims[axis],
                      hr_shape_product(shape, axis + 1, shape->rank)};
}

/* The offset of a line's first element. The others follow `inner` apart. */
static inline int64_t hr_line_start(hr_lines lines, int64_t line) {
    return line / lines.inner * lines.length * lines.inner + line % lines.inner;
}

/* How many of the lines [line, end) form a bundle. */
static inline int64_t hr_bundle_width(hr_lines lines, int64_t line, int64_t end) {
    return hr_min(hr_min(HR_BUNDLE_WIDTH, end - line), lines.inner - line % lines.inner);
}

#endif
