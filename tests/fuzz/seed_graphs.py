"""Small ONNX models that reach what ONNX's suite does not: fused kernels, rarer fields."""

import re
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper, parser

PARAGRAPHS = Path(__file__).with_name("graphs.txt").read_text().split("\n\n")[1:]
GRAPHS = [paragraph.split("\n", 1) for paragraph in PARAGRAPHS]


def expand(inputs, body):
    """The model of a paragraph of graphs.txt. Nodes make its weights, which keeps it small."""
    names = {}

    def name_operand(match):
        return names.setdefault(match[0], f"k{len(names)}")

    body = re.sub(r"\{[\d,]*\}|(?<= )\[[-\d,]+\]", name_operand, body)
    lines = []
    for text, name in names.items():
        sizes = f"Constant<value=int64[{len(re.findall('[0-9]+', text))}] {{{text[1:-1]}}}>()"
        weight = f"{name}s = {sizes} {name} = ConstantOfShape<value=float[1] {{1.5}}>({name}s)"
        lines.append(weight if text[0] == "{" else f"{name} = {sizes}")
    head = f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => (float y)'
    model = parser.parse_model(f"{head} {{ {' '.join(lines)} {body} }}")
    model.graph.output[0].ClearField("type")
    return model


def fast_kernel_models():
    return [expand(*graph) for graph in GRAPHS]


def reader_models():
    yield parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "own": 1]>
        g (float[2] x) => (float[2] y) { y = own.twice<slope=0.5>(x) }
        <domain: "own", opset_import: ["": 21]> twice <slope> (a) => (b) {
            c = LeakyRelu<alpha: float = @slope>(a) b = Add(c, c) }""")
    model = expand("float[2,3] x", "a = Add(x, sparse) y = Add(a, outside)")
    parts = [numpy_helper.from_array(v, "sparse") for v in (np.float32([1, 2]), np.int64([1, 4]))]
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    model.graph.initializer.append(helper.make_tensor("outside", 1, [3], [1, 2, 3]))
    helper.set_model_props(model, {"key": "value"})
    yield model
    for opset in 1, 6, 9, 12:
        for graph in GRAPHS[0], GRAPHS[2], GRAPHS[6]:
            old = expand(*graph)
            old.opset_import[0].version = opset
            yield old
