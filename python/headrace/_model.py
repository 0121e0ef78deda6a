"""Opening a model, and the ways to look into it."""

from __future__ import annotations

import json
import os
from functools import cached_property
from typing import Any, Protocol

from . import _core
from ._values import Error, Port, option_pairs


class Serializable(Protocol):
    """A protobuf message, such as onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable

# The options that say how a model runs. Only these pass on to a trainer or a quantizer: one such as
# `classes`, left from an earlier training, would draw the trained classifier anew.
ENGINE_OPTIONS = frozenset(
    {"threads", "wait", "precision", "layout", "kernels", "plain_op", "plain_node", "fusion"}
    | {"passes", "check", "profile", "cache_bytes", "run_bytes"}
)
FILE_OPTIONS = frozenset({"output", "weights"})


class Model(_core.Model):
    """An open model, as `load` returns it. Any number of threads may run it at once."""

    __module__ = "headrace"

    _source: str | bytes | None = None  # None where a trainer or a quantizer made it
    _options: dict[str, object]

    def __new__(cls, *arguments: object, **options: object) -> Model:
        raise TypeError("a Model is opened by headrace.load")

    @cached_property
    def inputs(self) -> list[Port]:
        return [Port(*fields) for fields in self._ports()[0]]

    @cached_property
    def outputs(self) -> list[Port]:
        return [Port(*fields) for fields in self._ports()[1]]

    @property
    def info(self) -> dict[str, Any]:
        """The format, properties, metadata, notices, operator counts and size of the model."""
        return dict(json.loads(self._describe()))

    @cached_property
    def classes(self) -> list[str]:
        """The class names that training has stored in the model; there may be none."""
        return _core.class_names(self)

    def plan(self, inputs: object = None) -> dict[str, Any]:
        """Runs once and describes the steps: kernels, layouts, fused nodes, what was declined."""
        return dict(json.loads(self._trace(inputs, 1)))

    def profile(self, inputs: object = None, runs: int = 10) -> dict[str, Any]:
        """The plan, with each step's "calls" and "seconds" summed over `runs` warm runs."""
        if runs < 1:
            raise Error(f"found runs={runs}; expected at least 1")
        timed = self._reopen(profile=True)
        cold = timed.plan(inputs)
        warm = dict(json.loads(timed._trace(inputs, runs)))
        for step, first in zip(warm["steps"], cold["steps"], strict=True):
            for total in step.keys() & first.keys() & {"calls", "seconds"}:
                step[total] -= first[total]
        return warm

    def check(self, inputs: object = None) -> dict[str, Any]:
        """Runs the reference kernel beside every fast step, and returns the outputs if all agree.

        Otherwise raises Error with Status.MISMATCH, naming the first step that differs.
        """
        return self._reopen(check=True).run(inputs)

    def _reopen(self, **changes: object) -> Model:
        options = self._options | changes
        model = _core.reopen(self, option_pairs(options), Model)
        model._options = options
        return model

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        return f"<headrace.Model {inputs} -> {outputs}>"


def _open(source: str | bytes, options: dict[str, object]) -> Model:
    if isinstance(source, str):
        model = Model._open(source, option_pairs(options))
        model._source = os.path.abspath(source)
    else:
        model = Model._open_memory(source, option_pairs(options))
        model._source = source
    model._options = options
    return model


def load(source: Source, threads: int = 0, **options: object) -> Model:
    """Opens an ONNX, PaddlePaddle or MXNet model by path, or an ONNX model from its bytes.

    `threads=0` uses every core that the process may. The other options are those of the C
    library's hr_options_set, with True and False for on and off, and a list for one that may be
    given many times.
    """
    options["threads"] = threads
    if isinstance(source, str | os.PathLike):
        return _open(os.fsdecode(source), options)
    if isinstance(source, bytes | bytearray | memoryview):
        return _open(bytes(source), options)
    if hasattr(source, "SerializeToString"):
        return _open(source.SerializeToString(), options)
    raise Error(f"found a {type(source).__name__}; expected a path or the bytes of an ONNX model")


def starting_point(
    source: Model | Source, options: dict[str, Any]
) -> tuple[Model, dict[str, object]]:
    """The model to train or quantize, and the options for that: its engine's, then `options`."""
    if not isinstance(source, Model):
        source = load(source, **options)
    elif misplaced := sorted(FILE_OPTIONS & options.keys()):
        raise Error(f"the options {misplaced} need a model's file; found an open model")
    inherited = {name: value for name, value in source._options.items() if name in ENGINE_OPTIONS}
    given = {name: value for name, value in options.items() if name not in FILE_OPTIONS}
    return source, inherited | given
