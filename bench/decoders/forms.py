"""Writes a pretrained model of Llama's kind in the forms that are timed."""

from __future__ import annotations

import dataclasses
import importlib
import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import headrace
import llama

# q4_0: rounded as published files and llama.cpp's are; gguf: the same for llama.cpp
# q4, q8: by headrace.quantize; int8: by ONNX Runtime's dynamic quantizer
# plain: f32, with attention as PyTorch exports it
FILES = ("q4_0", "gguf", "q4", "q8", "int8", "f16", "f32", "plain")


def read_model(folder: Path) -> tuple[llama.Config, llama.Weights]:
    settings = json.loads((folder / "config.json").read_text())
    config = llama.Config(**{f.name: settings[f.name] for f in dataclasses.fields(llama.Config)})
    content = np.memmap(folder / "model.safetensors", np.uint8, "r")
    start = 8 + int(content[:8].view("<u8")[0])
    weights = {}
    for name, entry in json.loads(content[8:start].tobytes()).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] != "BF16":
            raise SystemExit(f"{name} is {entry['dtype']}; expected BF16")
        begin, end = entry["data_offsets"]
        halves = np.asarray(content[start + begin : start + end]).view("<u2")
        weights[name] = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    return config, weights


def rounded_layers(weights: llama.Weights) -> onnx.ModelProto:
    """Loose MatMulNBits nodes, in 4 bits but for the output layer's."""
    model = onnx.ModelProto()
    for path, matrix in weights.items():
        if matrix.ndim != 2:
            continue
        name = path.removeprefix("model.").removesuffix(".weight")
        name, bits, size = ("lm_head", 8, 64) if name == "embed_tokens" else (name, 4, 32)
        blocks, middle = matrix.reshape(len(matrix), -1, size), 2 ** (bits - 1)
        scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1) / -middle
        codes = np.rint(blocks / np.where(scales, scales, 1)) + middle
        codes = np.clip(codes, 0, 2 * middle - 1).astype(np.uint8)
        arrays = {
            f"{name}.codes": codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes,
            f"{name}.scales": scales[..., 0],
        }
        model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in arrays.items())
        model.graph.node.append(
            onnx.helper.make_node(
                "MatMulNBits",
                ["", *arrays],
                [""],
                name,
                domain="com.microsoft",
                N=matrix.shape[0],
                K=matrix.shape[1],
                bits=bits,
                block_size=size,
                accuracy_level=4,
            )
        )
    return model


def write_gguf(config: llama.Config, weights: llama.Weights, path: Path) -> None:
    """Without a tokenizer. The types are those that llama-quantize gives SmolLM2 for Q4_0."""
    gguf = importlib.import_module("gguf")
    types, writer = gguf.GGMLQuantizationType, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, array in weights.items():
        ordered = array
        if "q_proj" in name or "k_proj" in name:  # its rotary pairs are neighbours
            halves = array.reshape(-1, 2, config.head_size // 2, config.hidden_size)
            ordered = halves.swapaxes(1, 2).reshape(array.shape)
        kind = types.F32 if array.ndim == 1 else types.Q8_0 if "embed" in name else types.Q4_0
        writer.add_tensor(
            names.get_name(name, [".weight"]), gguf.quantize(ordered, kind), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def graft_attention(source: onnx.ModelProto, grouped: onnx.ModelProto, path: Path) -> None:
    """Puts the quantized layers into the published graph, which ONNX Runtime runs fastest."""
    layers = {node.name: node for node in source.graph.node if node.op_type == "MatMulNBits"}
    head, make_node, nodes = layers["lm_head"], onnx.helper.make_node, []
    for node in grouped.graph.node:
        if node.op_type == "MatMul":
            layer = layers[node.name]
            layer.input[0], layer.output[0] = node.input[0], node.output[0]
            nodes.append(layer)
        elif node.op_type == "Gather":
            size = next(each.i for each in head.attribute if each.name == "block_size")
            nodes += [
                make_node("Constant", [], ["last"], value_ints=[-1]),
                make_node("Constant", [], ["rows"], value_ints=[0, 0, -1]),
                make_node("Unsqueeze", [head.input[2], "last"], ["scales"]),
                make_node(
                    "GatherBlockQuantized",
                    [head.input[1], "input_ids", "scales"],
                    ["blocks"],
                    domain="com.microsoft",
                    bits=8,
                    block_size=size,
                    quantize_axis=2,
                ),
                make_node("Reshape", ["blocks", "rows"], node.output),
            ]
        else:
            nodes.append(node)
    stored = {t.name: t for t in [*source.graph.initializer, *grouped.graph.initializer]}
    used = dict.fromkeys(name for node in nodes for name in node.input if name in stored)
    graph = onnx.helper.make_graph(
        nodes, "grouped", grouped.graph.input, grouped.graph.output, [stored[name] for name in used]
    )
    model = onnx.helper.make_model(
        graph, opset_imports=grouped.opset_import, ir_version=grouped.ir_version
    )
    onnx.save(model, path)


def prepare(folder: Path, names: list[str]) -> None:
    config, weights = read_model(folder)
    corners = {name: w[:1, :1] if w.ndim == 2 else w for name, w in weights.items()}
    outline = llama.build(config, corners, "grouped", last_only=True)
    floats = folder / "f32.onnx"
    if "f32" in names or (not floats.exists() and {"q4", "q8", "int8"} & set(names)):
        onnx.save(llama.build(config, weights, "grouped", last_only=True), floats)
    for name in names:
        path = folder / f"{name}.onnx"
        if name == "gguf":
            write_gguf(config, weights, folder / "q4_0.gguf")
        elif name == "q4_0":
            graft_attention(rounded_layers(weights), outline, path)
        elif name in ("q4", "q8"):
            headrace.quantize(floats, path, bits=int(name[1]))
            graft_attention(onnx.load(path), outline, path)
        elif name == "int8":
            importlib.import_module("onnxruntime.quantization").quantize_dynamic(
                floats,
                path,
                ["MatMul"],
                extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            )
        elif name == "f16":
            onnx.save(llama.build(config, weights, "grouped", np.float16, last_only=True), path)
        elif name == "plain":
            onnx.save(llama.build(config, weights, "plain", last_only=True), path)
