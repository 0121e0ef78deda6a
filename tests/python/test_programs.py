"""The programs that a model keeps for the layouts of its inputs."""

import itertools

import numpy as np

import headrace
from support import make_op


def test_programs_for_layouts_that_do_not_come_again_are_evicted(rng):
    x = rng.standard_normal((2, 3, 4, 5)).astype(np.float32)
    model = headrace.load(make_op("Neg", {"x": x}))
    orders = list(itertools.permutations(range(4)))

    def compiled_for(order):
        strided = x.transpose(order).copy().transpose(np.argsort(order))
        before = headrace.counters()["programs_compiled"]
        np.testing.assert_array_equal(model.run(strided)["y0"], -x)
        return headrace.counters()["programs_compiled"] - before

    assert [compiled_for(order) for order in orders] == [1] * 24
    assert [compiled_for(order) for order in orders[-12:]] == [0] * 12
    assert compiled_for(orders[0]) == 1
