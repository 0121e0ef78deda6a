"""Whole networks for Paddle 2 and 3."""

import os
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import models
from PIL import Image, ImageDraw

from cases import Cases, integers, normal, uniform


def conv_block(channels, filters, size, stride=1, groups=1):
    conv = nn.Conv2D(channels, filters, size, stride, size // 2, groups=groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(filters), nn.Hardswish())


class Ernie(nn.Layer):
    free_axes = (0, 1)

    def __init__(self, width, depth):
        super().__init__()
        self.words = nn.Embedding(40, width, padding_idx=0)
        self.places, self.segments = nn.Embedding(16, width), nn.Embedding(2, width)
        self.norm, self.pooler = nn.LayerNorm(width, 1e-12), nn.Linear(width, width)
        block = nn.TransformerEncoderLayer(width, 2, 2 * width, activation="gelu")
        self.encoder = nn.TransformerEncoder(block, depth)

    def forward(self, words, segments):
        mask = ((words == 0).astype("float32") * -1e4).unsqueeze([1, 2])
        ones = paddle.ones_like(words)
        x = self.words(words) + self.places(ones.cumsum(1) - ones) + self.segments(segments)
        x = self.encoder(self.norm(x), mask)
        return x, paddle.tanh(self.pooler(x[:, 0]))


class TextRecogniser(nn.Layer):
    """Squeeze and excitation, then attention along the line, as in PP-OCR's later recognisers."""

    free_axes = (0, 3)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv_block(3, 8, 3, 2), conv_block(8, 8, 5, (2, 1), 8))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Conv2D(8, 8, 1), nn.Hardsigmoid())
        self.norm, self.qkv, self.head = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(16, 11)

    def forward(self, picture):
        x = self.stem(picture)
        x = F.avg_pool2d(x * self.gate(x), [3, 2])
        qkv = self.qkv(self.norm(x.flatten(2).transpose([0, 2, 1])))
        qkv = qkv.reshape([0, -1, 3, 2, 4]).transpose([2, 0, 3, 1, 4])
        weights = F.softmax((qkv[0] * 0.5).matmul(qkv[1].transpose([0, 1, 3, 2])))
        mixed = F.swish(weights.matmul(qkv[2]).transpose([0, 2, 1, 3]))
        mixed = mixed.reshape([0, x.shape[2], x.shape[3], 8]).transpose([0, 3, 1, 2])
        return F.softmax(self.head(paddle.concat([x, mixed], 1).squeeze(2).transpose([0, 2, 1])), 2)


class Crnn(nn.Layer):
    free_axes = (0, 3)

    def __init__(self):
        super().__init__()
        self.stem, self.head = conv_block(3, 4, 3, 2), nn.Linear(6, 5)
        self.lstm = nn.LSTM(4, 3, 2, "bidirect")
        self.register_buffer("mean", paddle.to_tensor(normal(3, 1, 1)))
        self.gain = paddle.to_tensor(normal(5))

    def forward(self, picture):
        x = F.max_pool2d(self.stem(picture - self.mean), 2).squeeze(2).transpose([0, 2, 1])
        return F.softmax(self.head(self.lstm(x)[0]) * self.gain)


class Segmenter(nn.Layer):
    """A feature pyramid with the heads of a text detector and of a segmentation network."""

    free_axes = (0, 2, 3)

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = conv_block(3, 4, 3, 2), conv_block(4, 4, 3, 2)
        self.grow, self.classes = nn.Conv2DTranspose(4, 1, 2, 2), nn.Conv2D(4, 3, 1)

    def forward(self, picture):
        fine = self.fine(picture)
        x = fine + F.upsample(self.coarse(fine), scale_factor=2, mode="nearest", align_mode=1)
        scores = F.interpolate(self.classes(x), paddle.shape(picture)[2:], mode="bilinear")
        return F.sigmoid(self.grow(x)), scores


class VisionTransformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2D(3, 8, 4, 4)
        self.token, self.places = self.create_parameter([1, 1, 8]), self.create_parameter([1, 5, 8])
        self.block = nn.TransformerEncoderLayer(8, 2, 8, activation="gelu", normalize_before=True)

    def forward(self, picture):
        x = paddle.roll(self.patches(picture), [-1, -1], [2, 3]).flatten(2).transpose([0, 2, 1])
        token = self.token.expand([paddle.shape(picture)[0], -1, -1])
        return self.block(paddle.concat([token, x], 1) + self.places)[:, 0]


small, zoo = Cases(), Cases()
TOKENS = integers(0, 8, 2, 9), integers(0, 2, 2, 9)
small.add("ernie", lambda: Ernie(8, 2), *TOKENS)
small.add("text_recogniser", TextRecogniser, normal(2, 3, 12, 20))
small.add("crnn", Crnn, normal(2, 3, 4, 20))
small.add("segmenter", Segmenter, normal(2, 3, 8, 12))
small.add("vision_transformer", VisionTransformer, normal(2, 3, 8, 8))

zoo.add("ernie_wide", lambda: Ernie(256, 6), *TOKENS)
zoo.add("LeNet", models.LeNet, normal(4, 1, 28, 28))
ARCHITECTURES = """alexnet vgg11 resnet18 resnext50_32x4d densenet121 googlenet inception_v3
    mobilenet_v1 mobilenet_v2 mobilenet_v3_small shufflenet_v2_swish squeezenet1_1"""
for name in ARCHITECTURES.split():
    zoo.add(name, getattr(models, name), normal(2, 3, 224, 224) / 2)


def published():
    """The trained models under HEADRACE_MODELS, where there are any."""
    root = Path(os.environ.get("HEADRACE_MODELS", "../shared/models")) / "paddle"
    shapes = {
        "fluid_facemask_ssd": (2, 3, 260, 260),
        "ppocr_v2_cls": (3, 3, 48, 192),
        "ppocr_v2_rec_en": (2, 3, 32, 100),
        "ppocr_v3_det": (1, 3, 96, 320),
    }
    found = Cases()
    for model, shape in shapes.items():
        if (root / model).is_dir():
            found.add(model, root / model, pictures(shape))
        else:
            print(f"skipped {model}: it is not in {root}")
    return found


def pictures(shape):
    """Lines of lettering on noise: on noise alone, a text detector answers zero everywhere."""
    canvas = Image.new("L", (shape[3], shape[2]), 255)
    for top in range(4, shape[2], 32):
        ImageDraw.Draw(canvas).text((4, top), "Water turns the mill wheel", font_size=20)
    return np.asarray(canvas, np.float32) / 128 - 1 + uniform(*shape, low=-0.1, high=0.1)
