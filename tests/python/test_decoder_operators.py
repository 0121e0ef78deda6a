"""The operators of published language models, each alone, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import headrace
from decoder_support import Judge
from support import assert_close, make_model, node

RNG = np.random.default_rng(0)
ANGLES = np.outer(np.arange(32), 1e4 ** (-np.arange(8) / 8)).astype(np.float32)
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}


def noise(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def octets(*shape):
    return RNG.integers(0, 256, shape, dtype=np.uint8)


def scales(*shape):
    return RNG.uniform(0.01, 0.05, shape).astype(np.float32)


def nibbles(name, data_type, *shape):
    return helper.make_tensor(
        name, data_type, shape, octets((np.prod(shape) + 1) // 2).tobytes(), raw=True
    )


def build(nodes, feeds, constants, packed=()):
    model = onnx.load_from_string(make_model(nodes, feeds, nodes[-1].output, constants))
    model.graph.initializer.extend(packed)
    return model.SerializeToString()


def microsofts(op, inputs, feeds, constants=None, outputs=1, packed=(), **attributes):
    names = [f"y{i}" for i in range(outputs)]
    only = node(op, inputs.split(","), names, domain="com.microsoft", **attributes)
    return build([only], feeds, constants, packed)


@pytest.fixture
def agrees(tmp_path):
    """Compares the model and its saved form in both runtimes. Returns the operators that ran."""

    def compare(source, feeds, tolerance=1e-5):
        expected, model, path = Judge(source).run(feeds), headrace.load(source), tmp_path / "m.onnx"
        model.save(path)
        for runner in (
            model,
            headrace.load(source, passes=False),
            Judge(str(path)),
            headrace.load(path),
        ):
            for name, found in runner.run(feeds).items():
                assert_close(found, expected[name], tolerance)
        return [each["op"] for step in model.plan(feeds)["steps"] for each in step["nodes"]]

    return compare


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("depth", "block"), [(64, 32), (72, 16), (100, 128)])
@pytest.mark.parametrize("zeros", ["", "packed", "floats"])
def test_matmul_nbits(agrees, bits, depth, block, zeros):
    blocks = -(-depth // block)
    constants = {
        "w": octets(19, blocks, block * bits // 8),
        "s": scales(19, blocks),
        "b": noise(19),
    }
    if zeros == "floats" and bits == 8:
        pytest.skip("ONNX Runtime has no such kernel")
    if zeros:
        constants[zeros] = (
            noise(19, blocks) if zeros == "floats" else octets(19, -(-blocks * bits // 8))
        )
    feeds = {"x": noise(2, 3, depth)}
    sizes = {"K": depth, "N": 19, "bits": bits, "block_size": block}
    agrees(microsofts("MatMulNBits", f"x,w,s,{zeros},,b", feeds, constants, **sizes), feeds)


@pytest.mark.parametrize("data_type", [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("block", [32, 21])
def test_dequantized_blocks_stay_small(data_type, has_zeros, block):
    shapes = {"w": (130, 41), "z": (-(-130 // block), 41)}
    if data_type == TensorProto.INT8:
        packed = [
            onnx.numpy_helper.from_array(octets(*shape).view(np.int8), name)
            for name, shape in shapes.items()
        ]
    else:
        packed = [nibbles(name, data_type, *shape) for name, shape in shapes.items()]
    feeds = {"x": noise(3, 130)}
    weights = node(
        "DequantizeLinear", ["w", "s", "z"][: 2 + has_zeros], ["f"], axis=0, block_size=block
    )
    constants = {"s": scales(*shapes["z"])}
    exact = Judge(build([weights], {}, constants, packed)).run({})["f"]
    model = headrace.load(
        build([weights, node("MatMul", ["x", "f"], ["y"])], feeds, constants, packed)
    )
    assert_close(model.run(feeds)["y"], feeds["x"] @ exact, 1e-5)
    assert [each["op"] for step in model.plan(feeds)["steps"] for each in step["nodes"]] == [
        "MatMulNBits"
    ]


def test_int4_is_saved_as_it_was_and_refused_where_it_would_be_wrong(agrees, tmp_path):
    packed, constants = [nibbles("w", TensorProto.INT4, 5, 3)], {"s": scales(3)}
    agrees(build([node("DequantizeLinear", ["w", "s"], ["y"])], {}, constants, packed), {})
    assert TensorProto.INT4 in [
        t.data_type for t in onnx.load(tmp_path / "m.onnx").graph.initializer
    ]
    with pytest.raises(headrace.Error, match="int4 is not supported"):
        headrace.load(
            build(
                [node("QuantizeLinear", ["x", "s", "w"], ["y"])],
                {"x": noise(5, 3)},
                constants,
                packed,
            )
        )


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("kind", "gather_axis", "axis"),
    [
        (2, 0, 1),
        (4, 0, 1),
        (8, 0, 1),
        ("INT4", 0, 1),
        ("UINT4", 0, 1),
        ("INT4", 1, 0),
        ("UINT4", 0, 0),
    ],
)
def test_gather_block_quantized(agrees, kind, gather_axis, axis, has_zeros):
    blocks = (3, 48) if axis == 0 else (48, 3)
    constants, packed, attributes = {"s": scales(*blocks)}, [], {}
    if isinstance(kind, int):
        constants |= {"w": octets(48, 6 * kind), "z": octets(48, -(-3 * kind // 8))}
        attributes["bits"] = kind
    else:
        packed = [
            nibbles("w", getattr(TensorProto, kind), 48, 48),
            nibbles("z", getattr(TensorProto, kind), *blocks),
        ]
    feeds = {"i": np.int64([[3, 0, 47], [-1, 17, 3]])}
    attributes |= {"gather_axis": gather_axis, "quantize_axis": axis, "block_size": 16}
    inputs = "w,i,s" + ",z" * has_zeros
    agrees(
        microsofts("GatherBlockQuantized", inputs, feeds, constants, packed=packed, **attributes),
        feeds,
    )


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "block"),
    [(3, 41, 23, 64), (1, 256, 200, 64), (2, 96, 33, 16), (41, 1280, 83, 256)],
)
def test_matmul_bnb4(agrees, kind, rows, depth, columns, block):
    feeds, count = {"x": noise(rows, depth)}, depth * columns
    constants = {"w": octets(-(-count // 2)), "s": scales(-(-count // block))}
    sizes = {"K": depth, "N": columns, "block_size": block, "quant_type": kind}
    ran = agrees(microsofts("MatMulBnb4", "x,w,s", feeds, constants, **sizes), feeds)
    assert ("MatMulNBits" in ran) == (depth % block == 0)


def test_matmul_nbits_has_no_quant_type():
    feeds, constants = {"x": noise(1, 32)}, {"w": octets(2, 1, 16), "s": scales(2)}
    sizes = {"K": 32, "N": 2, "block_size": 32, "quant_type": 1}
    with pytest.raises(headrace.Error, match="quant_type"):
        headrace.load(microsofts("MatMulNBits", "x,w,s", feeds, constants, **sizes)).run(feeds)


@pytest.mark.parametrize(
    ("shape", "positions", "attributes"),
    [
        ((2, 3, 48), [[4, 5, 6], [0, 9, 2]], {}),
        ((2, 3, 48), [7], {"interleaved": 1}),
        ((1, 2, 3, 16), [[1, 2, 3]], {}),
        ((1, 3, 48), [[1, 2, 3]], {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(agrees, shape, positions, attributes):
    feeds = {"x": noise(*shape), "p": np.int64(positions)}
    agrees(microsofts("RotaryEmbedding", "x,p,cos,sin", feeds, TABLES, **attributes), feeds)


@pytest.mark.parametrize(("past", "new", "capacity"), [(0, 5, 0), (7, 1, 7), (7, 3, 7), (7, 1, 12)])
@pytest.mark.parametrize(
    ("extra", "attributes"),
    [
        ("", {"scale": 0.5, "softcap": 2.0}),
        (",cos,sin", {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3}),
        (",cos,sin,positions", {"do_rotary": 1}),
        (",,,,bias", {"local_window_size": 4}),
    ],
)
def test_group_query_attention(agrees, past, new, capacity, extra, attributes):
    feeds = {"q": noise(1, new, 96), "k": noise(1, new, 32), "v": noise(1, new, 32)}
    feeds |= {
        name: noise(1, 2, capacity, 16) * (np.arange(capacity) < past)[:, None]
        for name in ("pk", "pv")
    }
    feeds |= {"last": np.int32([past + new - 1]), "total": np.array(past + new, np.int32)}
    inputs = ",".join(feeds) + extra
    feeds |= {"positions": np.arange(9, 9 + new)[None], "bias": noise(1, 6, new, past + new)}
    attributes |= {"num_heads": 6, "kv_num_heads": 2}
    assert "Softmax" not in agrees(
        microsofts("GroupQueryAttention", inputs, feeds, TABLES, 3, **attributes), feeds
    )


@pytest.mark.parametrize(("queries", "keys"), [(3, 3), (3, 5), (1, 4)])
def test_causal_multi_head_attention(agrees, queries, keys):
    feeds = {"q": noise(1, queries, 8), "k": noise(1, keys, 8), "v": noise(1, keys, 8)}
    agrees(microsofts("MultiHeadAttention", "q,k,v", feeds, num_heads=2, unidirectional=1), feeds)


def test_what_is_not_understood_is_refused_by_name():
    feeds = {"q": noise(1, 1, 48), "last": np.int32([0]), "total": np.int32([1]), "sink": noise(1)}
    with pytest.raises(headrace.Error, match="head_sink is not supported"):
        headrace.load(
            microsofts(
                "GroupQueryAttention",
                "q,,,,,last,total,,,,,sink",
                feeds,
                num_heads=1,
                kv_num_heads=1,
            )
        )
    constants = {"w": octets(4, 1, 8), "s": scales(3)}
    with pytest.raises(headrace.Error, match="expected 4 elements"):
        headrace.load(
            microsofts(
                "MatMulNBits", "x,w,s", {"x": noise(1, 16)}, constants, K=16, N=4, block_size=16
            )
        )


def test_causal_attention_builds_no_mask():
    feeds = {name: noise(1, 1, 512, 4) for name in "qkv"}
    source = make_model(
        [node("Attention", list(feeds), ["y"], is_causal=1)], feeds, ["y"], opset=23
    )
    found = headrace.load(source, threads=1, run_bytes=512 * 512).run(feeds)["y"]
    assert_close(found, Judge(source).run(feeds)["y"], 1e-5)


def test_gradients_against_finite_differences():
    """Through 4-bit weights, rotary embedding, a cache, grouped heads, a soft cap and a bias."""
    weights = {"mix": noise(16, 16) / 4, "bias": noise(1, 4, 3, 5)} | TABLES
    constants = {
        "w": octets(128, 1, 8),
        "s": scales(128, 1),
        "last": np.int32([4]),
        "total": np.int32([5]),
    }
    inputs = ["qkv", "", "", "pk", "pv", "last", "total", "cos", "sin", "", "bias"]
    nodes = [
        node("MatMul", ["x", "mix"], ["h"]),
        node(
            "MatMulNBits",
            ["h", "w", "s"],
            ["qkv"],
            domain="com.microsoft",
            K=16,
            N=128,
            block_size=16,
        ),
        node(
            "GroupQueryAttention",
            inputs,
            ["y", "k", "v"],
            domain="com.microsoft",
            num_heads=4,
            kv_num_heads=2,
            do_rotary=1,
            softcap=1.0,
        ),
    ]
    feeds, seed = (
        {"x": noise(1, 3, 16), "pk": noise(1, 2, 2, 16), "pv": noise(1, 2, 2, 16)},
        noise(1, 3, 64),
    )

    def loss(values):
        return (
            Judge(make_model(nodes, feeds, ["y"], constants | values)).run(feeds)["y"] * seed
        ).sum(dtype=np.float64)

    trainer = headrace.Trainer(
        make_model(nodes, feeds, ["y"], constants | weights),
        loss="custom",
        optimizer="sgd",
        lr=1,
        momentum=0,
    )
    trainer.forward(feeds)
    trainer.backward({"y": seed})
    trained = trainer.parameters()
    assert "mix" in trained
    for name in weights.keys() & trained.keys():
        direction = noise(*weights[name].shape) * 1e-2
        slope = (
            loss(weights | {name: weights[name] + direction})
            - loss(weights | {name: weights[name] - direction})
        ) / 2
        assert ((weights[name] - trained[name]) * direction).sum() == pytest.approx(
            slope, rel=0.02, abs=1e-4
        )
