"""An implementation of onnx.backend. It needs the onnx package, which the rest does not."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._model import Model, Source, load
from ._values import Error, Status


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._names = [port.name for port in model.outputs]
        self._result_type = base.namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a mapping by name, or the only input."""
        outputs = self.model.run(tuple(inputs) if isinstance(inputs, list) else inputs)
        return self._result_type(*(outputs[name] for name in self._names))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Keywords are options of `headrace.load`."""
        if not cls.supports_device(device):
            raise Error(f"found the device {device!r}; expected CPU", Status.UNSUPPORTED)
        # ONNX's test runner passes its tolerances along.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(load(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays, at `opset_version` or the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_tensor_value_info(
                    name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in arrays.items()
            ],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = {node.domain: 1, "": kwargs.pop("opset_version", onnx.defs.onnx_opset_version())}
        imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
        model = onnx.helper.make_model(graph, opset_imports=imports)
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
