"""Local functions that a runtime would refuse."""

import pytest

import oxtrace

onnx = pytest.importorskip("onnx")


def test_two_functions_of_one_name_are_refused():
    text = '<ir_version: 10, opset_import: ["": 21, "l": 1]> g (float[1] x) => (float[1] y) { y = l.F(x) }'
    for name in "Neg", "Abs":
        text += f' <domain: "l", opset_import: ["": 21]> F (a) => (b) {{ b = {name}(a) }}'
    with pytest.raises(oxtrace.ModelError, match="'F' twice"):
        oxtrace.load(onnx.parser.parse_model(text))
