"""Corners in which Paddle 2 and 3 differ from ONNX, or from each other."""

import numpy as np
import paddle
import paddle.nn.functional as F
from building import IS_PIR, each

from cases import Cases, grid, normal, uniform

cases = Cases()
add, vary = cases.add, cases.vary

add(
    "specials_of_integers",
    lambda x: each(paddle, "isfinite isnan isinf", x),
    np.int32([0, 2**31 - 1]),
)
add(
    "fractional_ranges",
    lambda x: (
        [paddle.arange(x[0], end * x[1], step * x[1]) for end, step in [(0.3, 0.1), (2.1, 0.3)]]
        + [
            paddle.arange(0, 0.3, 0.1, dtype) + x[0].astype(dtype)
            for dtype in ("float32", "float64")
        ]
    ),
    np.float32([0, 1]),
)
BACKWARD = [(10, -10, -1), (-10, None, -1), (3, -6, -1), (3, -1, -1), (3, -5, -2), (None, None, -1)]
add("backward_slices", lambda x: [x[slice(*bounds)] for bounds in BACKWARD], normal(5, 2))
add(
    "vast_fills",
    lambda x: [x + paddle.full([1], 2**53 + k, "int64") for k in (1, 3)],
    np.int64([0]),
)
add(
    "overhanging_pools",
    lambda x: [F.max_pool2d(x, 2), F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, exclusive=False)],
    normal(2, 3, 1, 8),
)
vary(
    "empty_windows",
    lambda x, **keywords: F.avg_pool2d(x, 1, 2, ceil_mode=True, **keywords),
    grid(padding=[0, 1], exclusive=[True, False]),
    normal(1, 2, 4, 5),
)
vary(
    "bicubic_to_one",
    lambda x, **keywords: F.interpolate(x, mode="bicubic", **keywords),
    [{"size": [1, 2]}, {"size": [1, 1]}, {"scale_factor": 0.4}],
    normal(2, 2, 3, 6),
)
vary(
    "unfold",
    F.unfold,
    grid(
        kernel_sizes=[2, [3, 1]],
        strides=[1, [2, 3]],
        paddings=[0, [1, 0, 2, 1]],
        dilations=[[1, 2]],
    ),
    normal(2, 2, 4, 5),
)
add(
    "broadcast_tensors",
    lambda *xs: paddle.broadcast_tensors(xs),
    normal(2, 1, 3),
    normal(4, 1),
    normal(3),
)
if IS_PIR:
    POWERS = grid(
        norm_type=[1, 2, 3, 2.5, np.inf], kernel_size=[2], padding=[0, 1], ceil_mode=[True]
    )
    vary("lp_pool", F.lp_pool2d, POWERS, uniform(1, 2, 5, 4, low=-0.3))
