"""Tables of features and of class names, as the tool reads them."""

import numpy as np
import pytest

from tool_support import port


@pytest.fixture
def cli(cli):
    cli.echo_model(port("x", np.float32, ["n", 3]))
    return cli


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,name,supercategory", "{0},{1},animal"),
        ("Class,Index,Notes", "{1},{0},checked"),
        ("index,mid,display_name", "{0},/m/0{0},{1}"),
        ("id,label,name,category", "{0},n0{0},{1},animal"),
        ("id,synset,words", "{0},n0{0},{1}"),
    ],
)
def test_headings_say_which_column_has_the_class_names(cli, header, row):
    rows = [row.format(*each) for each in enumerate(["cat", "dog", "fox"])]
    (cli.folder / "names.csv").write_text("\n".join([header, *rows]))
    scores = cli.array("x.npy", np.float32([[1, 3, 2]]))
    shown = cli("run", "model.onnx", "-i", scores, "--labels", "names.csv", "--top", "3").stdout
    assert [line.split()[-1] for line in shown.splitlines()[1:]] == ["dog", "fox", "cat"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,c\n", "its last row, on line 1, holds no number"),
        ("```csv\na,b,c\n1,2,3\n```\n", "its last row, on line 4, holds no number"),
        ("a,b\n1.5,2.5\n", "has 2 columns of features; is one missing"),
    ],
)
def test_a_table_that_cannot_serve_is_refused_with_the_cause(cli, text, cause):
    (cli.folder / "x.csv").write_text(text)
    assert cause in cli.error("run", "model.onnx", "-i", "x.csv")
