"""The first seeds of the sweep of every operator against ONNX Runtime. See tests/sweep."""

import pytest
from drawing import DRAWERS
from operator_sweep import sweep


@pytest.mark.parametrize("op", sorted(DRAWERS))
def test_agrees_with_onnxruntime(op):
    faults, counts = sweep(op, range(10))
    assert counts["compared"] > 0
    assert not faults, "\n".join(faults)
