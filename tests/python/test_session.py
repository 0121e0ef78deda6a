"""The interfaces that imitate others: onnxruntime's InferenceSession and onnx.backend."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import headrace
from support import assert_close, make_model, node

X = np.float32([[1, -2, 3], [-4, 5, -6]])


@pytest.fixture(scope="module")
def proto():
    nodes = [
        node("Relu", ["x"], ["y"]),
        node("Shape", ["x"], ["shape"]),
        node("SequenceConstruct", ["y", "x"], ["both"]),
    ]
    matrix = (np.float32, ["batch", 3])
    sequence = helper.make_sequence_type_proto(
        helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    )
    model = onnx.load_from_string(
        make_model(nodes, {"x": matrix}, {"y": matrix, "shape": (np.int64, [2]), "both": sequence})
    )
    model.producer_name, model.producer_version = "maker", "1.2"
    model.domain, model.doc_string, model.model_version = "org.example", "A model.", 7
    model.graph.doc_string = "A graph."
    helper.set_model_props(model, {"labels": "a,b"})
    return model


def ordinary_script(runtime, content, level):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 2
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
    session = runtime.InferenceSession(
        content, sess_options=options, providers=["CPUExecutionProvider"]
    )
    meta = session.get_modelmeta()
    fields = (
        "producer_name",
        "graph_name",
        "graph_description",
        "domain",
        "description",
        "version",
        "custom_metadata_map",
    )
    facts = [
        [(arg.name, arg.type, arg.shape) for arg in session.get_inputs() + session.get_outputs()],
        [getattr(meta, field) for field in fields],
        session.get_providers(),
    ]
    results = [
        session.run(None, {"x": X}),
        session.run([], {"x": X.tolist()}),
        session.run(["shape", "y"], input_feed={"x": X}, run_options=runtime.RunOptions()),
    ]
    return facts, results


@pytest.mark.parametrize("level", ["ORT_ENABLE_ALL", "ORT_DISABLE_ALL"])
def test_a_script_gives_the_same_with_either_runtime(proto, level):
    facts, results = ordinary_script(headrace, proto.SerializeToString(), level)
    expected_facts, expected_results = ordinary_script(
        onnxruntime, proto.SerializeToString(), level
    )
    assert facts == expected_facts
    assert_close(results, expected_results, 0)


def test_the_thread_count_takes_effect_from_onnxruntimes_options_too(proto):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    assert headrace.InferenceSession(proto, options).model.plan(X)["threads"] == 3


def test_an_unknown_output_is_named(proto):
    with pytest.raises(headrace.Error, match="no output 'z'.*'shape'"):
        headrace.InferenceSession(proto).run(["z"], {"x": X})


def test_the_backend_runs_models_and_nodes(proto):
    backend = headrace.backend
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    for inputs in (X, [X], {"x": X}):
        outputs = backend.run_model(proto, inputs)
        assert_close([outputs[0], outputs["shape"]], [np.maximum(X, 0), np.int64([2, 3])], 0)
    (clipped,) = backend.run_node(node("Clip", ["x", "", "top"], ["y"]), [X, np.float32(2)])
    assert_close(clipped, np.minimum(X, 2), 0)
