"""A call of each com.microsoft op that onnxruntime runs on a CPU, against the types that it really gives."""

import random

import numpy as np
import onnx
import pytest
import rule_index
from onnx import helper
from random_calls import Call, Fed, floats, ints, microsoft, microsoft_attention, microsoft_products
from remote_runtime import local_session
from shape_accuracy import evaluate, judge
from support import PROCESSOR
from test_shapes_random import feeds_of, plain_model, trace

import oxtrace

ONE, ZERO = floats(1), np.uint8(0)[...]
SCALED = [ONE, ZERO]


def bytes_(*shape):
    return Fed(np.ones(shape, np.uint8))


def ids(*shape, dtype=np.int32):
    return Fed(np.ones(shape, dtype))


def int32(values):
    return np.array(values, np.int32)


def call(name, *inputs, outputs=1, **attrs):
    return Call(name, 21, list(inputs), attrs, outputs, "com.microsoft")


X, CACHE, EXPERTS = (2, 3, 8), (2, 2, 6, 4), {"activation_type": "swiglu", "swiglu_fusion": 1}
POOL, NGRAMS = (
    {"kernel_shape": [3, 2], "strides": [2, 1]},
    {"max_ngram_size": 3, "n_head_per_ngram": 2, "pad_id": 0},
)
HEADS, LSTM = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": "linear"}, {"hidden_size": 5, "outputs": 3}
TABLES, WEIGHT = [np.ones((5, 8), np.uint8)] * 2, np.ones((6, 3, 2, 2), np.uint8)
SHARED = {"num_heads": 2, "past_present_share_buffer": 1, "outputs": 3}
GATES = {"update_rule": "linear", "outputs": 2}
CALLS = [
    call("Attention", X, (8, 24), (24,), num_heads=2),
    call("Attention", X, (8, 20), (20,), num_heads=2, qkv_hidden_sizes=[8, 8, 4]),
    call("Attention", X, (8, 24), (24,), None, (2, *CACHE), num_heads=2, outputs=2),
    call(
        "QAttention",
        bytes_(*X),
        bytes_(8, 24),
        (24,),
        ONE,
        ONE,
        *[None] * 3,
        (2, *CACHE),
        num_heads=2,
        outputs=2,
    ),
    call(
        "AttnLSTM", X, (1, 20, 12), (1, 20, 5), *[None] * 5, (1, 5, 6), (1, 4, 6), (1, 6), (3, 7, 4), **LSTM
    ),
    call(
        "DynamicQuantizeLSTM",
        X,
        bytes_(1, 8, 20),
        bytes_(1, 5, 20),
        *[None] * 5,
        *[(1,), bytes_(1)] * 2,
        **LSTM,
    ),
    call("BifurcationDetector", ints([1, 2, 3]), Fed(ints([1, 2])), ints([0]), outputs=2),
    call("BifurcationDetector", ints([1, 2, 3]), Fed(ints([1, 2])), ints([0]), ints([1, 2, 3, 4]), outputs=2),
    call("BranchwiseRMSNorm", X, num_branches=2),
    call("CDist", (2, 3), (5, 3)),
    call("CausalConvWithState", X, (3, 1, 4), outputs=2, dilation=2),
    call("CausalConvWithState", X, (8, 1, 3), None, (2, 2, 8), outputs=2, channels_last=1),
    call("CausalConvWithState", X, (8, 1, 5), outputs=2, channels_last=1),
    call("VarlenCausalConvWithState", (5, 4), (4, 1, 3), int32([0, 2, 5]), None, (2, 4, 2), outputs=2),
    call("ConvTransposeWithDynamicPads", (1, 2, 4, 5), (2, 3, 3, 3), ints([1, 0, 2, 1]), strides=[2, 1]),
    call("CropAndResize", (1, 2, 4, 5), (3, 4), int32([0, 0, 0]), int32([2, 6])),
    call("DecoderMaskedMultiHeadAttention", *[(2, 1, 8)] * 3, None, None, CACHE, CACHE, int32([2]), **SHARED),
    call("DecoderMaskedMultiHeadAttention", (2, 1, 8), CACHE, CACHE, num_heads=2),
    call("DequantizeLinear", bytes_(*X), *SCALED),
    call("QuantizeLinear", X, ONE, np.int8(0)[...]),
    call("QuantizeLinear", X, ONE),
    call("DynamicTimeWarping", (3, 4)),
    call(
        "EmbedLayerNormalization",
        ids(2, 3),
        None,
        *map(np.float32, TABLES),
        None,
        *[np.ones(8, "f")] * 2,
        ids(2, 3),
        outputs=3,
    ),
    call(
        "QEmbedLayerNormalization",
        *(ids(2, 3), None, *TABLES, None, *[np.ones(8, np.uint8)] * 2, ids(2, 3)),
        *(ONE, ONE, None, ONE, ONE, ZERO, ZERO, None, ZERO, ZERO),
        outputs=2,
    ),
    call("EngramGate", (2, 3, 4, 8), (2, 3, 4, 8), X, (4, 8), (4, 8), (4, 8), outputs=2),
    call("ExpandDims", X, int32(-2)),
    call("GatedAdd", X, X, (2, 3, 1)),
    call("GatedDeltaNet", (2, 3, 2, 4), (2, 3, 2, 4), (2, 3, 4, 5), **GATES),
    call("GatedDeltaNet", (5, 2, 4), (5, 2, 4), (5, 4, 6), int32([0, 2, 5]), **GATES | {"outputs": 3}),
    call("GatedDeltaNet", (2, 3, 36), *[None] * 5, (2, 4, 5, 4), **GATES),
    call("GatedRMSNorm", X, (4,), X),
    call("GatherND", X, ints([[0, 1], [1, 2], [0, 0]])),
    call("GatherPacked", np.zeros((3, 18), np.uint8), ids(2, 5), K=32, packed_type=2, output_dtype=1),
    call("Gelu", X),
    call("GridSample", (1, 2, 4, 5), (1, 3, 6, 2)),
    call("HyperConnectionPreMix", X, (2, 3)),
    call("HyperConnectionPreMix", X, (2, 3, 2), num_branches=2),
    call("HyperConnectionPostMix", X, (2, 8), (2, 3)),
    call("Inverse", (2, 3, 3)),
    call("LinearAttention", (2, 3, 16), X, (2, 3, 10), outputs=2, **HEADS),
    call(
        "LinearAttention",
        (2, 3, 4),
        (2, 3, 4),
        (2, 3, 10),
        (2, 2, 4, 5),
        outputs=2,
        **HEADS | {"q_num_heads": 1},
    ),
    call("LinearAttentionGate", X, (8,), (8,), X, outputs=2),
    call(
        "MRotaryEmbedding",
        X,
        ids(3, 2, 3, dtype=np.int64),
        (9, 4),
        (9, 4),
        mrope_section=[2, 1, 1],
        num_heads=1,
    ),
    call("MatMulBnb4", (2, 3, 16), bytes_(32), (4,), K=16, N=4, block_size=16, quant_type=1),
    call("MatMulBnb4", (2, 3, 4), bytes_(32), (4,), K=16, N=4, block_size=16, quant_type=1, transB=0),
    call("MatMulFpQ4", (3, 32), bytes_(42), ints([32, 2])),
    call("MatMulInteger16", ids(*X, dtype=np.int16), ids(8, 5, dtype=np.int16)),
    call("MaxpoolWithMask", (1, 2, 7, 5), ids(1, 2, 7, 5), **POOL),
    *(
        [call("NhwcFusedConv", (1, 7, 5, 3), (6, 3, 2, 2), (6,), activation="Relu")]
        if PROCESSOR == "Arm"
        else []
    ),
    call("NhwcMaxPool", bytes_(1, 8, 5, 3), ceil_mode=1, **POOL),
    *(call("QLinearAveragePool", bytes_(1, 6, 7, 5), *SCALED * 2, channels_last=x, **POOL) for x in (0, 1)),
    *(call("QLinearGlobalAveragePool", bytes_(1, 6, 7, 5), *SCALED * 2, channels_last=x) for x in (0, 1)),
    call("QLinearConv", bytes_(1, 7, 5, 3), *SCALED, WEIGHT, *SCALED * 2, channels_last=1),
    call("MoE", X, (6, 4), (4, 32, 8), None, (4, 8, 16), **EXPERTS),
    call("QMoE", X, (6, 4), bytes_(4, 32, 4), (4, 32), None, bytes_(4, 8, 8), (4, 8), **EXPERTS),
    call("MoEGroupRouter", X, (8,), top_k=2),
    *(call("MurmurHash3", ids(2, 3), positive=positive) for positive in (0, 1)),
    call("NGramHashMapping", ids(2, 5), int32([3, 5, 7]), int32([11] * 4), outputs=2, **NGRAMS),
    call(
        "VarlenNGramHashMapping",
        ids(5),
        int32([3, 5, 7]),
        int32([11] * 4),
        int32([0, 2, 5]),
        outputs=2,
        **NGRAMS,
    ),
    call("NGramRepeatBlock", ids(2, 3, dtype=np.int64), (2, 9), ngram_size=2),
    *(call("Pad", (2, 3), ints(pads)) for pads in ([1, 0, 2, -1], [[1, 0, 2, 3]])),
    call("QGemm", bytes_(3, 8), *SCALED, bytes_(5, 8), *SCALED, transB=1),
    call("QGemm", bytes_(8, 3), *SCALED, bytes_(8, 5), *SCALED, ids(5), *SCALED, transA=1),
    *(
        call(name, bytes_(3, 1), *SCALED, bytes_(2, 1, 4), *SCALED * 2)
        for name in ("QLinearAdd", "QLinearMul")
    ),
    call("QLinearConcat", *SCALED, bytes_(2, 3), *SCALED, bytes_(2, 4), *SCALED, axis=-1),
    *(call(name, bytes_(*X), *SCALED * 2) for name in ("QLinearLeakyRelu", "QLinearSigmoid")),
    call("QLinearSoftmax", bytes_(*X), *SCALED * 2, opset=13),
    call("QLinearWhere", ids(2, 1, 1, dtype=bool), bytes_(3, 1), *SCALED, bytes_(4), *SCALED * 2),
    call("Range", ints(2), ints(9)),
    call("Range", floats(2), floats(9)),
    call("Range", floats([2]), floats([9]), floats([1.5])),
    call("SampleOp", X),
    call("ScaledSiLU", X),
    call(
        "Tokenizer", Fed(np.array(["a b", "c"], object)), mark=0, mincharnum=1, pad_value="", separators=[" "]
    ),
    call("Trilu", X),
    call("UnfoldTensor", X, dim=-1, size=3, step=2),
    call("Unique", (5,), outputs=3),
    call("WordConvEmbedding", ids(2, 5), (6, 1, 2, 3), (6,), (4, 3)),
]
# These have sizes that depend on the data.
INEXACT = {"BifurcationDetector", "DynamicTimeWarping", "Tokenizer", "Unique"}
BROADCASTING = {"QLinearAdd", "QLinearMul", "QLinearWhere"}


def verdicts(results, sizes, truths):
    shapes = (None if y.shape is None else [evaluate(dim, sizes) for dim in y.shape] for y in results)
    return {judge(y.dtype, shape, truth) for y, shape, truth in zip(results, shapes, truths, strict=True)}


def run(model, feeds):
    return local_session(model, optimizes=False).run(None, feeds)


@pytest.mark.parametrize("case", CALLS, ids=lambda case: case.op)
def test_a_call(case):
    try:
        truths = run(plain_model(case).SerializeToString(), feeds_of(case))
    except Exception as error:
        if "not yet supported on this hardware" in str(error):
            pytest.skip("onnxruntime has no kernel for this processor")
        raise
    for is_symbolic in False, True:
        g, results, sizes = trace(case, lambda: is_symbolic)  # noqa: B023
        found = verdicts(results, sizes, truths)
        assert "wrong" not in found
        assert found == {"exact"} or case.op in INEXACT or (is_symbolic and case.op in BROADCASTING)
        assert [y.shape for y in run(g.to_bytes(), feeds_of(case))] == [y.shape for y in truths]


DECODER = """
decoder (int32[B, S] input_ids, int32[B, S] position_ids, int32[B, T] attention_mask,
         float[2, B, 1, P, 4] past_0) => (float[B, S, 4] logits, float[2, B, 1, T, 4] present_0)
<float[4, 4] table = {1, 2, 3, 0, 1, 3, 2, 0, 3, 2, 1, 0, 2, 1, 3, 0}, int64[2] axes = {0, 2}> {
    logits = Gather(table, input_ids)
    new = Unsqueeze(logits, axes)
    both = Concat<axis = 0>(new, new)
    present_0 = Concat<axis = 3>(past_0, both)
}"""


@pytest.mark.parametrize("name", ["GreedySearch", "Sampling", "BeamSearch"])
def test_a_search_in_a_loaded_model(name):
    beams = [int32([3]), int32([2]), floats([1])] if name == "BeamSearch" else []
    options = {"decoder": onnx.parser.parse_graph(DECODER), "eos_token_id": 3, "pad_token_id": 3}
    case = call(name, ids(2, 3), int32([7]), int32([1]), *beams, outputs=3 if beams else 1, **options)
    declared = plain_model(case)
    declared.graph.input[0].CopyFrom(
        helper.make_tensor_value_info("x0", onnx.TensorProto.INT32, ["batch", 3])
    )
    model = declared.SerializeToString()
    truths, values = run(model, feeds_of(case)), oxtrace.load(model).values
    results = [values[f"y{i}"] for i in range(case.outputs)]
    assert verdicts(results[:2], {"batch": 2}, truths[:2]) == {"exact"}
    assert "wrong" not in verdicts(results, {"batch": 2}, truths)


@pytest.mark.onnxruntime
def test_a_product_with_a_sparse_matrix():
    import onnxruntime

    case = call("SparseToDenseMatMul", (3, 2), (3, 5), transA=1)
    model, cpu = plain_model(case), onnxruntime.OrtDevice.make("cpu", 0)
    model.graph.input[0].CopyFrom(helper.make_sparse_tensor_value_info("x0", onnx.TensorProto.FLOAT, [3, 2]))
    sparse = onnxruntime.SparseTensor.sparse_coo_from_numpy([3, 2], floats([1]), ints([[0, 0]]), cpu)
    feeds = {
        "x0": onnxruntime.OrtValue.ort_value_from_sparse_tensor(sparse),
        "x1": onnxruntime.OrtValue.ortvalue_from_numpy(feeds_of(case)["x1"]),
    }
    (truth,) = onnxruntime.InferenceSession(model.SerializeToString()).run_with_ort_values(["y0"], feeds)
    assert verdicts(*trace(case, lambda: True)[1:], [truth.numpy()]) == {"exact"}


@pytest.mark.onnxruntime
def test_sparse_attention_whose_caches_are_updated_in_place():
    import onnxruntime

    blocks = int32([[0, 1, 3]]), int32([[0, 0, 1]]), int32(3), int32([3, 3])
    options = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "outputs": 3}
    case = call("SparseAttention", (2, 3, 64), None, None, *[(2, 2, 32, 8)] * 2, *blocks, **options)
    session = onnxruntime.InferenceSession(plain_model(case).SerializeToString())
    binding, feeds = session.io_binding(), feeds_of(case)
    binding.bind_output("y0")
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    assert verdicts(*trace(case, lambda: True)[1:], binding.copy_outputs_to_cpu()) == {"exact"}


@pytest.mark.onnxruntime
def test_each_op_has_a_signature_and_each_with_a_kernel_a_tested_rule():
    from onnxruntime.capi import onnxruntime_pybind11_state as runtime

    documented = {x.name for x in runtime.get_all_operator_schema() if x.domain == "com.microsoft"}
    assert documented <= set(dir(oxtrace.opset("com.microsoft", 1)))
    kernels = (x for x in runtime.get_all_opkernel_def() if x.provider == "CPUExecutionProvider")
    runnable = {x.op_name for x in kernels if x.domain == "com.microsoft"} & documented
    assert runnable <= {op[2:] for ops in rule_index.rules().values() for op in ops if op.startswith("Ms")}
    makers = microsoft, microsoft_attention, microsoft_products
    tested = {make(random.Random(seed)).op for make in makers for seed in range(150)} | {x.op for x in CALLS}
    tested |= {"GreedySearch", "Sampling", "BeamSearch", "SparseToDenseMatMul", "SparseAttention"}
    assert runnable - tested == {"WhisperBeamSearch"}  # which has the rule of BeamSearch


def test_an_op_without_a_rule_has_its_dtype_and_takes_a_registered_rule():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 8])
        ops = oxtrace.opset("com.microsoft", 1)
        y = ops.Rfft(x)
        assert (y.dtype, y.shape) == (np.float32, None)
        with pytest.raises(TypeError, match="signal_ndims"):
            ops.Rfft(x, signal_ndims=1)
        oxtrace.register_op("com.microsoft", "Rfft", lambda x, **_: (x.dtype, [x.shape[0], 5, 2]))
        assert str(ops.Rfft(x, newer=1).shape) == "(n, 5, 2)"
