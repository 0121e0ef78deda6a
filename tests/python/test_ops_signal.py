"""Recurrent layers, Fourier transforms and Einsum."""

import numpy as np
import pytest

import headrace
from single_node import Case, pick
from support import assert_close

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent_inputs(rng, op, directions, steps=5, batch=3):
    width, hidden = rng.integers(1, 20, 2)
    rows, state = GATES[op] * hidden, (directions, batch, hidden)
    shapes = [
        (steps, batch, width),
        (directions, rows, width),
        (directions, rows, hidden),
        (directions, 2 * rows),
        None,
        state,
    ]
    if op == "LSTM":
        shapes += [state, (directions, 3 * hidden)]
    return [shape and rng.uniform(-0.6, 0.6, shape).astype(np.float32) for shape in shapes], int(
        hidden
    )


def recurrent(op, inputs, hidden, **attributes):
    return Case(op, inputs, outputs=3 if op == "LSTM" else 2, hidden_size=hidden, **attributes)


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.parametrize("op", GATES)
def test_recurrent_layers(op, seed):
    rng = np.random.default_rng(seed)
    attributes = {"direction": ["forward", "reverse", "bidirectional"][seed % 3]}
    batch = pick(rng, 1, 3, 40)
    inputs, hidden = recurrent_inputs(rng, op, 2 if seed % 3 == 2 else 1, batch=batch)
    inputs[4] = rng.integers(1, 6, batch).astype(np.int32)
    inputs[3:] = [pick(rng, None, value, value) for value in inputs[3:]]
    if rng.random() < 0.3:
        attributes["clip"] = 0.4
    if op != "RNN":
        attributes["input_forget" if op == "LSTM" else "linear_before_reset"] = seed // 3 % 2
    expected = recurrent(op, inputs, hidden, **attributes).onnxruntime()
    recurrent(op, inputs, hidden, **attributes).check(expected)

    for i in {0, 5, 6} & set(range(len(inputs))):
        inputs[i] = None if inputs[i] is None else inputs[i].swapaxes(0, 1)
    expected = [
        expected[0].transpose(2, 0, 1, 3),
        *(state.swapaxes(0, 1) for state in expected[1:]),
    ]
    recurrent(op, inputs, hidden, layout=1, **attributes).check(expected)


@pytest.mark.parametrize(
    "names",
    [
        ["HardSigmoid", "LeakyRelu", "Softsign"],
        ["Sigmoid", "ScaledTanh", "Affine"],
        ["Sigmoid", "Elu", "Relu"],
        ["Sigmoid", "Softplus", "Tanh"],
        ["Tanh", "ThresholdedRelu", "Sigmoid"],
    ],
)
def test_recurrent_activations(rng, names):
    inputs, hidden = recurrent_inputs(rng, "LSTM", 2)
    case = recurrent(
        "LSTM",
        inputs,
        hidden,
        direction="bidirectional",
        activations=names * 2,
        activation_alpha=[0.3, 0.2, 0.4, 0.1],
        activation_beta=[0.5, 0.6, 0.7, 0.8],
    )
    case.check(case.onnxruntime())


@pytest.mark.parametrize("op", GATES)
def test_recurrent_sequence_of_length_zero(rng, op):
    inputs, hidden = recurrent_inputs(rng, op, 1)
    inputs[4] = np.array([2, 0, 5], np.int32)
    case = recurrent(op, inputs, hidden)
    case.check(case.onnxruntime())


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 3e-3)])
@pytest.mark.parametrize("op", GATES)
def test_recurrent_types(rng, op, dtype, tolerance):
    inputs, hidden = recurrent_inputs(rng, op, 1)
    inputs = [None if value is None else value.astype(dtype) for value in inputs]
    wide = [None if value is None else value.astype(np.float64) for value in inputs]
    expected = Case(op, wide, hidden_size=hidden).reference()[0]
    Case(op, inputs, hidden_size=hidden).check([expected.astype(dtype)], tolerance)


def test_recurrent_errors(rng):
    inputs, hidden = recurrent_inputs(rng, "GRU", 1)
    for attributes, message in [
        ({"direction": "bidirectional"}, r"expected \[2,"),
        ({"activations": ["Sigmoid", "Gelu"]}, "Gelu"),
        ({"activations": ["Tanh"]}, "expected 2"),
    ]:
        with pytest.raises(headrace.Error, match=message):
            recurrent("GRU", inputs, hidden, **attributes).run()
    with pytest.raises(headrace.Error, match="hidden_size"):
        recurrent("GRU", inputs, hidden + 1).run()
    inputs[4] = np.array([1, 6, 1], np.int32)
    with pytest.raises(headrace.Error, match="length 6"):
        recurrent("GRU", inputs, hidden).run()


def as_complex(x):
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def as_pairs(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("length", [1, 2, 3, 8, 30, 37, 49, 62, 400, 512, 1009, 2310])
def test_dft_of_any_length(rng, length):
    axis = pick(rng, 0, 1, -2)
    real = np.moveaxis(
        rng.standard_normal((max(length + pick(rng, -2, 0, 3), 1), 3, 2, 1)), 0, axis
    )
    both = np.concatenate([real, rng.standard_normal(real.shape)], -1)
    for x, transform, attributes in [
        (real, np.fft.fft, {}),
        (both, np.fft.fft, {}),
        (real, np.fft.rfft, {"onesided": 1}),
        (both, np.fft.ifft, {"inverse": 1}),
        (both, np.fft.irfft, {"inverse": 1, "onesided": 1}),
    ]:
        z = transform(as_complex(x), length, axis % 4)
        expected = as_pairs(z) if np.iscomplexobj(z) else z[..., None]
        Case("DFT", [x, np.array(length), np.array(axis)], **attributes).check([expected], 1e-13)


@pytest.mark.parametrize(
    ("length", "step", "parts", "has_window"),
    [(400, 160, 1, True), (16, 8, 1, False), (41, 50, 2, True)],
)
def test_stft(rng, length, step, parts, has_window):
    x = rng.standard_normal((2, 4000, parts)).astype(np.float32)
    window = rng.random(length).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
    z = (np.fft.rfft if parts == 1 else np.fft.fft)(frames * (window if has_window else 1))
    inputs = [x, np.array(step), *([window] if has_window else [None, np.array(length)])]
    Case("STFT", inputs, onesided=int(parts == 1)).check([as_pairs(z).astype(np.float32)])


@pytest.mark.parametrize(
    "sizes", [(8, 16, 8192, 0, 4096), (80, 400, 16000, 0, 8000), (40, 512, 22050, 20, 7600)]
)
def test_mel_weight_matrix(sizes):
    inputs = [np.array(v, np.int64 if i < 3 else np.float32) for i, v in enumerate(sizes)]
    case = Case("MelWeightMatrix", inputs)
    case.check(case.onnxruntime())


def check_einsum(equation, inputs, expected, tolerance):
    """Also with passes but no sizes, so that it is lowered before they are known."""
    case = Case("Einsum", inputs, equation=equation)
    case.check([expected], tolerance)
    assert_close(case.run(passes=True)[0], expected, tolerance)


@pytest.mark.parametrize("seed", range(120))
def test_einsum_of_random_equations(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcdXY", rng.integers(1, 6, 6), strict=True))
    terms = [
        "".join(rng.choice(list(sizes), rng.integers(0, 5), replace=seed % 4 == 0))
        for _ in range(rng.integers(1, 5))
    ]
    shapes = [[sizes[letter] for letter in term] for term in terms]
    used = sorted(set("".join(terms)))
    output = "".join(rng.permutation(used)[: rng.integers(0, len(used) + 1)])
    if seed % 3 == 0:
        terms, output = ["..." + term for term in terms], output + "..."
        shapes = [pick(rng, [], [3], [2, 1], [2, 3]) + shape for shape in shapes]
    equation = ", ".join(terms) + pick(rng, "", "->" + output, " -> " + output)
    dtype = pick(rng, np.float32, np.float32, np.float32, np.float64, np.int64, np.int8)
    inputs = [np.asarray(rng.integers(-3, 4, shape), dtype) for shape in shapes]
    expected = np.asarray(np.einsum(equation, *inputs))
    check_einsum(equation, inputs, expected, 0)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 6, 50, 32), (2, 6, 40, 32)]),
        ("bqc,bchw->bqhw", [(1, 30, 64), (1, 64, 20, 20)]),
        ("ijk,jkl->il", [(2, 1, 3), (4, 1, 5)]),
        ("ij,jk->ik", [(3, 1), (4, 5)]),
        ("ij,jk->ik", [(3, 0), (0, 5)]),
        ("ij,jk->ik", [(0, 2), (2, 5)]),
    ],
)
def test_einsum_sizes(rng, equation, shapes):
    inputs = [rng.standard_normal(shape).astype(np.float32) for shape in shapes]
    check_einsum(equation, inputs, np.einsum(equation, *inputs), 1e-5)


@pytest.mark.parametrize(
    "equation",
    [
        "ij",
        "ij,jk,kl",
        "ij,ik->jj",
        "ij,ik->z",
        "ijk,ik",
        "ij,jk",
        "ii,ik",
        "i1,ik",
        "......,ik",
        "ij,ik->j,k",
    ],
)
def test_bad_equations_are_refused(equation):
    with pytest.raises(headrace.Error, match="equation .*expected"):
        Case("Einsum", [np.zeros((2, 3), np.float32)] * 2, equation=equation).run()


@pytest.mark.parametrize(
    ("op", "parts", "rest", "message"),
    [
        ("DFT", 3, [], "last size"),
        ("DFT", 1, [0], "dft_length is 0"),
        ("DFT", 1, [4, -1], "imaginary"),
        ("STFT", 1, [0], "frame_step is 0"),
        ("STFT", 1, [1, None, 9], "9 samples"),
    ],
)
def test_bad_transforms_are_refused(op, parts, rest, message):
    inputs = [
        np.zeros((1, 8, parts), np.float32),
        *(None if v is None else np.array(v) for v in rest),
    ]
    with pytest.raises(headrace.Error, match=message):
        Case(op, inputs).run()
