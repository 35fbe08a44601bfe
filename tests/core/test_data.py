"""Every dtype and layout, as input, literal and weight."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from support import checked, run

import oxtrace
from oxtrace import _core, op

DTYPES = [onnx.helper.tensor_dtype_to_np_dtype(number) for number in onnx.TensorProto.DataType.values()[1:]]
NUMERIC = [dtype for dtype in DTYPES if dtype.kind != "O"]
SMALL_FLOATS = [dtype for dtype in DTYPES if "float" in dtype.name and dtype.itemsize <= 2]


def stored(array, as_weight=True):
    with oxtrace.trace(opset=_core.NEWEST_OPSET) as g:
        g.output("y", g.parameter("w", array) if as_weight else array)
    return checked(g).graph.initializer[0]


def random_array(dtype, shape):
    return np.random.default_rng(0).integers(0, 2, shape).astype(np.float32).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_spelling_of_a_dtype(dtype):
    number = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    spellings = [dtype, dtype.type, dtype.name, number, np.int32(number)]
    spellings += [str, "string", np.dtype("U3")] if dtype.kind == "O" else [getattr(torch, dtype.name, dtype)]
    with oxtrace.trace() as g:
        assert {g.input(f"x{i}", spelling, []).dtype for i, spelling in enumerate(spellings)} == {dtype}
    assert {value.type.tensor_type.elem_type for value in g.to_proto().graph.input} == {number}


@pytest.mark.parametrize(
    "wrong", ["float", "datetime64[s]", np.longdouble, 0, 99, True, 1.5, [], dict, "f4,f4"], ids=str
)
def test_what_is_no_dtype_raises(wrong):
    with oxtrace.trace() as g, pytest.raises(oxtrace.DTypeError):
        g.input("x", wrong, [])


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5), (301, 303), (7, 5, 2001)])
def test_any_layout_is_stored_as_onnx_stores_it(dtype, shape):
    array = np.asarray(random_array(dtype, shape))
    layouts = [array, array.T, np.flip(array)[...], np.broadcast_to(array, (2, *shape))]
    if dtype.isbuiltin == 1:
        unaligned = np.frombuffer(b"x" + array.tobytes(), dtype, offset=1).reshape(shape)
        layouts += [array.astype(dtype.newbyteorder(">")).T, unaligned]
    for i, layout in enumerate(layouts):
        before = layout.tobytes()
        expected = numpy_helper.from_array(np.array(layout, dtype, order="C"))
        tensor = stored(layout, as_weight=i % 2)
        assert (tensor.dims, tensor.data_type, tensor.raw_data) == (
            expected.dims,
            expected.data_type,
            expected.raw_data,
        )
        assert layout.tobytes() == before


def test_narrow_types():
    assert stored(np.array([1, -2, 3], ml_dtypes.int4)).raw_data == b"\xe1\x03"
    with oxtrace.trace() as g:
        assert _core.as_tensor([1, -2, 3], "int4").dtype == ml_dtypes.int4
        g.output("y", _core.as_tensor([1, -2, 3], "int4"))
        g.output("z", op.Add(g.input("x", "bfloat16", []), 1.005859375))
    packed, rounded = g.to_proto().graph.initializer
    assert (packed.raw_data, float(numpy_helper.to_array(rounded))) == (b"\xe1\x03", 1.0078125)


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_literals_round_as_ml_dtypes_does(dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        exact = np.unique(codes.view(dtype).astype(np.float64))
    exact = exact[np.isfinite(exact)][
        dtype.name == "float8_e8m0fnu" :
    ]  # whose least value is a float32 subnormal
    numbers = np.concatenate([exact, *(exact[:-1] + np.diff(exact) * part for part in (0.25, 0.5, 0.75))])
    with oxtrace.trace(opset=_core.NEWEST_OPSET) as g:
        g.output("y", _core.as_tensor(numbers.tolist(), dtype))
        with pytest.raises(oxtrace.DTypeError):
            _core.as_tensor(float(exact[-1]) * 2, dtype)
    result = numpy_helper.to_array(g.to_proto().graph.initializer[0])
    assert result.tobytes() == numbers.astype(dtype).tobytes()


@pytest.mark.parametrize("dtype", [object, "U", np.dtypes.StringDType()], ids=str)
def test_strings(dtype):
    assert stored(np.array([["é", ""], ["a", "b"]], dtype).T).string_data == ["é".encode(), b"a", b"", b"b"]
    assert stored(["a\0", b"\xff"], as_weight=False).string_data == [b"a\0", b"\xff"]
    with pytest.raises(oxtrace.DTypeError, match="int"):
        stored(np.array(["a", 1], object))


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "int64", "bool", "complex64"])
def test_torch_tensors(name):
    tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, name)).T
    if tensor.is_floating_point():
        tensor = torch.nn.Parameter(tensor)
    array = numpy_helper.to_array(stored(tensor))
    assert (array.dtype.name, array.astype(complex).tolist()) == (name, tensor.tolist())


def test_a_small_array_is_copied_at_the_call():
    array = np.ones(4, np.float32)
    with oxtrace.trace() as g:
        first, weight = op.Neg(array), g.parameter("w", array)
        array[:] = 5
        g.output("y", op.Sum(first, weight, array))
    assert run(g).tolist() == [5] * 4


def swap_two(array):
    array[3, 3], array[200, 100] = array[200, 100], array[3, 3]


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[:, :200], torch.from_numpy])
@pytest.mark.parametrize(
    "change", [lambda a: a.__setitem__((77, 5), -1), swap_two, lambda a: np.negative(a, out=a)]
)
def test_a_large_array_that_changes_is_named_by_every_export(view, change, tmp_path):
    array = np.arange(256 * 256, dtype=np.float32).reshape(256, 256)
    with oxtrace.trace() as g:
        g.output("y", op.Neg(g.parameter("big.weight", view(array))))
    change(array)
    for export in (
        g.to_bytes,
        g.to_ir,
        lambda: g.save(tmp_path / "m"),
        lambda: g.save(tmp_path / "m", external_data=True),
    ):
        with pytest.raises(oxtrace.TraceError, match=r"big\.weight"):
            export()
    assert not list(tmp_path.iterdir())


def test_a_large_array_that_is_reshaped_in_place_has_changed():
    array = np.zeros(10_000, np.float32)
    with oxtrace.trace() as g:
        g.output("y", op.Neg(array))
    array.resize(20_000, refcheck=False)
    with pytest.raises(oxtrace.TraceError, match="changed"):
        g.to_bytes()


@pytest.mark.parametrize("size", [3, 30_000])
def test_one_name_is_one_weight(size):
    array = np.arange(size, dtype=np.float32)
    with oxtrace.trace() as g:
        g.output("y", op.Add(g.parameter("w", array), g.parameter("w", array.copy())))
        for other in (array + (array == 2), array.view(np.int32), array[None]):
            with pytest.raises(oxtrace.TraceError, match="'w'"):
                g.parameter("w", other)
    assert [t.name for t in checked(g).graph.initializer] == ["w"]


@pytest.mark.parametrize("repeats", [1, 30_000])
def test_true_is_written_as_1_whatever_byte_the_array_holds(repeats):
    mask = np.tile(np.uint8([0, 255, 2]), repeats).view(bool)  # Pillow gives such arrays
    with oxtrace.trace() as g:
        g.output("y", op.Cast(mask, to=np.int32))
    assert g.to_proto().graph.initializer[0].raw_data == b"\0\1\1" * repeats
    np.testing.assert_array_equal(run(g), mask.astype(np.int32))
