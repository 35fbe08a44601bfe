"""Text formats and file objects, against onnx.save and onnx.load."""

import gzip
import io
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import linear
from support import session

import oxtrace
from oxtrace import ModelError, nn, op
from oxtrace._io.formats import TEXT_EXTENSIONS

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format")
F = np.float32
WEIGHT = np.random.default_rng(0).standard_normal((20, 20)).astype(F)
FORMATS = ["json", "textproto", "onnxtxt"]


def model():
    return oxtrace.load(linear(WEIGHT))


def weight_of(source):
    return session(source).run(None, {"x": np.eye(20, dtype=F)})[0]


def test_the_extensions_are_those_of_onnx():
    registry = onnx.serialization.registry
    assert {end: name for name in FORMATS for end in registry.get(name).file_extensions} == TEXT_EXTENSIONS


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("extension", TEXT_EXTENSIONS)
def test_onnx_reads_ours_and_we_read_its(tmp_path, extension, external):
    ours, theirs = tmp_path / f"ours{extension}", tmp_path / f"theirs{extension}"
    for _ in range(2):
        model().save(ours, external_data=external)
    onnx.save(linear(WEIGHT), theirs, save_as_external_data=external, location="w.bin")
    assert external or ours.read_text() == theirs.read_text()
    assert ours.with_name(f"{ours.name}.data").exists() == external
    for loaded in (onnx.load(ours), oxtrace.load(ours), oxtrace.load(theirs)):
        np.testing.assert_array_equal(weight_of(loaded), WEIGHT)


@pytest.mark.parametrize("format", FORMATS)
def test_odd_values_and_names_survive(format):
    info = np.finfo(F)
    arrays = {
        "a.w": np.array([1 / 3, -np.inf, np.nan, -0.0, 1e-42, info.max], F),
        'é "q"\n': np.array([1 / 3, 5e-324]),
        "half": np.array([1 / 3], ml_dtypes.bfloat16),
        "packed": np.array([1, -2, 3], ml_dtypes.int4),
        "large": np.array([2**64 - 1], np.uint64),
        "empty": np.zeros((0, 2), F),
    }
    with oxtrace.trace("my graph") as g:
        x = g.input("x.1", F, ["n", 2])
        with oxtrace.scope("a.b"):
            g.output("y", oxtrace.cond(x.sum() > 0, lambda: op.LeakyRelu(x, alpha=1 / 3), lambda: x))
        for index, (name, array) in enumerate(arrays.items()):
            g.output(f"z{index}", op.Identity(g.parameter(name, array)))
        g.output("text", op.Identity(np.array(['a"\\', "é\n"])))
    g.metadata["note"] = 'b"\n'
    g.save(file := io.BytesIO(), format)
    loaded = oxtrace.load(file.getvalue(), format)
    assert {key: a.tobytes() for key, a in loaded.state_dict().items()} == {
        key: a.tobytes() for key, a in arrays.items()
    }
    assert (loaded.metadata, str(loaded)) == (g.metadata, str(g))


@pytest.mark.parametrize("format", FORMATS)
def test_a_weights_layout_survives(tmp_path, format):
    layer = nn.Linear(20, 20, bias=False)
    layer.load_state_dict({"weight": WEIGHT})
    with oxtrace.trace() as g:
        g.output("y", layer(g.input("x", F, [1, "n", 20])))
    g.save(tmp_path / f"m.{format}")
    onnx.checker.check_model(onnx.load(tmp_path / f"m.{format}"))
    np.testing.assert_array_equal(oxtrace.load(tmp_path / f"m.{format}").state_dict()["weight"], WEIGHT)


def with_sparse_weight():
    proto = linear(WEIGHT)
    parts = (onnx.numpy_helper.from_array(np.ones(1, dtype), "s") for dtype in (F, np.int64))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    return proto.SerializeToString()


@pytest.mark.parametrize(
    ("format", "encoded"),
    [
        ("onnxtxt", with_sparse_weight()),
        *((format, linear(WEIGHT).SerializeToString() + b"\xf8\x07\x01") for format in FORMATS),
    ],
    ids=["sparse", *FORMATS],
)
def test_what_a_format_would_lose_is_refused(tmp_path, format, encoded):
    path = tmp_path / f"m.{format}"
    path.write_text("earlier")
    with pytest.raises(ModelError, match=f"the {format} format cannot hold"):
        oxtrace.load(encoded).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("format", FORMATS)
def test_text_as_editors_save_it_and_broken_text(tmp_path, format):
    path = tmp_path / f"m.{format}"
    model().save(path)
    text = path.read_text()
    path = path.rename(tmp_path / path.name.upper())
    path.write_text(f"\n{text}\n", "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(weight_of(oxtrace.load(path)), WEIGHT)
    path.write_text(text[: len(text) // 2])
    with pytest.raises(ModelError, match=f"in the {format} format") as caught:
        oxtrace.load(path)
    assert len(str(caught.value)) < 800
    with pytest.raises(ModelError, match="format="):
        oxtrace.load(text.encode())


def test_a_binary_model_under_a_text_name_loads(tmp_path):
    model().save(tmp_path / "m.json", "protobuf")
    assert oxtrace.load(tmp_path / "m.json").to_bytes() == (tmp_path / "m.json").read_bytes()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("name", ["m.onnx", "m.json"])
def test_open_files(tmp_path, name, external):
    with open(tmp_path / name, "wb") as file:
        model().save(file, external_data=external)
    with open(tmp_path / name, "rb") as file:
        np.testing.assert_array_equal(weight_of(oxtrace.load(file)), WEIGHT)
    np.testing.assert_array_equal(weight_of(onnx.load(tmp_path / name)), WEIGHT)
    assert len(list(tmp_path.iterdir())) == 1 + external


def test_files_that_compress_keep_their_pieces_or_take_only_some(tmp_path):
    class Slow(io.RawIOBase):
        def write(self, data):
            taken.append(data[:100])
            return len(taken[-1])

    with gzip.open(tmp_path / "m.onnx.gz", "wb") as file:
        model().save(file)
    with gzip.open(tmp_path / "m.onnx.gz") as file:
        assert oxtrace.load(file).to_bytes() == model().to_bytes()
    taken = []
    model().save(Slow())
    assert b"".join(taken) == model().to_bytes()


def test_a_member_of_an_archive_takes_no_data_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model().save("m.onnx", external_data=True)
    with zipfile.ZipFile("m.zip", "w") as archive:
        archive.write("m.onnx")
        with pytest.raises(ModelError, match="loaded from its path"):
            oxtrace.load(archive.open("m.onnx"))


def test_misuse():
    for target, options, message in [
        (io.StringIO(), {}, "'wb'"),
        (io.BytesIO(), {"external_data": True}, "has no path"),
        (io.BytesIO(), {"format": "yaml"}, "one of protobuf"),
        (3, {}, "a path or a binary file"),
    ]:
        with pytest.raises(oxtrace.TraceError, match=message):
            model().save(target, **options)
