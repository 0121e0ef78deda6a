"""Gradient rules at their corners, in f64 through eager calls, against central differences."""

import itertools
import math

import numpy as np
import pytest

import headrace
from headrace import Operator

# With axes of size 1, and without elements.
SHAPES = [(2, 3), (0, 3), (2, 0), (2, 3, 0), (0, 3, 2), (2, 3, 1), (2, 3, 2, 2)]


@pytest.fixture
def draw(rng):
    """Numbers of both signs that stay away from 0."""
    return lambda *shape: np.asarray(rng.uniform(0.2, 1.2, shape) * rng.choice([-1, 1], shape))


def ints(*values):
    return np.array(values, np.int64)


def check(op, *inputs, outputs=1, **attributes):
    """The gradient of each f64 input, along a random direction."""
    rng, operator = np.random.default_rng(1), Operator(op, **attributes)

    def run(values):
        results, saved = operator.run_forward(values, [None] * outputs)
        return [np.asarray(result) for result in results], saved

    results, saved = run(inputs)
    seeds = [rng.normal(size=y.shape) if y.dtype == np.float64 else None for y in results]
    is_wanted = [x is not None and x.dtype == np.float64 for x in inputs]
    requests = ["write" if wanted else "skip" for wanted in is_wanted]
    grads = operator.backward(saved, *seeds, requests=requests)

    def loss(index, value):
        moved, _ = run([*inputs[:index], np.asarray(value), *inputs[index + 1 :]])
        return sum((y * dy).sum() for y, dy in zip(moved, seeds, strict=True) if dy is not None)

    for index in np.flatnonzero(is_wanted):
        x, grad = inputs[index], np.asarray(grads[index])
        assert grad.shape == x.shape, f"{op}, input {index}"
        nudge = 1e-6 * rng.normal(size=x.shape)
        difference = (loss(index, x + nudge) - loss(index, x - nudge)) / 2
        bound = 1e-5 * np.abs(grad * nudge).sum() + 1e-13
        assert abs((grad * nudge).sum() - difference) <= bound, f"{op}, input {index}"


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum"])
def test_broadcasts_of_scalars_and_of_nothing(draw, op):
    for a, b in [((), ()), ((2, 3), ()), ((2, 0), (1,)), ((1,), (2, 0)), ((1, 1), (3,))]:
        check(op, np.asarray(abs(draw(*a))), draw(*b))


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("kind", ["Sum", "Mean", "Prod", "Max", "Min", "LogSumExp"])
def test_reductions_over_any_list_of_axes(draw, kind, keepdims):
    for axes in ints(1, 1), ints(1, -2), ints(-1, 0), ints([1]), np.int32([2]), ints(), None:
        check(f"Reduce{kind}", draw(2, 3, 4), axes, keepdims=keepdims)
    check(f"Reduce{kind}", draw(0, 3), ints(1), keepdims=keepdims)
    check(f"Reduce{kind}", draw(2, 3), ints(), keepdims=keepdims, noop_with_empty_axes=1)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_normalisations(draw, shape):
    x, (scale, bias, mean, spread) = draw(*shape), draw(4, shape[1])
    check("InstanceNormalization", x, scale, bias)
    check("GroupNormalization", x, scale, bias, num_groups=1)
    check("BatchNormalization", x, scale, bias, mean, abs(spread))
    check("LayerNormalization", x, *draw(2, shape[-1]))
    check("LayerNormalization", x, draw(1), draw(*shape), axis=0)
    check("LRN", x, size=2, alpha=0.5)
    check("LogSoftmax", x)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_moves_of_data(draw, shape):
    x, has_channels = draw(*shape), int(shape[1] > 0)
    for repeats in 0, 2:
        check("Tile", x, np.full(x.ndim, repeats, np.int64))
    for outputs in 1, 2:
        check("TopK", x, ints(has_channels), outputs=outputs, axis=1)
    check("Concat", x, draw(0), draw(*shape), axis=-1)
    check("Split", x, outputs=2, axis=1)
    check("Slice", x, ints(-1), ints(-9), ints(1), ints(-2))
    check("Gather", x, ints(), axis=1)
    for mode in "constant", "edge", "reflect", "wrap":
        check("Pad", x, ints(-1, 4) * has_channels, draw(), ints(1), mode=mode)


def test_products_of_vectors_and_of_nothing(draw):
    for a, b in itertools.product([(3,), (0, 3), (2, 1, 2, 3)], [(3,), (3, 0), (2, 3, 2)]):
        check("MatMul", draw(*a), draw(*b))
    check("MatMul", draw(2, 2, 0), draw(0, 3))
    check("Gemm", draw(2, 0), draw(0, 3), draw(2, 1), beta=2.0)


def test_resize_to_nothing_and_to_the_same_size(draw):
    for sizes in ints(2, 0), ints(2, 4):
        check("Resize", draw(2, 4), None, None, sizes, mode="linear")


@pytest.mark.parametrize("op", ["LeakyRelu", "Elu", "Celu", "Selu", "HardSigmoid", "Swish"])
def test_activations_with_a_negative_alpha(draw, op):
    check(op, draw(20), alpha=-0.7)


# In the order of hr_activation_kind, with alpha = 0.4 and beta = 0.6.
ACTIVATIONS = [
    lambda x: max(x, 0),
    lambda x: max(x, 0.4 * x),
    lambda x: min(max(x, 0.4), 0.6),
    lambda x: 1 / (1 + math.exp(-x)),
    lambda x: min(max(0.4 * x + 0.6, 0), 1),
    lambda x: x * min(max(0.4 * x + 0.6, 0), 1),
    lambda x: x / (1 + math.exp(-0.4 * x)),
    math.tanh,
    lambda x: x * (1 + math.erf(x / 2**0.5)) / 2,
    lambda x: x * (1 + math.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    lambda x: x if x > 0 else 0.4 * math.expm1(x),
    lambda x: math.log1p(math.exp(x)),
    lambda x: x * math.tanh(math.log1p(math.exp(x))),
    math.exp,
    math.log,
    math.sqrt,
    lambda x: x * x,
    lambda x: 1 / x,
    math.erf,
    abs,
    lambda x: 0.4 * x + 0.6,
    round,
    math.sin,
    math.cos,
]


def test_the_slope_of_every_activation_at_its_input(draw):
    for kind, function in enumerate(ACTIVATIONS):
        x, dy = 2 * draw(40), draw(40)
        if function in (math.log, math.sqrt):
            x = abs(x)
        slopes = [(function(each + 1e-6) - function(each - 1e-6)) / 2e-6 for each in x]
        dx = Operator("ActivationGrad", kind=kind, alpha=0.4, beta=0.6)(dy, x)
        np.testing.assert_allclose(np.asarray(dx), dy * slopes, atol=1e-7, err_msg=f"kind {kind}")
    with pytest.raises(headrace.Error, match=f"expected 0 to {len(ACTIVATIONS) - 1}"):
        Operator("ActivationGrad", kind=len(ACTIVATIONS))(dy, x)


@pytest.mark.parametrize("name", ["Relu", "Affine", "ThresholdedRelu", "ScaledTanh", "HardSigmoid"])
def test_recurrent_activations(draw, name):
    attributes = {"activations": [name], "activation_alpha": [0.4], "activation_beta": [0.6]}
    check("RNN", draw(3, 2, 3), draw(1, 2, 3), draw(1, 2, 2), outputs=2, **attributes)


@pytest.mark.parametrize(("steps", "batch"), [(3, 2), (0, 2), (2, 0)])
def test_the_cells_of_an_lstm(draw, steps, batch):
    inputs = draw(steps, batch, 3), draw(1, 8, 3), draw(1, 8, 2), draw(1, 16)
    check("LSTMWithCells", *inputs, outputs=4, direction="reverse")


def test_what_has_no_gradient_says_so(draw):
    layer = draw(3, 2, 3), draw(1, 2, 3), draw(1, 2, 2)
    with pytest.raises(headrace.Error, match="'clip' has no gradient"):
        check("RNN", *layer, clip=0.5)
    with pytest.raises(headrace.Error, match="negative alpha has no gradient"):
        check("RNN", *layer, activations=["Elu"], activation_alpha=[-0.5])
    with pytest.raises(headrace.Error, match="the reduction is mul"):
        check("ScatterND", draw(3, 2), ints([1]), draw(1, 2), reduction="mul")


def test_an_update_that_is_replaced_has_no_gradient(draw):
    check("ScatterND", draw(3, 2), ints([1], [0], [-2]), draw(3, 2))
    check("ScatterElements", draw(2, 3), ints([2, 2, 0], [1, 0, 1]), draw(2, 3), axis=1)
