"""Running the command-line tool, and small models to give it."""

import json
import subprocess

import numpy as np
import onnx
from onnx import helper


def port(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class Tool:
    """The tool, working in a folder of its own."""

    def __init__(self, path, folder):
        self.path = path
        self.folder = folder

    def __call__(self, *words, status=0):
        result = subprocess.run(
            [self.path, *words], cwd=self.folder, capture_output=True, text=True, timeout=60
        )
        assert result.returncode == status, result.stderr
        return result

    def error(self, *words, status=1):
        """The message of a command that must fail and print no result."""
        result = self(*words, status=status)
        assert result.stdout == ""
        return result.stderr

    def json(self, *words):
        return json.loads(self(*words, "--json").stdout)

    def outputs(self, *words):
        """What `run` saves."""
        self("run", *words, "-o", "out.npz")
        with np.load(self.folder / "out.npz") as saved:
            return dict(saved)

    def model(self, nodes, inputs, outputs, **graph):
        """Saves a model and returns its file name."""
        graph = helper.make_graph(nodes, "test", inputs, outputs, **graph)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, self.folder / "model.onnx")
        return "model.onnx"

    def echo_model(self, *inputs):
        """A model that returns each input NAME as the output NAME_out."""
        outputs = [helper.make_value_info(f"{each.name}_out", each.type) for each in inputs]
        nodes = [helper.make_node("Identity", [each.name], [f"{each.name}_out"]) for each in inputs]
        return self.model(nodes, inputs, outputs)

    def array(self, name, values):
        """Saves a .npy file and returns its name."""
        with (self.folder / name).open("wb") as file:
            np.save(file, values)
        return name
