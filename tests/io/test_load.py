"""Reading a model, and writing it back."""

import io
import pickle
import random
import zipfile

import ml_dtypes
import numpy as np
import onnx
import onnx_ir
import pytest
from models import floats, function, linear, load, parse, wrapped
from onnx import TensorProto, helper, numpy_helper
from support import dims, run, session, with_each_allocation_failing

import oxtrace
from oxtrace import ModelError

UNKNOWN_FIELD = b"\xc2\x3e\x03new"  # number 1000


def with_everything():
    model = parse(
        """g (float[N, 2] x, bool c, seq(float[?]) s, map(int64, float) m)
            => (float[N, 2] y) <float[N, 2] t> {
            t = local.F<k = 2.0>(x)
            y = If(c) <then_branch = a () => (float[N, 2] p) { p = Add(t, w) },
                       else_branch = b () => (float[N, 2] p) { p = other.Odd<v = ["a", ""]>(t, "", big) }>
        }"""
        + function("F <k> (a) => (b) { k = Constant<value_float: float = @k>() b = Mul(a, k) }"),
        domains=["local", "other", "unused"],
        w=floats(1, 2),
        big=np.arange(10_000, dtype=np.float32),
    )
    graph = model.graph
    graph.initializer.append(helper.make_tensor("typed", TensorProto.FLOAT, [6000], range(6000)))
    graph.initializer.append(TensorProto(name="future", data_type=99, dims=[3], raw_data=b"ab"))
    graph.input.add(name="opaque").type.opaque_type.name = "thing"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.quantization_annotation.add(tensor_name="x").quant_parameter_tensor_names.add(
        key="SCALE", value="w"
    )
    graph.sparse_initializer.append(
        helper.make_sparse_tensor(
            numpy_helper.from_array(np.ones(5000, np.float32), "sparse"),
            numpy_helper.from_array(np.arange(5000)),
            [9000],
        )
    )
    graph.node.append(
        helper.make_node("Dead", ["x"], ["dead", ""], domain="other", types=[graph.input[0].type])
    )
    model.training_info.add().algorithm.initializer.append(numpy_helper.from_array(np.ones(9000), "rate"))
    model.producer_name, model.model_version = "producer", 7
    branch = graph.node[1].attribute[0]
    for part in (
        model,
        graph,
        graph.node[0],
        graph.input[0],
        *graph.initializer,
        model.functions[0],
        branch.g,
    ):
        part.doc_string = "é, a doc string"
        part.metadata_props.add(key="key", value="value")
        part.MergeFromString(UNKNOWN_FIELD)
    branch.MergeFromString(UNKNOWN_FIELD)
    return model


def test_saving_loses_nothing(tmp_path):
    model = with_everything()
    onnx.save(model, tmp_path / "é 1.onnx")
    data = model.SerializeToString()
    for source in (
        model,
        data,
        bytearray(data),
        memoryview(data),
        tmp_path / "é 1.onnx",
        str(tmp_path / "é 1.onnx"),
    ):
        assert oxtrace.load(source).to_bytes() == data


def test_saving_with_external_data_and_back_loses_nothing(tmp_path):
    model = with_everything()
    oxtrace.load(model).save(tmp_path / "m.onnx", external_data=True)
    assert (tmp_path / "m.onnx.data").stat().st_size > 130_000
    again = oxtrace.load(tmp_path / "m.onnx").to_proto()
    assert again.graph.node == model.graph.node and again.functions == model.functions
    assert again.graph.sparse_initializer == model.graph.sparse_initializer
    assert again.graph.initializer == onnx.load(tmp_path / "m.onnx").graph.initializer
    assert numpy_helper.to_array(again.graph.initializer[2]).tolist() == list(range(6000))
    assert numpy_helper.to_array(again.training_info[0].algorithm.initializer[0]).sum() == 9000


def test_the_interface_and_the_metadata():
    g = oxtrace.load(with_everything())
    assert (g.name, g.opset, list(g.inputs), list(g.outputs)) == (
        "g",
        18,
        ["x", "c", "s", "m", "opaque"],
        ["y"],
    )
    assert (g.inputs["x"].dtype, dims(g.inputs["x"]), dims(g.outputs["y"])) == (
        np.float32,
        ("N", 2),
        ("N", 2),
    )
    assert g.metadata == {"key": "value"}
    g.metadata.update(key="other", more="")
    assert {entry.key: entry.value for entry in g.to_proto().metadata_props} == g.metadata
    g.metadata.clear()
    assert not g.to_proto().metadata_props
    with pytest.raises(oxtrace.TraceError, match="ended"):
        g.input("z", np.float32, [])


@pytest.mark.parametrize("opset", [1, 6, 99])
def test_an_opset_that_cannot_be_called_is_still_loaded_and_saved(opset):
    model = parse("g (float[2] x) => (float[2] y) { y = Add<broadcast = 1>(x, x) }", opset=opset)
    g = oxtrace.load(model)
    assert g.to_proto() == model
    with pytest.raises(ModelError, match=f"opset {opset}"):
        wrapped(g)


def test_an_ir_model(tmp_path, monkeypatch):
    weight = np.random.default_rng(0).random((200, 200), np.float32)
    onnx.save(linear(weight), tmp_path / "m.onnx", save_as_external_data=True)
    np.testing.assert_array_equal(oxtrace.load(onnx_ir.load(tmp_path / "m.onnx")).state_dict()["w"], weight)
    monkeypatch.setattr("oxtrace._io.from_ir._MOST_INSIDE", 0)
    model = oxtrace.load(linear(weight)).to_ir()
    np.testing.assert_array_equal(oxtrace.load(model).state_dict()["w"], weight)
    np.testing.assert_array_equal(model.graph.initializers["w"].const_value.numpy(), weight)


@pytest.mark.parametrize("count", [0, 7, 30_001])
@pytest.mark.parametrize("number", sorted(set(TensorProto.DataType.values()) - {0, TensorProto.STRING}))
def test_values_in_typed_fields_and_in_raw_data(number, count):
    dtype = helper.tensor_dtype_to_np_dtype(number)
    values = np.resize(np.array([1, 1, 0.5, 1, -1, 1, 0], np.float32), count)
    values = (
        values if dtype.kind == "i" or dtype in (ml_dtypes.int4, ml_dtypes.int2) else np.abs(values)
    ).astype(dtype)
    model = parse("g () => () {}", raw=values)
    model.graph.initializer.append(helper.make_tensor("typed", number, [count], values))
    g = oxtrace.load(model)
    for tensor in model.graph.initializer:
        ours, theirs = g.state_dict()[tensor.name], numpy_helper.to_array(tensor)
        assert (ours.dtype, ours.tobytes()) == (theirs.dtype, theirs.tobytes())
    assert g.to_proto() == model


def shuffled(graph, rng):
    nodes = list(graph.node)
    rng.shuffle(nodes)
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                shuffled(attribute.g, rng)
    del graph.node[:]
    graph.node.extend(nodes)


@pytest.mark.parametrize("seed", range(20))
def test_nodes_that_are_out_of_order_are_sorted(seed):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        a = Neg(x)  b = Add(a, x)  d = Mul(a, a)
        e = If(c) <then_branch = t () => (float[2] r) {
                       p = Add(d, d)
                       q = If(c) <then_branch = u () => (float[2] k) { j = Add(b, p) k = Neg(j) },
                                  else_branch = v () => (float[2] k) { k = Neg(p) }>
                       r = Sub(q, a) },
                   else_branch = f () => (float[2] r) { r = Neg(b) }>
        y = Add(e, d) }""")
    feeds = {"x": floats(2, 3), "c": np.array(True)}
    (expected,) = session(model).run(None, feeds)
    shuffled(model.graph, random.Random(seed))
    g = oxtrace.load(model)
    np.testing.assert_array_equal(run(g, **feeds), expected)
    np.testing.assert_array_equal(run(wrapped(g), **feeds), expected)


def test_a_long_graph_in_reverse():
    count = 50_000
    model = parse(f"g (float[2] v0) => (float[2] v{count}) {{}}")
    for i in reversed(range(count)):
        model.graph.node.add(op_type="Neg", input=[f"v{i}"], output=[f"v{i + 1}"])
    assert [node.input[0] for node in oxtrace.load(model).to_proto().graph.node] == [
        f"v{i}" for i in range(count)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Add(y, x)", "cycle"),
        ("y = If(x) <then_branch = t () => (r) { r = Neg(y) }, else_branch = f () => (y) {}>", "cycle"),
        ("y = Neg(ghost)", "'ghost', which nothing defines"),
        ("a = Neg(x)", "nothing defines the output 'y'"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined more than once"),
        ("a = If(x) <then_branch = t () => (r) { r = Neg(x) }> y = Neg(r)", "'r', which nothing defines"),
    ],
)
def test_a_broken_graph(text, message):
    with pytest.raises(ModelError, match=message):
        load(f"g (float[2] x) => (float[2] y) {{ {text} }}")


def test_a_cycle_is_found_also_if_the_output_is_written_before_the_input():
    model = load("g (float[2] x) => (float[2] y) { y = Neg(x) }").to_bytes()
    with pytest.raises(ModelError, match="cycle"):
        oxtrace.load(model.replace(b"\n\x01x\x12\x01y", b"\x12\x01y\n\x01y"))


def test_an_empty_sparse_initializer_is_kept():
    model = load("g (float[2] x) => (float[2] y) { y = Neg(x) }").to_proto()
    model.graph.sparse_initializer.add()
    assert oxtrace.load(model).to_proto() == model


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, r"float32\[3\] needs 12 bytes, not 8"),
        ({"dims": [3], "raw_data": bytes(80_000)}, "needs 12 bytes, not 80000"),
        ({"dims": [3], "float_data": [1]}, "needs 3 values, not 1"),
        ({"dims": [3], "int64_data": [1, 2, 3]}, "needs 3 values, not 0"),
        ({"dims": [2**40]}, "not 0"),
        ({"dims": [2**40, 2**40]}, "impossible size"),
        ({"dims": [-1]}, "impossible size"),
        ({"dims": [1] * 65, "raw_data": bytes(4)}, "limit of 64"),
        ({"dims": [2], "data_type": TensorProto.STRING, "string_data": [b"a"]}, "needs 2 strings"),
    ],
)
def test_a_tensor_that_does_not_match_its_shape(fields, message):
    model = parse("g () => () {}")
    model.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})
    with pytest.raises(ModelError, match=f"'w'.*{message}"):
        oxtrace.load(model)


def zipped():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML"),
        (zipped(), "PyTorch checkpoint"),
        (pickle.dumps({}, 2), "PyTorch checkpoint"),
        (b'\x02\0\0\0\0\0\0\0{"', "safetensors"),
        (b'{"error": "not found"}', "text"),
        (b'{\r\n\t"ir_version": "10"}', "pass format="),
        (bytes(100), "not an ONNX model"),
        (numpy_helper.from_array(floats(1)).SerializeToString(), "not an ONNX model"),
        (2 * linear(np.eye(2, dtype=np.float32)).SerializeToString(), "more than one main graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file(data, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=rf"m\.onnx.*{message}"):
        oxtrace.load(tmp_path / "m.onnx")


def test_every_truncation_is_refused():
    data = linear(np.eye(70, dtype=np.float32)).SerializeToString()
    for size in [*range(1, 200), 9000, *range(len(data) - 100, len(data))]:
        with pytest.raises(ModelError, match="truncated"):
            oxtrace.load(data[:size])


def field(number, contents):
    head, size = bytearray([number << 3 | 2]), len(contents)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + contents


@pytest.mark.parametrize("count", [8, 6000])
@pytest.mark.parametrize(
    "pieces",
    [
        lambda data: [field(4, data[:-8]), field(4, data[-8:])],
        lambda data: [field(4, data[:-4]), b"\x25" + data[-4:]],
        lambda data: [b"\x25" + data[start : start + 4] for start in range(0, len(data), 4)],
        lambda data: [field(9, bytes(30_000)), field(9, data)],
        lambda data: [field(4, bytes(30_000)), field(9, data)],
        lambda data: [field(9, data), field(4, bytes(8))],
    ],
    ids=["two runs", "a run and an item", "items", "raw data twice", "stale floats", "floats after raw data"],
)
def test_data_in_several_fields_is_read_as_protobuf_reads_it(pieces, count):
    values = np.arange(count, dtype=np.float32)
    header = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[count]).SerializeToString()
    data = field(7, field(5, header + b"".join(pieces(values.tobytes()))))
    model, g = onnx.ModelProto.FromString(data), oxtrace.load(data)
    np.testing.assert_array_equal(numpy_helper.to_array(model.graph.initializer[0]), values)
    np.testing.assert_array_equal(g.state_dict()["w"], values)
    assert g.to_proto() == model


def deep_subgraphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return field(7, graph)


@pytest.mark.parametrize("depth", [31, 3000])
def test_nesting_past_the_limit(depth):
    with pytest.raises(ModelError, match="nested past the depth limit of 30"):
        oxtrace.load(deep_subgraphs(depth))


def test_damaged_models_raise_only_our_errors():
    model = with_everything()
    del model.graph.sparse_initializer[:], model.training_info[:], model.graph.initializer[2]
    model.graph.initializer[1].CopyFrom(numpy_helper.from_array(floats(1), "big"))
    data, rng, accepted = model.SerializeToString(), random.Random(0), 0
    for _ in range(3000):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(256)
        try:
            oxtrace.load(damaged).to_bytes()
            accepted += 1
        except ModelError:
            pass
    assert 300 < accepted < 2700


def test_what_is_no_source(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx") as caught:
        oxtrace.load(tmp_path / "absent.onnx")
    assert isinstance(caught.value, ModelError)
    with pytest.raises(ModelError, match="directory"):
        oxtrace.load(tmp_path)
    with pytest.raises(TypeError, match="not int"):
        oxtrace.load(3)


@pytest.mark.parametrize("opset", [18, 99])
def test_a_loaded_model_can_be_shown(opset):
    model = with_everything()
    model.opset_import[0].version = opset
    del model.graph.initializer[-1]  # onnx cannot print an unknown dtype
    g = oxtrace.load(model)
    assert "Odd" in str(g) and "If" in str(g.summary()) and "If" in g.to_svg()


@pytest.mark.skipif(not hasattr(oxtrace._core, "_fail_allocation"), reason="needs the debug build")
def test_each_allocation_failing_in_turn(tmp_path):
    model = with_everything()
    del model.graph.input[2:], model.graph.node[2]
    model.graph.node.reverse()
    oxtrace.load(model).save(tmp_path / "m.onnx", external_data=True)
    looping = parse(
        """f (float[N] x, int64 n) => (float[?] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[?] a) => (bool on, float[?] a2) {
            on = Identity(go)  s = Constant<value_floats = [1.0]>()  a2 = Concat<axis = 0>(a, s, w) }> }""",
        opset=12,
        w=floats(1),
    )

    def use_everything():
        g = oxtrace.load(tmp_path / "m.onnx").rename({"x": "t"})
        caller = wrapped(wrapped(g)).rename({"t": "w"})
        for graph in (g, caller):
            graph.load_state_dict({"big": np.ones(10_000, np.float32)})
        looper = wrapped(oxtrace.load(looping))
        looper.load_state_dict({"w": floats(2)})
        return g.to_bytes(), caller.to_bytes(), looper.to_bytes()

    expected = use_everything()
    count, results = with_each_allocation_failing(use_everything)
    assert count > 500 and set(results.values()) == {expected}
