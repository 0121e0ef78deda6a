"""Layers and detection heads in Paddle 2 and 3, over attributes and defaults."""

import numpy as np
import paddle
import paddle.nn.functional as F
from building import IS_PIR, each, evaluated, layer, raw
from paddle import nn
from paddle.vision import ops

from cases import Cases, boxes, grid, integers, normal, uniform

cases = Cases()
add, vary = cases.add, cases.vary

vary(
    "matmul",
    paddle.matmul,
    grid(transpose_x=[False, True], transpose_y=[False, True]),
    normal(2, 4, 4),
    normal(1, 4, 4),
)
add(
    "products",
    lambda x, v: [
        x @ v,
        v @ v,
        paddle.bmm(x, x),
        nn.Linear(4, 3)(x),
        paddle.addmm(x[0], x[1], x[0], 0.5, 2.0),
        paddle.einsum("bij,j->bi", x, v),
    ],
    normal(2, 4, 4),
    normal(4),
)
vary("embedding", layer(nn.Embedding, 7, 3), grid(padding_idx=[None, 2, -1]), integers(0, 7, 3, 9))
vary(
    "softmax",
    lambda x, axis: each(F, "softmax log_softmax", x, axis),
    grid(axis=[-1, 1]),
    normal(2, 3, 4),
)
add(
    "batch_norm",
    lambda x: [
        evaluated(nn.BatchNorm2D(3, epsilon=1e-3))(x),
        evaluated(nn.BatchNorm2D(5, data_format="NHWC"))(x),
        evaluated(nn.BatchNorm1D(3))(x.mean([2, 3])),
    ],
    normal(2, 3, 4, 5),
)
BARE = {"weight_attr": False, "bias_attr": False}
add(
    "norms",
    lambda x: [
        nn.LayerNorm(6)(x),
        nn.LayerNorm([3, 6], 1e-3)(x),
        nn.LayerNorm(6, **BARE)(x),
        nn.InstanceNorm2D(4)(x),
        nn.InstanceNorm2D(4, 1e-3, **BARE)(x),
        nn.GroupNorm(2, 4)(x),
        nn.GroupNorm(3, 6, 1e-3, data_format="NHWC")(x),
        F.local_response_norm(x, 3, 0.1),
    ],
    normal(2, 4, 3, 6),
)

PADDINGS = [0, [1, 2], [0, 1, 2, 1], "SAME", "VALID"]
vary(
    "conv2d",
    layer(nn.Conv2D, 4, 4, [3, 2]),
    grid(padding=PADDINGS, stride=[2])
    + grid(groups=[2, 4])
    + grid(dilation=[2], padding=[1, "SAME"]),
    normal(1, 4, 7, 6),
)
add(
    "conv_forms",
    lambda x: [
        nn.Conv2D(5, 2, 3, data_format="NHWC")(x),
        nn.Conv1D(2, 3, 3, padding=1)(x[:, 0].transpose([0, 2, 1])[:, :2]),
        nn.Conv3D(1, 2, 2, padding=[1, 0, 1])(x.unsqueeze(1)),
    ],
    normal(2, 3, 4, 5),
)
vary(
    "conv2d_transpose",
    layer(nn.Conv2DTranspose, 2, 2, [4, 3]),
    grid(padding=PADDINGS, stride=[2])
    + [{"groups": 2}, {"dilation": 2}, {"stride": 2, "output_padding": 1}],
    normal(1, 2, 3, 4),
)
add(
    "conv_transpose_forms",
    lambda x: [
        nn.Conv2DTranspose(2, 1, 3, 2, 1)(x, output_size=[6, 7]),
        nn.Conv2DTranspose(4, 1, 2, data_format="NHWC")(x),
        nn.Conv3DTranspose(1, 1, 2, 2)(x.unsqueeze(1)),
    ],
    normal(1, 2, 3, 4),
)
add(
    "deform_conv",
    lambda x, offset, mask: [
        ops.DeformConv2D(2, 3, 2)(x, offset),
        ops.DeformConv2D(2, 2, 2, groups=2)(x, offset, mask),
    ],
    normal(1, 2, 4, 5),
    normal(1, 8, 3, 4),
    uniform(1, 4, 3, 4),
)
WINDOWS = grid(kernel_size=[3], stride=[2], padding=[0, 1, [0, 1, 1, 0]], ceil_mode=[False, True])
WINDOWS += [
    {"kernel_size": [3, 2]},
    {"kernel_size": 3, "stride": 2, "padding": "SAME"},
    {"kernel_size": 2, "data_format": "NHWC"},
]
vary("max_pool", F.max_pool2d, WINDOWS, normal(1, 2, 8, 7))
vary(
    "avg_pool",
    lambda x, **k: [F.avg_pool2d(x, exclusive=e, **k) for e in (True, False)],
    WINDOWS,
    normal(1, 2, 8, 7),
)
vary(
    "adaptive_pool",
    lambda x, **k: [F.adaptive_avg_pool2d(x, **k), F.adaptive_max_pool2d(x, **k)],
    grid(output_size=[1, [4, 3], [1, 5]]),
    normal(2, 2, 8, 7),
)
add("pool3d", lambda x: [F.max_pool3d(x, 2), F.avg_pool3d(x, 3, 2, 1)], normal(1, 2, 4, 5, 4))

TARGETS = [{"scale_factor": 2}, {"scale_factor": [1.7, 0.6]}, {"size": [7, 3]}]
vary(
    "nearest",
    F.interpolate,
    [*TARGETS, {"scale_factor": 2, "data_format": "NHWC"}],
    normal(1, 2, 4, 5),
)
for name, keywords in {
    "bilinear": {},
    "bilinear_corners": {"align_corners": True},
    "bilinear_asymmetric": {"align_mode": 1},
    "bicubic": {},
    "bicubic_corners": {"align_corners": True},
}.items():
    vary(
        name,
        F.interpolate,
        [{"mode": name.split("_")[0], **keywords, **target} for target in TARGETS],
        normal(1, 2, 4, 5),
    )
add(
    "resize_forms",
    lambda x, y: [
        F.interpolate(x, [1, 8]),
        F.interpolate(x, [1, 8], mode="bilinear"),
        F.interpolate(x, paddle.shape(y)[2:], mode="bilinear"),
        F.interpolate(x, [paddle.shape(y)[0] * 3, 4]),
        F.interpolate(x[0], [7], mode="linear", data_format="NCW"),
        F.interpolate(x.unsqueeze(0), scale_factor=2, mode="trilinear", data_format="NCDHW"),
    ],
    normal(1, 2, 3, 4),
    normal(2, 1, 5, 6),
)
vary(
    "grid_sample",
    F.grid_sample,
    grid(
        mode=["bilinear", "nearest"],
        padding_mode=["zeros", "border", "reflection"],
        align_corners=[True, False],
    ),
    normal(1, 2, 4, 5),
    normal(1, 3, 3, 2) / 2,
)
vary(
    "roi_align",
    ops.roi_align,
    grid(output_size=[(2, 3)], spatial_scale=[0.5], sampling_ratio=[-1, 2], aligned=[True, False]),
    normal(2, 2, 8, 8),
    boxes(3, size=14),
    np.int32([1, 2]),
)
vary(
    "pad",
    F.pad,
    grid(
        pad=[[1, 2, 0, 1]],
        mode=["constant", "reflect", "replicate", "circular"],
        data_format=["NCHW", "NHWC"],
    )
    + [{"pad": [0, 1, 0, 0, 1, 0, 2, 1], "value": 1.5}],
    normal(1, 3, 3, 4),
)
vary(
    "shuffles",
    lambda x, data_format: [
        F.pixel_shuffle(x, 2, data_format),
        F.channel_shuffle(x, 2, data_format),
    ],
    grid(data_format=["NCHW", "NHWC"]),
    normal(2, 8, 2, 4),
)

STACKS = [{}, {"num_layers": 2, "direction": "bidirect"}, {"time_major": True}]
for name in ["LSTM", "GRU", "SimpleRNN"]:
    vary(
        name.lower(),
        layer(getattr(nn, name), 3, 2),
        STACKS,
        normal(2, 5, 3),
    )
add(
    "rnn_lengths",
    lambda x, h, n: [
        evaluated(nn.GRU(3, 2, direction="bidirect"))(x, h.transpose([1, 0, 2]), n),
        evaluated(nn.LSTM(3, 2, 2))(x, [h.transpose([1, 0, 2]) * k for k in (1, 2)], n),
        evaluated(nn.SimpleRNN(3, 2, activation="relu"))(x),
    ],
    normal(3, 5, 3),
    normal(3, 2, 2),
    np.int32([5, 2, 3]),
)

SSD = {
    "min_sizes": [4.0, 6.0],
    "max_sizes": [8.0, 9.0],
    "aspect_ratios": [2.0, 1.0, 3.0],
    "flip": True,
}
vary(
    "prior_box",
    ops.prior_box,
    [
        {"min_sizes": [4.0]},
        SSD,
        {
            **SSD,
            "clip": True,
            "steps": [5.0, 6.0],
            "offset": 0.3,
            "min_max_aspect_ratios_order": True,
        },
    ],
    normal(1, 1, 2, 3),
    normal(1, 1, 12, 15),
)
vary(
    "box_coder",
    lambda prior, variance, codes, **k: (
        [
            ops.box_coder(prior, v, codes, "decode_center_size", **k)
            for v in (variance, [0.1, 0.1, 0.2, 0.2])
        ]
        + [ops.box_coder(prior, variance, prior[:2] * 1.1, **k)]
    ),
    grid(box_normalized=[True, False], axis=[0, 1]),
    boxes(3),
    uniform(3, 4),
    normal(3, 3, 4) / 4,
)
YOLO = {"anchors": [10, 13, 30, 21], "class_num": 2, "conf_thresh": 0.3, "downsample_ratio": 16}
PICTURE_SIZES = np.int32([[60, 90], [100, 50]])
vary(
    "yolo_box",
    ops.yolo_box,
    [YOLO, {**YOLO, "clip_bbox": False, "scale_x_y": 1.2}],
    normal(2, 14, 2, 3) / 2,
    PICTURE_SIZES,
)
vary(
    "yolo_box_overlap",
    ops.yolo_box,
    [{**YOLO, "iou_aware": True, "iou_aware_factor": 0.4}],
    normal(2, 16, 3, 3) / 2,
    PICTURE_SIZES,
)


def multiclass_nms(corners, scores, **changes):
    settings = {
        "score_threshold": 0.3,
        "nms_top_k": -1,
        "keep_top_k": -1,
        "nms_threshold": 0.3,
        "normalized": True,
        "nms_eta": 1.0,
        "background_label": -1,
        **changes,
    }
    if IS_PIR:
        return paddle._C_ops.multiclass_nms3(corners, scores, None, *settings.values())
    results = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    return raw("multiclass_nms3", {"BBoxes": corners, "Scores": scores}, results, **settings)


LIMITS = [{}, {"nms_top_k": 5, "background_label": 0}, {"keep_top_k": 7}, {"score_threshold": 0.99}]
vary("multiclass_nms", multiclass_nms, LIMITS, boxes(2, 20), uniform(2, 3, 20))
vary(
    "multiclass_nms_pixels",
    multiclass_nms,
    [{"normalized": False, **k} for k in LIMITS] + [{"nms_threshold": 0.7, "nms_eta": 0.8}],
    boxes(2, 20, size=9),
    uniform(2, 3, 20),
)
vary(
    "matrix_nms",
    lambda b, s, **k: ops.matrix_nms(b, s, 0.2, 0.3, 12, 9, return_index=True, **k),
    grid(use_gaussian=[False, True], normalized=[True, False]),
    boxes(2, 20, size=9),
    uniform(2, 3, 20),
)

if IS_PIR:
    C = paddle._C_ops
    vary(
        "batch_statistics",
        layer(nn.BatchNorm2D, 3),
        [{"use_global_stats": False}],
        normal(2, 3, 4, 5),
    )
    add(
        "inherited",
        lambda x, w: [
            C.matmul_with_flatten(x, w.reshape([12, 2]), 1, 1),
            C.fc(x, w.reshape([3, 8]), w[:8], 3, "relu", False),
            C.affine_channel(x, w[:2], w[2:4], "NCHW"),
            C.shape(x),
            C.increment(x.sum(), 2.0),
            C.norm(x, 1, 1e-6, True)[0],
            C.full_batch_size_like(x, [-1, 2], x.dtype, 1.5, 0, 0, paddle.CPUPlace()),
        ],
        normal(3, 2, 2, 3),
        normal(24),
    )
else:
    FLOAT = {"Out": "float32"}
    add(
        "fused_fc",
        lambda x, w, b: [
            raw(
                "fc",
                {"Input": x, "W": w.reshape([6, 2]), "Bias": b},
                FLOAT,
                in_num_col_dims=1,
                activation_type="relu",
            )
        ],
        normal(4, 2, 3),
        normal(12),
        normal(2),
    )
    add(
        "global_variable",
        lambda x: x * paddle.static.create_global_var([3], 1.5, x.dtype, True) * nn.Linear(3, 3)(x),
        normal(2, 3),
    )
    SCALED = {"Out": "float32", "OutScale": "float32"}

    def quantized(x, **k):
        scale = x.abs().mean().reshape([1])
        settings = {"is_test": True, **k}
        stored = {"X": x, "InScale": scale}
        results = [
            raw("fake_quantize_dequantize_abs_max", {"X": x}, SCALED, **k)[0],
            raw("fake_quantize_dequantize_moving_average_abs_max", stored, SCALED, **settings)[0],
            raw("moving_average_abs_max_scale", {"X": x}, SCALED, is_test=True)[0],
            raw(
                "fake_channel_wise_quantize_dequantize_abs_max", {"X": x}, SCALED, quant_axis=1, **k
            )[0],
        ]
        for axis, scales in (-1, scale), (1, x.abs().max([0, 2])):
            operands = {"Scale": scales, "ZeroPoint": scales * 0}
            levels = x
            for kind in "quantize_linear", "dequantize_linear":
                (levels,) = raw(
                    kind, {"X": levels, **operands}, {"Y": "float32"}, quant_axis=axis, **settings
                )
            results.append(levels)
        return results

    vary(
        "quantized",
        quantized,
        [{}, {"bit_length": 4, "round_type": 0}, {"round_type": 1}],
        normal(2, 3, 4),
    )
