"""The trained ONNX models against ONNX Runtime, and against what they are known to answer."""

import numpy as np
import onnx
import pytest

import headrace
from agreement import Judge
from real_models import SAMPLES, STATE, gtcrn_frames, silero_frames
from support import assert_agrees, assert_matches_onnxruntime, make_model, shared_model

FLOAT_MODELS = [name for name in SAMPLES if name != "yunet_int8"]


def path_of(name):
    shared_model("images")
    return shared_model(f"onnx/{name}/model.onnx")


def first_output(name, sample):
    return next(iter(headrace.load(path_of(name)).run(SAMPLES[name]()[sample]).values()))


def constants_of(graph):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}


def test_every_model_has_samples():
    assert sorted(path.name for path in shared_model("onnx").iterdir()) == sorted(SAMPLES)


@pytest.mark.parametrize("name", FLOAT_MODELS)
@pytest.mark.parametrize("threads", [1, 3])
def test_agrees_at_every_shape(name, threads):
    model, judge = headrace.load(path_of(name), threads), Judge(path_of(name))
    samples = SAMPLES[name]()
    # The first comes again, to meet its cached plan after the others have used the arena.
    for feeds in [*samples, samples[0]]:
        assert_agrees(judge, feeds, model.run(feeds))


@pytest.mark.parametrize("name", SAMPLES)
def test_passes_check_mode(name):
    model = headrace.load(path_of(name))
    assert list(model.check(SAMPLES[name]()[-1])) == [port.name for port in model.outputs]


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "yolox_nms"])
def test_a_repeated_shape_creates_nothing(name):
    model, feeds = headrace.load(path_of(name)), SAMPLES[name]()[-1]
    model.run(feeds)
    before = headrace.counters()
    model.run(feeds)
    after = headrace.counters()
    for counter in ("primitives_created", "weights_packed", "programs_compiled", "plans_bound"):
        assert after[counter] == before[counter], counter


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        ("gtcrn", lambda: gtcrn_frames(30)),
        ("silero_vad", lambda: silero_frames(30)),
        ("silero_vad", lambda: silero_frames(10, rate=8000, batch=2)),
    ],
)
def test_streams_with_its_own_state_fed_back(name, frames):
    model, judge = headrace.load(path_of(name)), Judge(path_of(name))
    ours, theirs = {}, {}
    for frame in frames():
        outputs = model.run(frame | ours)
        assert_agrees(judge, frame | theirs, outputs)
        expected = judge.run(frame | theirs)
        ours = {port: outputs[source] for port, source in STATE[name].items()}
        theirs = {port: expected[source] for port, source in STATE[name].items()}
    assert all(np.abs(state).max() > 0.1 for state in ours.values())


def test_yolox_agrees_when_it_finds_boxes():
    # The photographs hold no hand sign, so only a lower threshold lets any box through.
    model = onnx.load(path_of("yolox_nms"))
    suppression = next(node for node in model.graph.node if node.op_type == "NonMaxSuppression")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([0.002]), "threshold"))
    suppression.input[4] = "threshold"
    (rows,) = assert_matches_onnxruntime(
        model.SerializeToString(), SAMPLES["yolox_nms"]()[0]
    ).values()
    assert len(rows) > 0


def test_each_int8_layer_agrees_to_one_step():
    model, (feeds,) = onnx.load(path_of("yunet_int8")), SAMPLES["yunet_int8"]()
    constants = constants_of(model.graph)
    layers = [node for node in model.graph.node if node.op_type.startswith("QLinear")]
    inner = {name for node in layers for name in (*node.input, *node.output)} - constants.keys()
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(inner)))
    values = Judge(model.SerializeToString()).run(feeds)
    assert len(layers) == 61
    for layer in layers:
        inputs = {name: values[name] for name in layer.input if name in inner}
        weights = {name: constants[name] for name in layer.input if name not in inner}
        (actual,) = (
            headrace.load(make_model([layer], inputs, layer.output, weights, 13))
            .run(inputs)
            .values()
        )
        steps = np.abs(actual.astype(int) - values[layer.output[0]])
        assert steps.max() <= 1 and steps.mean() < 0.01, layer.name


def test_the_int8_model_agrees_within_its_quantization_steps():
    path, (feeds,) = path_of("yunet_int8"), SAMPLES["yunet_int8"]()
    graph = onnx.load(path).graph
    constants = constants_of(graph)
    producers = {output: node for node in graph.node for output in node.output}
    outputs = headrace.load(path).run(feeds)
    steps = []
    for name, expected in Judge(path).run(feeds).items():
        last = producers[name]
        while last.op_type != "DequantizeLinear":
            last = producers[last.input[0]]
        steps.append(np.abs(outputs[name] - expected).ravel() / constants[last.input[1]])
    assert np.concatenate(steps).max() < 1.5
    assert max((outputs[f"cls_{n}"] * outputs[f"obj_{n}"]).max() for n in (8, 16, 32)) > 0.85**2


def test_reads_drawn_digits():
    assert first_output("mnist_nhwc", 1).argmax(1).tolist() == [7, 1, 4]


def test_tells_file_types():
    labels = shared_model("onnx/magika/labels.txt").read_text().split()
    assert [labels[index] for index in first_output("magika", 1).argmax(1)] == [
        "python",
        "c",
        "makefile",
    ]


def test_tells_upright_text_from_turned():
    assert first_output("ppocr_cls", 1).argmax(1).tolist() == [0, 1]


def test_reads_the_heading_of_the_page():
    alphabet = ["", *shared_model("onnx/ppocr_rec/en_dict.txt").read_text().splitlines(), " "]
    best = first_output("ppocr_rec", 0)[0].argmax(1)
    changes = best[np.diff(best, prepend=-1) != 0]
    assert "".join(alphabet[index] for index in changes).strip() == "Region-based segmentation"


def test_finds_the_face():
    assert first_output("ultraface", 0)[..., 1].max() > 0.99
