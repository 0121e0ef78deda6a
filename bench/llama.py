"""A decoder of Llama's kind as ONNX, in each form in which such models are published."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Weights = dict[str, np.ndarray]

# grouped: ONNX Runtime's GroupQueryAttention, with rotary inside
# packed: the same with one projection for queries, keys and values
# standard: ONNX's Attention
# scatter: the same on a cache of fixed length, written by TensorScatter
# plain: Concat, Expand and MatMul, as PyTorch exports them
FORMS = ("grouped", "packed", "standard", "scatter", "plain")


@dataclass(frozen=True)
class Config:
    """The fields have the names of Hugging Face's config.json."""

    vocab_size: int = 96
    hidden_size: int = 96
    intermediate_size: int = 128
    num_hidden_layers: int = 2
    num_attention_heads: int = 6
    num_key_value_heads: int = 2
    max_position_embeddings: int = 256
    rms_norm_eps: float = 1e-5
    rope_theta: float = 1e4

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads


def random_weights(config: Config) -> Weights:
    rng = np.random.default_rng(0)
    hidden, inner = config.hidden_size, config.intermediate_size
    shared = config.num_key_value_heads * config.head_size
    layer = {
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (shared, hidden),
        "self_attn.v_proj": (shared, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
    }
    shapes = {"embed_tokens": (config.vocab_size, hidden), "norm": (hidden,)}
    for index in range(config.num_hidden_layers):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    return {
        f"model.{name}.weight": rng.normal(len(shape) == 1, 0.15, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


class Builder:
    def __init__(self, config: Config, weights: Weights, form: str, dtype: type) -> None:
        self.config, self.weights, self.form, self.dtype = config, weights, form, dtype
        self.is_microsofts = form in ("grouped", "packed")
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        steps = np.arange(0, config.head_size, 2) / config.head_size
        angles = np.outer(np.arange(config.max_position_embeddings), config.rope_theta**-steps)
        self.tables = [
            self.store("cos_cache", np.cos(angles)),
            self.store("sin_cache", np.sin(angles)),
        ]

    def store(self, name: str, values: Any) -> str:
        array = np.asarray(values)
        if array.dtype.kind == "f":
            array = array.astype(self.dtype)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def op(self, op: str, *inputs: Any, outputs: tuple[str, ...] = (), **attributes: Any) -> str:
        """An input that is not a name becomes a constant. Returns the first output's name."""
        name = attributes.pop("name", f"{op}_{len(self.nodes)}")
        names = [
            x if isinstance(x, str) else self.store(f"{name}_{i}", x) for i, x in enumerate(inputs)
        ]
        results = [output or name for output in outputs or ("",)]
        self.nodes.append(helper.make_node(op, names, results, name, **attributes))
        return results[0]

    def linear(self, x: str, *names: str) -> str:
        matrix = np.concatenate([self.weights[f"model.{name}.weight"] for name in names]).T
        return self.op("MatMul", x, self.store(f"{names[0]}.weight", matrix), name=names[0])

    def norm(self, x: str, name: str) -> str:
        scale = self.store(f"{name}.weight", self.weights[f"model.{name}.weight"])
        op = "SimplifiedLayerNormalization" if self.is_microsofts else "RMSNormalization"
        return self.op(op, x, scale, epsilon=self.config.rms_norm_eps, axis=-1)

    def size(self, x: str, axis: int) -> str:
        return self.op("Shape", x, start=axis, end=axis + 1)

    def masks(self) -> list[str]:
        """What all layers take from the attention mask."""
        filled = self.op("ReduceSum", "attention_mask", [1], keepdims=0)
        if self.is_microsofts:
            total = self.op("Squeeze", self.size("attention_mask", 1))
            return [
                self.op("Cast", x, to=TensorProto.INT32) for x in (self.op("Sub", filled, 1), total)
            ]
        if self.form == "scatter":
            return [filled, self.op("Sub", filled, self.size("input_ids", 1))]
        is_token = self.op(
            "Unsqueeze", self.op("Cast", "attention_mask", to=TensorProto.BOOL), [1, 2]
        )
        if self.form == "standard":
            rows = self.op("Concat", self.size("input_ids", 1), [1], axis=0)
            return [self.op("Expand", is_token, rows)]
        past, total = self.size("past_key_values.0.key", 2), self.size("attention_mask", 1)
        queries = self.op("Range", self.op("Squeeze", past), self.op("Squeeze", total), 1)
        keys = self.op("Range", 0, self.op("Squeeze", total), 1)
        is_before = self.op("LessOrEqual", keys, self.op("Unsqueeze", queries, [1]))
        return [self.op("Where", self.op("And", is_before, is_token), 0.0, -6e4)]

    def repeat_heads(self, x: str) -> str:
        c = self.config
        repeats = c.num_attention_heads // c.num_key_value_heads
        spread = self.op("Expand", self.op("Unsqueeze", x, [2]), [1, 1, repeats, 1, 1])
        sizes = self.size(x, 0), [c.num_attention_heads], self.size(x, 2), [c.head_size]
        return self.op("Reshape", spread, self.op("Concat", *sizes, axis=0))

    def attention(self, x: str, index: int, masks: list[str]) -> str:
        c = self.config
        names = [f"layers.{index}.self_attn.{part}_proj" for part in "qkv"]
        pasts = [f"past_key_values.{index}.{part}" for part in ("key", "value")]
        presents = f"present.{index}.key", f"present.{index}.value"
        parts = (
            [self.linear(x, *names), "", ""]
            if self.form == "packed"
            else [self.linear(x, name) for name in names]
        )
        if self.is_microsofts:
            return self.op(
                "GroupQueryAttention",
                *parts,
                *pasts,
                *masks,
                *self.tables,
                outputs=("", *presents),
                domain="com.microsoft",
                num_heads=c.num_attention_heads,
                kv_num_heads=c.num_key_value_heads,
                do_rotary=1,
            )
        q, k, v = (
            self.op(
                "Transpose", self.op("Reshape", part, [0, 0, -1, c.head_size]), perm=[0, 2, 1, 3]
            )
            for part in parts
        )
        q, k = (self.op("RotaryEmbedding", part, *self.tables, "position_ids") for part in (q, k))
        if self.form == "standard":
            y = self.op(
                "Attention", q, k, v, masks[0], *pasts, outputs=("", *presents), is_causal=1
            )
        elif self.form == "scatter":
            for past, new, present in zip(pasts, (k, v), presents, strict=True):
                self.op("TensorScatter", past, new, masks[1], outputs=(present,))
            y = self.op("Attention", q, *presents, "", "", "", masks[0], is_causal=1)
        else:
            for past, new, present in zip(pasts, (k, v), presents, strict=True):
                self.op("Concat", past, new, axis=-2, outputs=(present,))
            k, v = map(self.repeat_heads, presents)
            scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
            scores = self.op("Add", self.op("Div", scores, c.head_size**0.5), masks[0])
            y = self.op("MatMul", self.op("Softmax", scores), v)
        return self.op("Reshape", self.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])

    def network(self, last_only: bool) -> None:
        table = self.store("embed_tokens", self.weights["model.embed_tokens.weight"])
        x, masks = self.op("Gather", table, "input_ids"), self.masks()
        for index in range(self.config.num_hidden_layers):
            layer = f"layers.{index}"
            y = self.attention(self.norm(x, f"{layer}.input_layernorm"), index, masks)
            x = self.op("Add", x, self.linear(y, f"{layer}.self_attn.o_proj"))
            y = self.norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (self.linear(y, f"{layer}.mlp.{part}_proj") for part in ("gate", "up"))
            y = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
            x = self.op("Add", x, self.linear(y, f"{layer}.mlp.down_proj"))
        if last_only:
            x = self.op("Slice", x, [-1], [2**62], [1])
        head = self.store("lm_head.weight", self.weights["model.embed_tokens.weight"].T)
        self.op("MatMul", self.norm(x, "norm"), head, outputs=("logits",), name="lm_head")


def build(
    config: Config, weights: Weights, form: str, dtype: type = np.float32, last_only: bool = False
) -> onnx.ModelProto:
    """`last_only` gives logits for the last position alone. The output layer is the embedding."""
    builder = Builder(config, weights, form, dtype)
    builder.network(last_only)
    value, floats = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [
        value("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
        value("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
    ]
    if not builder.is_microsofts:
        inputs.append(value("position_ids", TensorProto.INT64, ["batch_size", "sequence_length"]))
    outputs = [value("logits", floats, ["batch_size", None, config.vocab_size])]
    lengths = ("past_sequence_length", "total_sequence_length")
    if form == "scatter":
        lengths = ("max_sequence_length", "max_sequence_length")
    heads, size = config.num_key_value_heads, config.head_size
    past: list[str | int] = ["batch_size", heads, lengths[0], size]
    present: list[str | int] = ["batch_size", heads, lengths[1], size]
    for index in range(config.num_hidden_layers):
        for part in ("key", "value"):
            inputs.append(value(f"past_key_values.{index}.{part}", floats, past))
            outputs.append(value(f"present.{index}.{part}", floats, present))
    graph = helper.make_graph(builder.nodes, form, inputs, outputs, builder.constants)
    opsets = (
        {"": 21, "com.microsoft": 1} if builder.is_microsofts else {"": 23 + (form == "scatter")}
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()], ir_version=11
    )
