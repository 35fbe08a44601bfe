"""Every change to an operator is accounted for: converted, or harmless for a stated reason."""

import re
from pathlib import Path

import onnx
from opset_cases import CASES
from opset_changes import changes


def reductions(version, *except_for):
    kinds = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
    return " ".join(f"Reduce{kind}-{version}" for kind in kinds if kind not in except_for)


# These have a rule in the table of steps.
RULED = {
    "Axes may be negative.": f"""ArgMax-11 ArgMin-11 Compress-11 Concat-11 Flatten-11 Hardmax-11
        LogSoftmax-11 Scan-11 Slice-11 Softmax-11 Split-11 Squeeze-11 Unsqueeze-11 {reductions(11)}""",
    "It works on one axis, not on all from that one on.": "Hardmax-13 LogSoftmax-13 Softmax-13",
    "No axes may mean no reduction.": f"ReduceSum-13 {reductions(18, 'Sum')}",
    "A default or a formula changed.": """Attention-24 Clip-11 DFT-20 Gemm-29 GroupNormalization-21
        HammingWindow-29 Resize-11 RoiAlign-16 Scan-9 Split-18""",
    "A spelling or a mode was dropped.": """Attention-25 BatchNormalization-9 BatchNormalization-14
        GridSample-20 LabelEncoder-2 Resize-13 Resize-19 Scatter-11 Upsample-10""",
    "The mask changed.": "Dropout-10 Dropout-12",
    "Types were dropped or tied.": "Erf-13 QuantizeLinear-19 ReduceLogSum-28 ReduceLogSumExp-28",
    "It gained something that older ops can express.": """Add-14 Constant-12 DequantizeLinear-13
        DequantizeLinear-23 Div-14 GatherND-29 Gemm-11 Max-8 Mean-8 Min-8 Mod-28 Mul-14
        OptionalGetElement-18 OptionalHasElement-18 Pad-18 QuantizeLinear-13 QuantizeLinear-21
        QuantizeLinear-23 ReduceMax-12 ReduceMax-20 ReduceMin-12 ReduceMin-20 Reshape-14 Resize-18 Shape-15
        Slice-10 Sub-14 Sum-8""",
}

# These are converted, or refused, by what every step does.
GENERIC = {
    "An attribute became an input.": "Pad-11 Split-13 Squeeze-13 TopK-10 Unsqueeze-13 Upsample-9",
    "New attributes default to the old behaviour.": """ArgMax-12 ArgMin-12 AveragePool-10 AveragePool-19
        Cast-19 CastLike-19 CastLike-24 CausalConvWithState-29 Constant-11 DepthToSpace-11
        DequantizeLinear-21 GRU-14 GatherND-12 LSTM-14 LabelEncoder-4 LinearAttention-29 LpPool-18 MaxPool-8
        MaxPool-10 MeanVarianceNormalization-29 RNN-14 Range-27 ScatterElements-16 ScatterND-16
        SpaceToDepth-28 TopK-11 TreeEnsembleClassifier-3 TreeEnsembleRegressor-3""",
    "It gained a mode, which older versions refuse.": """Pad-19 ScatterElements-18
        ScatterElements-29 ScatterND-18 ScatterND-29""",
    "Branches may differ in shape, which the recorder refuses in older versions.": "If-11",
    "It was removed, so the domain stays at version 4.": "TreeEnsembleClassifier-5 TreeEnsembleRegressor-5",
}

HARMLESS = {
    "Only the wording changed.": f"""Abs-13 ArgMax-13 ArgMin-13 BatchNormalization-15 Conv-11
        DepthToSpace-13 DequantizeLinear-19 Dropout-22 EyeLike-22 Gather-13 GatherElements-13 GatherND-13
        Gemm-13 LRN-13 LSTM-22 Loop-11 Loop-13 Loop-16 LpPool-11 MaxPool-11 MaxPool-12 MaxUnpool-11
        MeanVarianceNormalization-13 Mod-13 NegativeLogLikelihoodLoss-13 Pad-13 Pow-13 QuantizeLinear-24
        SoftmaxCrossEntropyLoss-13 Squeeze-23 Transpose-21 Transpose-25 Unsqueeze-23
        {reductions(13, "Sum")}""",
    "The text describes new types.": "Cast-9 QuantizeLinear-25 QuantizeLinear-28",
    "It defines a corner as onnxruntime computes it in every opset.": """BitShift-28 Cast-13 Ceil-13 Clip-13
        Floor-13 Gather-11 NonMaxSuppression-11 Slice-13""",
    "It corrects the text, and onnxruntime computes one thing in every opset.": """AveragePool-11
        AveragePool-22 Cast-24 ConvTranspose-11 MaxPool-22 OneHot-11""",
}


def entries(*ledgers):
    return [entry for ledger in ledgers for listed in ledger.values() for entry in listed.split()]


def steps_with_a_rule():
    source = (Path(__file__).parents[2] / "csrc/convert/rules.def").read_text()
    return {f"{name}-{version}" for name, version in re.findall(r"\((\w+), (\d+),", source)}


def test_each_change_is_in_the_ledger_once():
    assert sorted(entries(RULED, GENERIC, HARMLESS)) == sorted(changes())


def test_the_ledger_agrees_with_the_table_of_steps():
    assert steps_with_a_rule() & changes() == set(entries(RULED))


def test_each_op_with_a_rule_has_a_case():
    tested_elsewhere = {"Scan", "LabelEncoder", "TreeEnsemble", "Erf", "HardSigmoid", "Softplus"}
    assert {step.split("-")[0] for step in steps_with_a_rule()} - {
        case.op for case in CASES
    } == tested_elsewhere


def test_the_newest_versions_have_been_reviewed():
    source = (Path(__file__).parents[2] / "csrc/convert/rules.c").read_text()
    assert f"REVIEWED_OPSET = {onnx.defs.onnx_opset_version()}," in source
    assert f"REVIEWED_ML_OPSET = {onnx.defs.onnx_ml_opset_version()} " in source
