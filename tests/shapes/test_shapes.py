"""Shape rules on chosen cases: expressions, followed values, edge cases and refusals."""

import numpy as np
import onnx
import pytest
import support
from shape_accuracy import evaluate

import oxtrace
from oxtrace import DTypeError, ShapeError, op

INT64_MAX = 2**63 - 1
INT32, INT64, FLOAT = onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.FLOAT


@pytest.fixture(autouse=True)
def g():
    with oxtrace.trace() as graph:
        yield graph


@pytest.fixture
def x(g):
    """Makes an input from its dims."""
    return lambda *dims, dtype=np.float32: g.input(f"x{len(g.inputs)}", dtype, dims)


def text(tensor):
    """Its shape, with "?" for each dim that has a made-up symbol."""
    names = dict.fromkeys(["b", "n", "m", "h", "w", "past", "seq"], 50)
    return ", ".join("?" if evaluate(dim, names) is None else str(dim) for dim in tensor.shape)


def size(tensor, axis):
    return op.Gather(op.Shape(tensor), [axis])


def followed(tensor):
    """What is known of a list of sizes."""
    return text(op.ConstantOfShape(tensor))


def run(g, result, **shapes):
    g.output("y", result)
    return support.run(g, **{name: np.ones(shape, np.float32) for name, shape in shapes.items()})


def test_expressions(x):
    assert text(op.Concat(x("b", "past"), x("b", "seq"), axis=1)) == "b, past + seq"
    assert text(op.Conv(x("b", 3, "h"), x(8, 3, 3), strides=[2], pads=[1, 1])) == "b, 8, (h + 1) // 2"
    assert text(op.Reshape(x("b", "n", 64), [0, -1, 16])) == "b, 4*n, 16"
    assert text(op.Resize(x("n", "m", "h"), None, [2.0, 0.5, 1 / 3])) == "2*n, m // 2, h // 3"
    assert text(op.Slice(x("n", "m"), [0, -1], [INT64_MAX, -INT64_MAX], [0, 1], [2, -1])) == "(n + 1) // 2, m"
    assert text(op.Slice(x("n"), [-1], [INT64_MAX])) == "min(n, 1)"


def test_a_hundred_strided_layers_keep_a_short_size(x):
    y = x(1, 1, "h")
    for _ in range(100):
        y = op.Conv(y, np.ones((1, 1, 3), np.float32), strides=[2], pads=[1, 1])
        y = op.ConvTranspose(y, np.ones((1, 1, 2), np.float32), strides=[2])
    assert text(y) == "1, 1, 2*((h + 1) // 2)"


def test_shape_code(x):
    y = x("b", "n", 64)
    b, n, c = (size(y, axis) for axis in range(3))
    assert text(op.Reshape(y, op.Concat(b, n, [8], op.Div(c, 8), axis=0))) == "b, n, 8, 8"
    assert text(op.Reshape(y, op.Concat(op.Mul(b, n), [-1], axis=0))) == "b*n, 64"
    assert text(op.Reshape(y, op.Concat(n, b, c, axis=0))) == "n, b, 64"
    assert text(op.Range(0, op.Squeeze(n), 1)) == "n"
    assert followed(op.ReduceProd(op.Slice(op.Shape(y), [1], [3]))) == "64*n"
    assert followed(op.Cast(op.Cast(n, to=INT32), to=INT64)) == "n"
    assert followed(op.Cast(op.Floor(op.Mul(op.Cast(c, to=FLOAT), 0.3)), to=INT64)) == "19"
    assert followed(op.Split(op.Tile(op.Shape(y), [2]), [2, 4])[1]) == "64, b, n, 64"


def test_expand_and_pad_as_torch_exports_them(x):
    y = x("b", 1, 5)
    wanted = op.Concat(size(y, 0), [4, -1], axis=0)
    ones = op.ConstantOfShape(op.Shape(wanted), value=np.int64([1]))
    assert text(op.Expand(y, op.Where(op.Equal(wanted, op.Mul(ones, -1)), ones, wanted))) == "b, 4, 5"
    pairs = op.Reshape(op.Concat([1, 2], op.ConstantOfShape([4], value=np.int64([0])), axis=0), [-1, 2])
    pads = op.Reshape(op.Transpose(op.Slice(pairs, [-1], [-INT64_MAX], [0], [-1])), [-1])
    assert text(op.Pad(y, pads)) == "b, 1, 8"


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: op.Add(op.Div([-7, 7, -7], [2, -2, -2]), 10), "7, 7, 13"),
        (lambda: op.Add(op.Mod([-7, 7], [3, -3]), 10), "12, 8"),
        (lambda: op.Add(op.Mod([-7, 7], [3, -3], fmod=1), 10), "9, 11"),
        (lambda: op.Cast(op.Add(np.uint8([200, 1]), np.uint8([100, 2])), to=INT64), "?, 3"),
        (lambda: op.Sub(op.Cast(op.Cast([2**24 + 1], to=FLOAT), to=INT64), 2**24), "0"),
        (lambda: op.Cast(op.Mul(np.float32([0.7]), np.float32(10)), to=INT64), "7"),
    ],
)
def test_followed_arithmetic_is_onnxruntimes(g, build, expected):
    values = build()
    assert followed(values) == expected
    assert all(
        word in ("?", str(value)) for word, value in zip(expected.split(", "), run(g, values), strict=True)
    )


def test_a_reshape_entry_that_may_be_zero_is_not_trusted(g, x):
    y = op.Reshape(x("n", 4), op.Concat(size(x("m"), 0), [-1], axis=0))
    assert text(y) == "?, ?"
    assert run(g, y, x0=(3, 4), x1=(0,)).shape == (3, 4)


def test_splitting_into_windows(x):
    y = x("b", "h", "w")
    target = op.Concat(size(y, 0), op.Div(size(y, 1), 7), [7], op.Div(size(y, 2), 7), [7], axis=0)
    assert text(op.Reshape(y, target)) == "b, h // 7, 7, w // 7, 7"


def test_a_lone_doubtful_reshape_entry_follows_from_the_rest(x):
    assert text(op.Reshape(x("b", "n", 4), op.Shape(x("b", "m", 2, 2)))) == "b, n, 2, 2"


def test_broadcasting(x):
    n, m = x("n"), x("m")
    assert text(op.Add(n, x(5))) == "5"
    assert text(op.Add(n, op.Slice(n, [0], [512]))) == "n"
    assert text(op.Add(x(oxtrace.Dim("h", min=1)), x(oxtrace.Dim("w", min=1)))) == "max(h, w)"
    both = op.Add(n, m)
    assert text(both) == "?"
    assert str(both.shape) == str(op.Mul(m, n).shape) == str(op.Add(op.Add(both, n), m).shape)


def test_sizes_that_depend_on_data_are_never_shared(x):
    y = x(9)
    assert len({str(op.NonZero(op.Relu(y)).shape[1]) for _ in range(100)}) == 100


def test_repeated_calls_are_told_apart(x):
    y = x("b", 12)
    for _ in range(3):
        for width in 1, 2, 3, 4, 6, 12:
            assert op.Reshape(y, [0, -1, width]).shape[1:] == (12 // width, width)
            assert op.Pad(y, [0, 0, 0, width]).shape[1] == 12 + width
            assert op.Tile(y, [1, width]).shape[1] == 12 * width


def test_squeezing_a_symbolic_shape_leaves_the_rank_open(x):
    assert op.Squeeze(x("n", 1, 3)).shape is None
    assert text(op.Squeeze(x(oxtrace.Dim("m", min=2), 1, 3))) == "m, 3"


def test_ceil_mode_drops_a_window_that_starts_in_the_padding(g, x):
    y = op.Relu(op.MaxPool(x(1, 1, 5), kernel_shape=[3], strides=[3], pads=[1, 1], ceil_mode=1))
    assert y.shape == run(g, y, x0=(1, 1, 5)).shape == (1, 1, 2)


def test_mean_variance_normalization_with_default_axes_passes_the_checker(g, x):
    assert run(g, op.MeanVarianceNormalization(x(2, 3, 4, 5)), x0=(2, 3, 4, 5)).shape == (2, 3, 4, 5)


def test_sequences(x):
    parts = op.SplitToSequence(x("b", 7), 3, axis=1)
    assert [text(op.SequenceAt(parts, i)) for i in (0, -1)] == ["b, 3", "b, 1"]
    assert text(op.SequenceAt(parts, x(dtype=np.int64))) == "b, ?"
    assert text(op.ConcatFromSequence(op.SequenceErase(parts, 0), axis=1)) == "b, 4"
    grown = op.SequenceInsert(op.SequenceInsert(op.SequenceEmpty(), x("n", 2)), x("m", 2), 0)
    assert text(op.ConcatFromSequence(grown, axis=0)) == "m + n, 2"
    assert text(op.SequenceAt(grown, 0)) == "m, 2"
    assert text(op.OptionalGetElement(op.Optional(x("n", 2)))) == "n, 2"


def test_what_is_known_of_a_sequence_is_not_read_as_a_number():
    with pytest.raises(oxtrace.TraceError):
        int(op.SequenceEmpty())


def test_if(x):
    y, flag = x("n", 3), x(dtype=bool)
    assert text(op.If(flag, then_branch=lambda: op.Relu(y), else_branch=lambda: op.Tile(y, [1, 2]))) == "n, ?"
    assert op.If(flag, then_branch=lambda: y, else_branch=lambda: op.Unsqueeze(y, [0])).shape is None
    with pytest.raises(DTypeError):
        op.If(flag, then_branch=lambda: y, else_branch=lambda: op.Shape(y))


def test_a_branch_that_is_never_taken_need_not_fit(g, x):
    y = x(2, 3)
    branches = {"then_branch": lambda: op.Squeeze(y, [1]), "else_branch": lambda: op.Neg(y)}
    result = op.If(op.Equal(size(y, 1), 1), **branches)
    assert result.shape == run(g, result, x0=(2, 3)).shape == (2, 3)
    for condition in op.Equal(size(y, 1), 3), x(dtype=bool):
        with pytest.raises(ShapeError, match="not 1"):
            op.If(condition, **branches)


def test_loop(x):
    y, trips = x("n", 3), op.Squeeze(size(x("m"), 0))
    last, steps = op.Loop(trips, True, y, body=lambda i, go, c: (go, op.Relu(c), y))
    assert (text(last), text(steps)) == ("n, 3", "m, n, 3")
    last, steps = op.Loop(trips, True, y, body=lambda i, go, c: (op.Less(i, 2), op.Concat(c, y, axis=0), y))
    assert (text(last), text(steps)) == ("?, 3", "?, n, 3")


def test_a_loop_fills_an_empty_sequence(g, x):
    y = x("n", 3)
    rows = op.Loop(4, True, op.SequenceEmpty(), body=lambda i, go, rows: (go, op.SequenceInsert(rows, y)))
    stack = op.ConcatFromSequence(rows, axis=0, new_axis=1)
    assert text(stack) == "?, n, 3"
    assert run(g, stack, x0=(2, 3)).shape == (4, 2, 3)


def test_a_size_made_in_a_body_stays_in_it(x):
    inner = []

    def body(i, go):
        inner.append(op.NonZero(y))
        return go, inner[-1]

    y = x(5)
    steps = op.Loop(3, True, body=body)
    assert text(steps) == "3, 1, ?"
    assert str(steps.shape[2]) not in [str(value.shape[1]) for value in inner]


def test_scan(x):
    attrs = {"num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [-1]}
    last, steps = op.Scan(x("b", 3), x("b", "n", 3), body=lambda c, row: (op.Add(c, row), row), **attrs)
    assert (text(last), text(steps)) == ("b, 3", "b, 3, n")


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: op.Add(x("b", 3), x(4)), "3 and 4 do not broadcast"),
        (lambda x: op.MatMul(x("b", 3), x(4, 5)), "inner sizes differ: 3 and 4"),
        (lambda x: op.MatMul(x(2, "n"), op.Pad(x("n", 2), [1, 0, 0, 0])), r"n and n \+ 1"),
        (lambda x: op.Gemm(x(2, 3), x(3, 4), x(3)), "'C' must have size 1 or 4"),
        (lambda x: op.Concat(x(2, 3), x(2, 4), axis=0), "differ: 3 and 4"),
        (lambda x: op.Reshape(x(2, 3), [4, -1]), "6 elements do not fit"),
        (lambda x: op.Reshape(x("b", 64), [0, 7, 9]), r"64\*b elements do not fit"),
        (lambda x: op.Reshape(x(2, 3), [-1, -1]), "more than one -1"),
        (lambda x: op.Conv(x("b", 3, "h"), x(8, 4, 3)), "3 channels, but the weight takes 4"),
        (lambda x: op.Conv(x(1, 3, 2), x(8, 3, 3)), "does not fit"),
        (lambda x: op.Conv(x(1, 3, 9, 9), x(8, 3, 3, 3), pads=[1, 1]), "'pads' must have 4 items"),
        (lambda x: op.Split(x(5), [2, 2]), "adds up to 4"),
        (lambda x: op.Squeeze(x(2, 3), [0]), "size 2, not 1"),
        (lambda x: op.Softmax(x(2, 3), axis=2), "axis 2 is out of range"),
        (lambda x: op.Gather(x(2, 3), 2), "index 2 is out of range"),
        (lambda x: op.Transpose(x(2, 3), perm=[0, 0]), "named twice"),
        (lambda x: op.Expand(x(1, 3), [2, -1]), "negative size -1"),
        (lambda x: op.LayerNormalization(x("b", 8), x(4)), "'Scale' must have size 1 or 8"),
        (lambda x: op.Einsum(x(2, 3), x(4, 5), equation="ij,jk->ik"), "3 and 4"),
        (lambda x: op.TopK(x(3), [4]), "cannot take 4"),
        (lambda x: op.LSTM(x("n", "b", 3), x(1, 8, 4), x(1, 8, 2), hidden_size=2), "'W' must have size 3"),
    ],
)
def test_a_provable_mismatch_is_refused(x, build, cause):
    with pytest.raises(ShapeError, match=cause):
        build(x)


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda x: op.Add(x(2), x(2, dtype=np.float16)), DTypeError, "must be float32"),
        (lambda x: op.Sqrt(x(2, dtype=np.int64)), DTypeError, "cannot be int64"),
        (lambda x: op.Cast(x(2), to=99), DTypeError, "99"),
        (lambda x: op.Add(x(2)), TypeError, "'B' is required"),
        (lambda x: op.Relu(x(2), _outputs=2), TypeError, "at most 1 output"),
        (lambda x: op.Pad(x(2), [1, 1], mode="zeros"), ValueError, "constant, reflect"),
        (lambda x: op.Einsum(x(2), equation="i->j"), ValueError, "'j'"),
        (lambda x: op.Slice(x(2), [0], [1], [0], [0]), ValueError, "step"),
    ],
)
def test_other_refusals(x, build, error, cause):
    with pytest.raises(error, match=cause):
        build(x)
