"""Small PyTorch computations that touch corners. Each takes an image x of [2, 4, 5, 7]."""

import torch
import torch.nn.functional as F
from torch import nn


def whole(x):
    """Small integers that tie."""
    return (x * 2).round()


def ids(x):
    return whole(x).long()


def rows(x):
    return x.flatten(0, 1)


def assigned(x):
    y = x.clone()
    y[:, 1:3, ::2] = 7
    y[..., -1] += x[..., 0]
    y[y < -1] = 0
    return y


def stft(x, **keywords):
    window = torch.hann_window(20)
    return torch.stft(x.flatten(1), 20, 5, window=window, return_complex=False, **keywords)


def phase(x):
    spectrum = stft(x, center=False)
    return torch.atan2(spectrum[..., 1], spectrum[..., 0])


def causal(x):
    return F.scaled_dot_product_attention(x[:, :, :3], x, x, is_causal=True)


def resized(mode, **keywords):
    return lambda x: F.interpolate(x, mode=mode, **keywords)


def sampled(**keywords):
    return lambda x: F.grid_sample(x, x[..., :2] * 1.3, **keywords)


FUNCTIONS = {
    "floor_divide": lambda x: torch.div(ids(x), -3, rounding_mode="floor"),
    "trunc_divide": lambda x: torch.div(ids(x), 3, rounding_mode="trunc"),
    "floor_divide_floats": lambda x: whole(x) // 0.75,
    "remainder": lambda x: ids(x) % -3 + whole(x) % 1.5,
    "fmod": lambda x: torch.fmod(whole(x), -3),
    "round": lambda x: (whole(x) / 2).round(),
    "power": lambda x: whole(x) ** 3 + 2**x + x.abs() ** -0.5,
    "power_of_integers": lambda x: ids(x) ** 2,
    "atan2": lambda x: torch.atan2(x, x.flip(1)),
    "log1p": lambda x: torch.log1p(x.abs()) + torch.log10(x.abs()) + torch.log2(x.abs()),
    "logit": lambda x: torch.logit(x.sigmoid(), 1e-2),
    "nan_to_num": lambda x: torch.nan_to_num(whole(x) / whole(x.flip(0)), 1, 2, 3),
    "isfinite": lambda x: torch.isfinite(1 / whole(x)),
    "clamp_crossed": lambda x: x.clamp(1, -1) + x.clamp(min=x.flip(0)),
    "cast_to_bool": lambda x: whole(x).bool() ^ (x * 3).int().bool(),
    "softplus": lambda x: F.softplus(x * 30) + F.logsigmoid(x * 5),
    "activations": lambda x: F.celu(x, 2) + F.hardshrink(x) + F.softshrink(x) + F.mish(x),
    "hard_activations": lambda x: F.hardswish(x * 3) + F.hardsigmoid(x * 3) + F.relu6(x * 5),
    "glu": lambda x: F.glu(x, 1) + F.gelu(x[:, :2], approximate="tanh"),
    "variance": lambda x: x.var((0, 2)) + x.std((0, 2), unbiased=False),
    "norms": lambda x: x.norm(1, 1) + x.norm(3, 1) + x.norm(torch.inf, 1),
    "normalize": lambda x: F.normalize(whole(x / 3), dim=1),
    "logsumexp": lambda x: (x * 100).logsumexp((1, 3), keepdim=True),
    "any_all": lambda x: (x > 1).any(1) ^ (x > -1).all(1),
    "arg_extremes": lambda x: whole(x).argmax(1) + whole(x).min(1).indices + whole(x).argmin(),
    "cumsum": lambda x: (x > 0).long().cumsum(-1) + x.cumsum(1),
    "product": lambda x: x.prod(1),
    "sort": lambda x: x.sort(2, descending=True).indices,
    "topk": lambda x: x.topk(2, 1, largest=False).values,
    "unique": lambda x: ids(x).unique(),
    "nonzero": lambda x: whole(x).nonzero(),
    "masked_select": lambda x: x[x > 0.5],
    "masked_softmax": lambda x: x.masked_fill(x < x.mean(-1, True), -torch.inf).softmax(-1),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x.flip(1)),
    "assignment": assigned,
    "index": lambda x: x[:, [0, -1], :, [2, -2]],
    "slices": lambda x: x[-5:, 1::2, -100:100, 5:2].sum(-1) + x[:, 1::2, :, -1],
    "gather": lambda x: x.gather(2, ids(x).abs() % 5),
    "scatter_add": lambda x: x.scatter_add(1, ids(x).abs() % 4, x),
    "scatter_max": lambda x: x.scatter_reduce(1, ids(x).abs() % 4, x, "amax"),
    "index_put": lambda x: x.index_put((torch.tensor([1, 1, 0]),), x[[0, 0, 1]], accumulate=True),
    "one_hot": lambda x: F.one_hot(ids(x).abs() % 3, 3),
    "flip_roll": lambda x: x.flip(1, 3).roll((2, -3), (2, 3)),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 2).repeat(1, 2, 1, 1),
    "chunk": lambda x: torch.cat(x.chunk(3, 3)[::-1], 3),
    "unbind": lambda x: torch.stack(x.unbind(1)[::-1]),
    "squeeze": lambda x: x[:, :1, :1].squeeze(1),
    "diagonal": lambda x: x.diagonal(1, 2, 3),
    "triangle": lambda x: x.tril(-1) + x.triu(2),
    "windows": lambda x: x.unfold(3, 3, 2),
    "unfold_fold": lambda x: F.fold(F.unfold(x, 2, 2, 1, 2), (5, 7), 2, 2, 1, 2),
    "arange": lambda x: torch.arange(0, 0.35, 0.1) + torch.linspace(-1, 1, 4) + x[0, :, 0, 0],
    "meshgrid": lambda x: torch.stack(torch.meshgrid(x[0, 0, 0], x[0, 1, 0], indexing="xy")),
    "pad_reflect": lambda x: F.pad(x, (4, 0, 1, 3), "reflect"),
    "pad_circular": lambda x: F.pad(x, (4, 0, 1, 3), "circular"),
    "pad_crop": lambda x: F.pad(x, (-2, 3, 1, -1), value=2.0),
    "pad_crop_replicate": lambda x: F.pad(x, (-2, 3, 1, -1), "replicate"),
    "pixel_shuffle": lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2)[..., 2:], 2),
    "max_pool": lambda x: F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
    "max_pool_indices": lambda x: F.max_pool2d(whole(x), 3, 2, 1, return_indices=True)[1],
    "max_pool_dilated": lambda x: F.max_pool2d(x, 2, 2, 1, 2, ceil_mode=True),
    "avg_pool": lambda x: F.avg_pool2d(x, 3, 3, 1, ceil_mode=True),
    "avg_pool_exclusive": lambda x: F.avg_pool2d(x, 2, 2, 1, True, count_include_pad=False),
    "avg_pool_overhanging": lambda x: F.avg_pool2d(x, 6, 4, ceil_mode=True),
    "lp_pool": lambda x: F.lp_pool2d(x, 2, 2),
    "adaptive_pool": lambda x: F.adaptive_avg_pool2d(x, (5, 1)) + F.adaptive_max_pool2d(x, 1),
    "nearest": resized("nearest", scale_factor=1.7),
    "nearest_size": resized("nearest", size=(3, 21)),
    "nearest_same": resized("nearest", scale_factor=1.1),
    "nearest_one_axis_same": resized("nearest", scale_factor=1.19),
    "nearest_exact": resized("nearest-exact", size=(10, 4)),
    "bilinear": resized("bilinear", scale_factor=0.7),
    "bilinear_same": resized("bilinear", scale_factor=1.1),
    "bilinear_one_axis_same": resized("bilinear", scale_factor=1.19),
    "bilinear_to_one": resized("bilinear", size=(1, 3)),
    "bilinear_corners": resized("bilinear", scale_factor=1.5, align_corners=True),
    "bilinear_antialias": resized("bilinear", size=(2, 3), antialias=True),
    "bicubic": resized("bicubic", scale_factor=2.3),
    "bicubic_to_one": resized("bicubic", size=(1, 3)),
    "bicubic_antialias": resized("bicubic", size=(3, 3), antialias=True),
    "grid_sample": sampled(align_corners=False),
    "grid_sample_reflect": sampled(mode="bicubic", padding_mode="reflection", align_corners=True),
    "grid_sample_border": sampled(mode="bicubic", padding_mode="border", align_corners=False),
    "grid_sample_nearest": sampled(mode="nearest", padding_mode="border", align_corners=False),
    "affine_grid": lambda x: F.affine_grid(x[:, 0, :2, :3], [2, 1, 3, 4], align_corners=False),
    "einsum": lambda x: torch.einsum("...ij,...kj->...ik", x, x),
    "distances": lambda x: (
        torch.cdist(rows(x), rows(x) + 1) + F.cosine_similarity(x, x + 1)[0, :, :5]
    ),
    "baddbmm": lambda x: torch.baddbmm(
        x[0, 0, :, :5], rows(x), rows(x).transpose(1, 2), beta=2, alpha=0.5
    ),
    "causal_attention": causal,
    "masked_attention": lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :5] > -2),
    "local_response": lambda x: F.local_response_norm(x, 2, 0.5),
    "cross_entropy": lambda x: F.cross_entropy(x, ids(x[:, 0]).abs() % 4, ignore_index=1),
    "stft": stft,
    "phase": phase,
}

# Each with what it makes of the image.
LAYERS = {
    "conv_same": (nn.Conv2d(4, 6, (2, 4), padding="same", dilation=(2, 1), groups=2), None),
    "conv_circular": (nn.Conv2d(4, 4, 3, padding=2, padding_mode="circular"), None),
    "conv_transpose": (nn.ConvTranspose2d(4, 6, 2, 3, 1, 2, groups=2, dilation=2), None),
    "group_norm": (nn.GroupNorm(2, 4), None),
    "instance_norm": (nn.InstanceNorm2d(4), None),
    "layer_norm": (nn.LayerNorm([5, 7], bias=False), None),
    "rms_norm": (nn.RMSNorm(7), None),
    "prelu": (nn.PReLU(4), None),
    "embedding": (nn.Embedding(9, 3, padding_idx=0), lambda x: ids(x).abs()),
    "embedding_bag": (nn.EmbeddingBag(9, 3, mode="max"), lambda x: ids(x[0, 0]).abs()),
    "lstm": (nn.LSTM(7, 3, 2, batch_first=True, bidirectional=True), rows),
    "gru": (nn.GRU(7, 3, bias=False), rows),
    "rnn": (nn.RNN(7, 3, nonlinearity="relu"), rows),
    "encoder": (nn.TransformerEncoderLayer(7, 1, 8, activation="gelu"), rows),
}


# Scripted code keeps its loops and lists in the file.
def rows_of_unbind(x):
    return torch.stack([row.softmax(0) for row in x.unbind(0)])


def parts_of_split(x):
    return torch.cat([part.sum(0, keepdim=True) for part in x.split(1, 0)])


def loop_with_branch(x):
    total = x[0]
    for i in range(x.size(0)):
        total = total + x[i] if bool(x[i].sum() > 0) else total * 2
    return total


SCRIPTS = [rows_of_unbind, parts_of_split, loop_with_branch]
