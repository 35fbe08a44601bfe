"""Inferred types against the results in ONNX's own operator test cases."""

import re
from collections import defaultdict
from pathlib import Path

import onnx
import pytest
import rule_index
import shape_accuracy


@pytest.fixture(scope="module")
def cases():
    return list(shape_accuracy.tensor_cases())


@pytest.mark.parametrize(("symbolic", "share"), [(False, 0.97), (True, 0.9)])
def test_output_types(cases, symbolic, share):
    names = defaultdict(list)
    for case in cases:
        names[shape_accuracy.our_verdict(case, symbolic)].append(case.name)
    assert names["wrong"] == []
    assert names["refused"] == []
    assert len(names["exact"]) >= share * len(cases) > 1500


@pytest.mark.parametrize("symbolic", [False, True])
def test_written_types_pass_the_checker(cases, symbolic):
    failures = {}
    for case in cases:
        try:
            onnx.checker.check_model(shape_accuracy.trace(case, symbolic).to_bytes(), full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            # onnx refuses a few of its own cases in this form, and any output of unknown rank.
            if shape_accuracy.onnx_verdict(case, symbolic) != "refused" and "'shape'" not in str(error):
                failures[case.name] = str(error)
    assert failures == {}


def test_every_operator_has_one_rule():
    header = (Path(__file__).parents[2] / "csrc/schema/ops.gen.h").read_text()
    operators = set(re.findall(r"OX_OP_(\w+)", header)) - {"COUNT"}
    ruled = [op for ops in rule_index.rules().values() for op in ops]
    assert len(set(ruled)) == len(ruled)
    assert {op for op in operators - set(ruled) if not op.startswith("Ms")} == set()
