"""`str(g)`, `summary`, `to_svg`, scopes for viewers, and the progress bar."""

import io
import os
import sys
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import parse, wrapped
from numpy.testing import assert_array_equal
from support import checked, session

import oxtrace
from oxtrace import op
from oxtrace._display import picture
from oxtrace._io import progress

ODD_NAMES = ['say "hi"', "a\\", "<script>alert(1)</script>", "&amp; &x;", "\\N \\G", "é, <[{", "float", "1st"]


def model(layers=2):
    with oxtrace.trace("net") as g:
        x = g.input("x", np.float32, ["batch", 8])
        shared = g.parameter("shared", np.ones(8, np.float32))
        for i in range(layers):
            with oxtrace.scope(f"layers.{i}"):
                with oxtrace.scope("proj"):
                    h = op.MatMul(x, g.parameter(f"layers.{i}.proj.weight", np.ones((8, 8), np.float32)))
                x = op.Add(x, op.Mul(op.Mul(h, shared), 0.5))
        g.output("y", op.ReduceSum(x, axes=[1]))
    return g


def texts(svg):
    root = ElementTree.fromstring(svg)
    assert {element.tag.partition("}")[2] for element in root.iter()} <= {
        *("svg", "g", "title", "text", "path", "polygon", "polyline", "ellipse")
    }
    return [element.text.strip() for element in root.iter("{http://www.w3.org/2000/svg}text")]


def assert_reads_back(g):
    parsed, original = onnx.parser.parse_model(str(g)).graph, g.to_proto().graph
    for part in "input", "output", "value_info":
        assert getattr(parsed, part) == getattr(original, part)
    assert [(n.op_type, n.input, n.output) for n in parsed.node] == [
        (n.op_type, n.input, n.output) for n in original.node
    ]
    for ours, theirs in zip(parsed.initializer, original.initializer, strict=True):
        a, b = map(onnx.numpy_helper.to_array, (ours, theirs))
        assert (ours.name, a.dtype, a.shape) == (theirs.name, b.dtype, b.shape)
        assert a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes()
    return parsed


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(ODD_NAMES) | st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)
)
def test_text_reads_back_whatever_the_names(name):
    with oxtrace.trace(name) as g, oxtrace.scope(name):
        x = g.input(name, np.float32, [2 * oxtrace.Dim("a-b") + 1, None])
        g.output(f"{name}!", op.Add(op.Neg(x), g.parameter(f"{name}.w", np.float32([1]))))
    g.metadata[name] = name
    assert assert_reads_back(g).name == name


@pytest.mark.parametrize(
    "array",
    [
        np.float32([1 / 3, np.inf, -np.inf, np.nan, -0.0, 1e-45]),
        np.random.default_rng(0).standard_normal((40, 40)),
        np.array([2**64 - 1], np.uint64),
        np.complex64([1 / 3 + 2j]),
        np.array(['a", <b\n', ""], object),
        np.empty((0, 2), object),
        *(
            np.array([1, -2, 3]).astype(getattr(ml_dtypes, name))
            for name in ("bfloat16", "int4", "float4_e2m1fn")
        ),
    ],
    ids=lambda array: str(array.dtype),
)
def test_text_keeps_every_bit_of_a_weight(array):
    with oxtrace.trace(opset=23) as g:
        g.output("y", g.parameter("w", array))
    assert_reads_back(g)


def test_text_of_bodies_functions_and_attributes_runs_the_same():
    @oxtrace.function
    def leaky(a):
        return op.LeakyRelu(a, alpha=1e-7 / 3)

    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [3])
        branch = oxtrace.cond(
            g.input("c", bool, []), lambda: leaky(x), lambda: op.ConstantOfShape([3], value=0.1)
        )
        g.output("y", oxtrace.fori_loop(0, 2, lambda i, total: op.Add(total, branch), branch))
    parsed = session(onnx.parser.parse_model(str(g)))
    for c in True, False:
        feeds = {"x": np.float32([-1, 0, 2]), "c": np.array(c)}
        assert_array_equal(parsed.run(None, feeds)[0], session(g).run(None, feeds)[0])


def test_large_weights_are_elided_unread():
    weight = np.ones((200, 100), np.float32)
    with oxtrace.trace() as g:
        g.output("y", op.Neg(g.parameter("w", weight)))
    weight[0] = 2  # reading it would now raise
    assert 'float[200,100] w = ["location": "elided"]' in str(g)
    assert "80,000" in g.summary()
    assert "w: float32[200, 100]" in texts(g.to_svg())


def test_a_trace_without_outputs_shows_its_nodes():
    with oxtrace.trace() as g:
        op.Relu(g.input("x", np.float32, ["n"]))
        assert "Relu (x)" in str(g)
        assert "Relu" in texts(g.to_svg())
        assert repr(g) == "<Graph main(x: float32[n]) -> ()>"


def test_summary():
    assert model().summary() == (
        "scope       output             nodes  parameters  bytes\n"
        "----------  -----------------  -----  ----------  -----\n"
        "net         float32[batch, 1]      9         136    544\n"
        "  layers.0  float32[batch, 8]      4          72    288\n"
        "    proj    float32[batch, 8]      1          64    256\n"
        "  layers.1  float32[batch, 8]      4          72    288\n"
        "    proj    float32[batch, 8]      1          64    256"
    )
    assert "proj" not in model().summary(depth=1)
    assert "proj" not in model(150).summary()


def test_picture_has_shapes_and_scopes():
    g = model()
    shown = texts(g.to_svg())
    assert g._repr_svg_() == g.to_svg()
    assert {"x", "y", "layers.1", "MatMul", "weight: float32[8, 8]", "float32[batch, 8]"} <= set(shown)
    assert shown.count("proj") == 2


def test_a_large_picture_is_collapsed():
    shown = texts(model(40).to_svg())
    assert "MatMul" not in shown
    assert shown.count("4 nodes, 72 parameters") == 40
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [1])
        for _ in range(5000):
            x = op.Neg(x)
        g.output("y", x)
    assert texts(g.to_svg()).count("125 nodes") == 40


def masked_model(layers):
    with oxtrace.trace() as g:
        x, mask = g.input("x", np.float32, ["n"]), g.input("mask", np.float32, ["n"])
        for i in range(layers):
            with oxtrace.scope(f"layer{i}"):
                x = op.Relu(x + mask)
        g.output("y", x)
    return g


def test_short_arrows_stay_whole():
    assert not [text for text in texts(masked_model(4).to_svg(depth=2)) if text.startswith(("from ", "to "))]


def test_a_deep_picture_is_laid_out_in_parts_without_long_arrows():
    svg = masked_model(150).to_svg(depth=2)
    shown, parts = texts(svg), list(ElementTree.fromstring(svg))
    assert shown.count("Add") == shown.count("Relu") == 150
    assert 100 < shown.count("from mask") < 150
    assert {"to layer60/Add", "from layer59/Relu"} <= set(shown)
    assert [int(part.get("y")) for part in parts] == [
        sum(int(part.get("height")) for part in parts[:count]) for count in range(3)
    ]


def test_bodies_are_boxes():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [3])
        g.output("y", oxtrace.cond(g.input("c", bool, []), lambda: op.Relu(x), lambda: op.Neg(x)))
    assert {"If", "If_3 then_branch", "Relu", "Neg"} <= set(texts(g.to_svg()))


def test_names_stay_text_in_a_picture():
    with oxtrace.trace() as g:
        for name in [*ODD_NAMES, "two\nlines\x1b"]:
            with oxtrace.scope(name.replace("/", "")):
                g.output(f"{name}!", op.Neg(g.input(name, np.float32, [oxtrace.Dim(name)])))
    shown = texts(g.to_svg())
    assert {*ODD_NAMES, "two\\nlines\\x1b", "<script>alert(1)<script>", "float32[&amp; &x;]"} <= set(shown)
    assert "\x1b" not in g.summary()


def test_without_graphviz(monkeypatch):
    monkeypatch.setattr(picture.shutil, "which", lambda _: None)
    assert model()._repr_svg_() is None
    with pytest.raises(ImportError, match="install graphviz"):
        model().to_svg()


@pytest.mark.parametrize(("opset", "ir_version", "metadata"), [(18, 8, {}), (21, 10, {"namespace": "a/b"})])
def test_namespace_metadata_never_raises_the_ir_version(opset, ir_version, metadata):
    with oxtrace.trace(opset=opset) as g:
        x = op.Neg(g.input("x", np.float32, [1]))
        with oxtrace.scope("a"), oxtrace.scope("b"):
            g.output("y", op.Add(x, op.ConstantOfShape([1], value=1.0)))
    proto = checked(g)
    assert proto.ir_version == ir_version
    assert [{e.key: e.value for e in n.metadata_props} for n in proto.graph.node] == [{}, metadata, metadata]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "is_long", "shows"),
    [(Terminal, True, True), (Terminal, False, False), (io.StringIO, True, False)],
)
def test_only_a_long_save_on_a_terminal_shows_a_bar(monkeypatch, tmp_path, stream, is_long, shows):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "LONG_SECONDS", 0 if is_long else 1000)
    model().save(tmp_path / "net.onnx")
    assert ("net.onnx" in sys.stderr.getvalue()) == shows
    assert (tmp_path / "net.onnx").read_bytes() == model().to_bytes()


def test_an_interrupt_under_the_bar_keeps_the_old_file(monkeypatch, tmp_path):
    from tqdm.auto import tqdm

    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "net.onnx").write_bytes(b"old")
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "LONG_SECONDS", 0)
    monkeypatch.setattr(tqdm, "update", interrupt)
    with oxtrace.trace() as g:
        g.output("y", g.parameter("w", np.ones(1 << 20, np.float32)))
    with pytest.raises(KeyboardInterrupt):
        g.save(tmp_path / "net.onnx")
    assert os.listdir(tmp_path) == ["net.onnx"]
    assert (tmp_path / "net.onnx").read_bytes() == b"old"
    assert not tqdm._instances


def test_a_loaded_model_shows_as_the_trace_did():
    loaded = oxtrace.load(model().to_bytes())
    assert (loaded.summary(), loaded.to_svg(), str(loaded)) == (
        model().summary(),
        model().to_svg(),
        str(model()),
    )


def test_scopes_and_shapes_of_exported_models():
    proto = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18]> g (float[n, 2] x) => (float[] y) {
            ["/encoder/block.0/Relu"] a = Relu(x)
            b = Concat<axis=1>(a, a)
            y = Neg(b)
        }"""
    )
    namespace = ": Net/head: Head/head.join: torch.nn.Join/cat: aten.cat.default"
    onnx.helper.set_metadata_props(
        proto.graph.node[1], {"namespace": namespace, "pkg.torch.onnx.name_scopes": ""}
    )
    rows = [line.split()[:3] for line in oxtrace.load(proto).summary().splitlines()[3:]]
    assert [(name, size) for name, _, size in rows] == [
        ("encoder", "2]"),
        ("block.0", "2]"),
        ("head", "4]"),
        ("join", "4]"),
    ]


@pytest.mark.parametrize("opset", [18, 21])
def test_a_called_model_keeps_its_scopes(opset):
    def summary_around(callee):
        with oxtrace.trace(opset=opset) as g:
            g.output("y", callee(g.input("x", np.float32, ["batch", 8])))
        return g.summary()

    assert "      proj" in summary_around(model())
    assert summary_around(oxtrace.load(model().to_bytes())) == summary_around(model())


@pytest.mark.parametrize("name", ["a\0b/Neg", "a" * 20_000 + "/Neg", "///", "/Neg"], ids=range(4))
def test_a_node_name_that_makes_no_scope_is_no_obstacle(name):
    proto = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    proto.graph.node[0].name = name
    assert checked(wrapped(oxtrace.load(proto))).graph.node[0].name == "g/Neg_1"


def test_summary_counts_what_a_file_holds():
    proto = parse(
        """g (bool c, float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> {
            k = Constant <value = float[2] {3, 4}> ()
            a = Mul (k, w)
            y = If (c) <then_branch = t () => (float[2] a) {},
                        else_branch = e () => (float[2] r) <string[2] s = {"1", "2.5"}>
                                      { r = Cast <to = 1> (s) }>
        }"""
    )
    assert oxtrace.load(proto).summary(0).split()[-4:] == ["float32[2]", "4", "6", "20"]
    assert {"w: float32[2]", "constant: float32[2]"} <= set(texts(oxtrace.load(proto).to_svg()))


def test_text_has_one_declaration_on_each_line():
    names = ['a, b"\n <c', "d>, e"]
    with oxtrace.trace() as g:
        words = [g.parameter(name, np.array(["x, y", "z"])) for name in names]
        g.output("y", op.Identity(op.Concat(*words, axis=0)))
    assert str(g).count(",\n    string[") == 2
    assert_reads_back(g)


def test_names_that_are_not_utf_8_are_shown():
    g = oxtrace.load(model().to_bytes().replace(b"proj", b"pr\xf6j"))
    assert all("pr\\xf6j" in shown for shown in (str(g), g.summary(), " ".join(texts(g.to_svg()))))


def test_an_empty_graph_is_shown():
    with oxtrace.trace() as g:
        assert g.summary().split()[-4:] == ["main", "0", "0", "0"]
        assert texts(g.to_svg()) == []


def test_summary_shows_the_first_outputs_of_a_node_that_has_many():
    with oxtrace.trace() as g:
        for i, y in enumerate(op.DynamicQuantizeLinear(g.input("x", np.float32, [7]))):
            g.output(f"y{i}", y)
    assert "uint8[7], float32[] and 1 more" in g.summary()
