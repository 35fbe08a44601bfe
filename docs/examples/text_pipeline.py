"""A model that takes strings: a cleaning step from onnxruntime-extensions, then a scorer of words."""

from __future__ import annotations

import numpy as np
import onnx
import onnxruntime_extensions

import oxtrace

# Both stand for files that someone else exported.
CLEANER = """<ir_version: 8, opset_import: ["": 17, "ai.onnx.contrib": 1]>
clean (string[N] text) => (string[N] cleaned) <string[1] pattern = {"[^a-z]"}, string[1] nothing = {""}> {
    lower = ai.onnx.contrib.StringLower(text)
    cleaned = ai.onnx.contrib.StringRegexReplace(lower, pattern, nothing)
}"""
SCORER = """<ir_version: 7, opset_import: ["": 11, "ai.onnx.ml": 2]>
score (string[N] text) => (float[N] score) {
    score = ai.onnx.ml.LabelEncoder
        <keys_strings = ["good", "great", "bad"], values_floats = [1.0, 2.0, -1.0]>(text)
}"""


def main() -> None:
    clean, score = (oxtrace.load(onnx.parser.parse_model(text)) for text in (CLEANER, SCORER))

    with oxtrace.trace("sentiment") as g:
        words = g.input("words", str, ["count"])
        cleaned = g.output("cleaned", clean(words))  # typed by what the cleaner declares
        g.output("sentiment", score(cleaned).sum())

    results = g.run(
        {"words": np.array(["GREAT!", "Food,", "bad", "(Good)"])},
        custom_op_libraries=[onnxruntime_extensions.get_library_path()],
    )
    assert cleaned.shape == words.shape
    assert results["cleaned"].tolist() == ["great", "food", "bad", "good"] and results["sentiment"] == 2
    print(results)


if __name__ == "__main__":
    main()
