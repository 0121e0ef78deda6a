"""The networks of catalog.RECIPES in PyTorch, each with sample inputs. Needs PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

import signals
from catalog import Recipe
from signals import Feeds

TEXT = (
    "Water leaves the river above the weir and runs along a channel to the mill. The miller opens "
    "the sluice in the morning, the wheel begins to turn, and by noon the stones have ground "
    "enough flour for the village. In winter, ice sometimes stops the work for days. "
)


@dataclass
class Network:
    module: Any
    """A torch module that takes the inputs in order, or the path of a ready ONNX file."""
    samples: list[Feeds]
    """The first has the shape that is timed. The last is traced, so its free sizes are above 1."""
    outputs: list[str] = field(default_factory=list)
    free_axes: dict[str, dict[int, str]] = field(default_factory=dict)


class Adapter(torch.nn.Module):
    """Gives a module a flat list of tensors for its inputs and outputs."""

    def __init__(self, inner: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.inner, *inputs)


def calibrate(module: Any, batch: Any) -> None:
    """Makes random weights act like trained ones: no layer vanishes, explodes or is an identity."""
    for name, parameter in module.named_parameters():
        if parameter.min() == parameter.max():
            is_scale = parameter.squeeze().ndim <= 1 and not name.endswith("bias")
            parameter.copy_(
                torch.rand_like(parameter) * 0.5 + 0.5
                if is_scale
                else torch.randn_like(parameter) * 0.1
            )
    hooks: dict[Any, Any] = {}

    def scale_to_unit_deviation(layer: Any, inputs: Any, output: Any) -> Any:
        hooks.pop(layer).remove()
        scale = 1 / output.std()
        for parameter in layer.parameters():
            parameter *= scale
        return output * scale

    module.eval()
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear):
            hooks[layer] = layer.register_forward_hook(scale_to_unit_deviation)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.train()
    module(batch)
    module.eval()
    for hook in hooks.values():
        hook.remove()


def _photos(count: int, height: int, width: int) -> signals.Array:
    return signals.imagenet_scale(signals.pictures(count, height, width))


def _second_size(recipe: Recipe) -> tuple[int, int]:
    return (recipe.size - 27, recipe.size + 18) if recipe.free_size else (recipe.size,) * 2


def _on_photos(module: Any, recipe: Recipe, trained: bool = False) -> Network:
    if not trained:
        calibrate(module, torch.from_numpy(_photos(4, recipe.size, recipe.size)))
    samples = [
        {"x": _photos(1, recipe.size, recipe.size)},
        {"x": _photos(2, *_second_size(recipe))},
    ]
    axes = {0: "batch", 2: "height", 3: "width"} if recipe.free_size else {0: "batch"}
    return Network(module, samples, ["y"], {"x": axes})


def torchvision_classifier(recipe: Recipe) -> Network:
    inception = recipe.source in ("googlenet", "inception_v3")
    options = {"aux_logits": False, "init_weights": False} if inception else {}
    return _on_photos(torchvision.models.get_model(recipe.source, **options), recipe)


def timm_classifier(recipe: Recipe) -> Network:
    import timm

    trained = "." in recipe.source  # timm names trained weights by a tag after the architecture
    return _on_photos(timm.create_model(recipe.source, pretrained=trained), recipe, trained)


def segmenter(recipe: Recipe) -> Network:
    module = torchvision.models.get_model(recipe.source, weights_backbone=None)
    return _on_photos(Adapter(module, lambda inner, x: inner(x)["out"]), recipe)


def detector(recipe: Recipe) -> Network:
    """With its own resizing, box decoding and non-maximum suppression."""
    # Few detections, because among many random ones some scores tie to within rounding.
    options: dict[str, Any] = {"detections_per_img": 10, "topk_candidates": 50}
    if "rcnn" in recipe.source:
        options = {
            "box_detections_per_img": 10,
            "rpn_pre_nms_top_n_test": 50,
            "rpn_post_nms_top_n_test": 20,
            "min_size": recipe.size,
        }
    module = torchvision.models.get_model(
        recipe.source, weights_backbone=None, num_classes=5, **options
    )
    calibrate(module, torch.from_numpy(signals.pictures(4, recipe.size, recipe.size) / 255))
    outputs = ["boxes", "labels", "scores"] + ["masks"] * ("mask" in recipe.source)
    adapter = Adapter(module, lambda inner, x: tuple(map(inner([x[0]])[0].get, outputs)))
    samples = [
        {"x": signals.pictures(1, recipe.size, recipe.size) / 255},
        {"x": signals.pictures(2, *_second_size(recipe))[1:] / 255},
    ]
    return Network(
        adapter, samples, outputs, {"x": {2: "height", 3: "width"}} if recipe.free_size else {}
    )


def _tokens(source: str, batch: int, length: int) -> signals.Array:
    from transformers import AutoTokenizer

    texts = [TEXT[row * 70 :] + TEXT * (1 + length // 40) for row in range(batch)]
    encoded = AutoTokenizer.from_pretrained(source)(texts, truncation=True, max_length=length)
    return np.array(encoded["input_ids"], np.int64)


def _sentences(source: str, with_types: bool) -> list[Feeds]:
    samples = []
    for batch, length in ((1, 128), (3, 37)):
        ids = _tokens(source, batch, length)
        mask = np.ones_like(ids)
        mask[1:, length * 2 // 3 :] = 0
        sample = {"input_ids": ids * mask, "attention_mask": mask}
        samples.append(sample | {"token_type_ids": np.zeros_like(ids)} if with_types else sample)
    return samples


def ready_encoder(recipe: Recipe) -> Network:
    from huggingface_hub import hf_hub_download

    return Network(
        Path(hf_hub_download(recipe.source, "onnx/model.onnx")), _sentences(recipe.source, True)
    )


def encoder(recipe: Recipe) -> Network:
    from transformers import AutoModel

    module = AutoModel.from_pretrained(recipe.source)
    samples = _sentences(recipe.source, hasattr(module.config, "type_vocab_size"))
    names = list(samples[0])
    adapter = Adapter(
        module,
        lambda inner, *inputs: inner(**dict(zip(names, inputs, strict=True))).last_hidden_state,
    )
    return Network(
        adapter, samples, ["last_hidden_state"], {name: {0: "batch", 1: "length"} for name in names}
    )


def _padded_batch(source: str) -> Feeds:
    """16 sequences whose lengths spread evenly from 16 to 192."""
    lengths = np.linspace(16, 192, 16).round().astype(np.int64)[:, None]
    positions = np.arange(192)
    mask = (positions < lengths).astype(np.int64)
    return {
        "input_ids": _tokens(source, 16, 192) * mask,
        "attention_mask": mask,
        "token_type_ids": (positions >= 8) * mask,
    }


def _on_padded_batches(module: Any, source: str, finish: Callable[[Any, Any], Any]) -> Network:
    samples = [_padded_batch(source), _sentences(source, True)[-1]]
    names = list(samples[0])
    adapter = Adapter(
        module,
        lambda inner, *inputs: finish(inner(**dict(zip(names, inputs, strict=True)))[0], inputs[1]),
    )
    return Network(adapter, samples, ["y"], {name: {0: "batch", 1: "length"} for name in names})


def reranker(recipe: Recipe) -> Network:
    from transformers import AutoModelForSequenceClassification

    module = AutoModelForSequenceClassification.from_pretrained(recipe.source)
    return _on_padded_batches(module, recipe.source, lambda logits, mask: logits)


def _mean_by_mask(tokens: Any, mask: Any) -> Any:
    weights = mask.unsqueeze(-1).expand(tokens.size()).float()
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def sentence_encoder(recipe: Recipe) -> Network:
    from transformers import AutoModel

    return _on_padded_batches(
        AutoModel.from_pretrained(recipe.source), recipe.source, _mean_by_mask
    )


def vit(recipe: Recipe) -> Network:
    from transformers import ViTForImageClassification

    module = ViTForImageClassification.from_pretrained(recipe.source)
    return _on_photos(Adapter(module, lambda inner, x: inner(x).logits), recipe, trained=True)


def _gpt2_step(module: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
    from transformers import DynamicCache

    cache = DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    logits = module(
        input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
    ).logits
    return (logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values)))


def gpt2(recipe: Recipe) -> Network:
    from transformers import GPT2LMHeadModel

    module = GPT2LMHeadModel.from_pretrained(recipe.source).eval()
    config = module.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]

    def sample(batch: int, seen: int, new: int) -> Feeds:
        ids = _tokens(recipe.source, batch, seen + new)
        layers = module(torch.from_numpy(ids)).past_key_values.layers
        past = [
            t[:, :, :seen].contiguous().numpy()
            for layer in layers
            for t in (layer.keys, layer.values)
        ]
        return {
            "input_ids": ids[:, seen:].copy(),
            "attention_mask": np.ones_like(ids),
            "position_ids": np.tile(np.arange(seen, seen + new), (batch, 1)),
        } | {f"past.{part}": value for part, value in zip(parts, past, strict=True)}

    axes = {
        "input_ids": {0: "batch", 1: "new"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "new"},
    }
    axes |= {f"past.{part}": {0: "batch", 2: "seen"} for part in parts}
    samples = [sample(1, 64, 1), sample(1, 0, 9), sample(2, 7, 3)]
    return Network(
        Adapter(module, _gpt2_step),
        samples,
        ["logits", *(f"present.{part}" for part in parts)],
        axes,
    )


def whisper(recipe: Recipe) -> Network:
    """The encoder and the decoder in one graph."""
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    module = WhisperForConditionalGeneration.from_pretrained(recipe.source)
    extractor = WhisperFeatureExtractor.from_pretrained(recipe.source)
    features = extractor(
        signals.voice(80000), sampling_rate=16000, return_tensors="np"
    ).input_features
    samples = [
        {"features": features.astype(np.float32), "tokens": _tokens(recipe.source, 1, length)}
        for length in (16, 5)
    ]
    adapter = Adapter(
        module, lambda inner, x, ids: inner(x, decoder_input_ids=ids, use_cache=False).logits
    )
    return Network(adapter, samples, ["logits"], {"tokens": {1: "length"}})


BUILDERS: dict[str, Callable[[Recipe], Network]] = {
    "torchvision": torchvision_classifier,
    "timm": timm_classifier,
    "segmenter": segmenter,
    "detector": detector,
    "ready_encoder": ready_encoder,
    "encoder": encoder,
    "reranker": reranker,
    "sentence_encoder": sentence_encoder,
    "vit": vit,
    "gpt2": gpt2,
    "whisper": whisper,
}
