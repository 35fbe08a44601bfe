"""Checkpoints: files from the safetensors package, sharded sets, and broken ones."""

import json
import os
import tracemalloc

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run

import oxtrace
from oxtrace import ModelError, nn
from oxtrace._data.arrays import as_array

X = np.ones((1, 2, 3), np.float32)
STATE = {"weight": torch.arange(12.0).reshape(4, 3), "bias": torch.ones(4)}
EXPECTED = X @ STATE["weight"].numpy().T + 1
INDEX = "model.safetensors.index.json"


def traced(source, layer=None):
    layer = nn.Linear(3, 4) if layer is None else layer
    layer.load_state_dict(source)
    with oxtrace.trace() as g:
        g.output("y", layer(g.input("x", np.float32, [1, 2, layer.in_features])))
    return g


def sharded(folder, **places):
    for key, tensor in STATE.items():
        safetensors.torch.save_file({key: tensor}, folder / f"{key}.safetensors")
    places = {key: f"{key}.safetensors" for key in STATE} | places
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_every_dtype_and_odd_shape_is_read(tmp_path):
    names = (
        "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64"
    )
    state = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in names.split()}
    state |= {name: torch.arange(3.0).to(getattr(torch, name)) for name in ("float8_e4m3fn", "float8_e5m2")}
    state |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "é/\n": torch.ones(1)}
    safetensors.torch.save_file(state, tmp_path / "m.safetensors", {"format": "pt"})
    loaded = nn.load_safetensors(tmp_path)
    assert loaded.keys() == state.keys()
    for key, tensor in state.items():
        np.testing.assert_array_equal(loaded[key], as_array(tensor), strict=True)


def test_packed_four_bit_floats_are_read(tmp_path):
    packed = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    safetensors.torch.save_file({"w": packed}, tmp_path / "m.safetensors")
    assert np.asarray(nn.load_safetensors(tmp_path)["w"]).astype(np.float32).tolist() == [[0.5, 1, 6, -6]]


def test_a_file_an_index_and_a_folder_load_alike(tmp_path):
    safetensors.torch.save_file({key: value.bfloat16() for key, value in STATE.items()}, tmp_path / "all.bin")
    for source in (str(tmp_path / "all.bin"), sharded(tmp_path), tmp_path / INDEX):
        g = traced(source)
        np.testing.assert_array_equal(run(g, x=X), EXPECTED)
        np.testing.assert_array_equal(g.state_dict()["weight"], STATE["weight"].numpy(), strict=True)


def test_a_hub_cache_of_links_loads(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    for number, path in enumerate(list(sharded(blobs).iterdir())):
        (snapshot / path.name).symlink_to(path.rename(blobs / str(number)))
    np.testing.assert_array_equal(run(traced(snapshot), x=X), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_may_have_a_byte_order_mark(tmp_path, encoding):
    index = sharded(tmp_path) / INDEX
    index.write_text(index.read_text() + "\r\n", encoding=encoding)
    np.testing.assert_array_equal(run(traced(tmp_path), x=X), EXPECTED)


@pytest.mark.parametrize(
    ("place", "problem"),
    [
        ("../bias.safetensors", "outside its folder"),
        ("{parent}/bias.safetensors", "outside its folder"),
        ("absent.safetensors", "absent.safetensors"),
        ("a\0b", "cannot read the shard"),
        ("", "not a regular file"),
        ("weight.safetensors", "does not have it"),
        (7, "weight_map"),
    ],
)
def test_a_bad_index_is_refused(tmp_path, place, problem):
    (inner := sharded(tmp_path) / "inner").mkdir()
    with pytest.raises(ModelError, match=problem):
        traced(sharded(inner, bias=place.format(parent=tmp_path) if isinstance(place, str) else place))


def test_a_folder_must_hold_one_checkpoint(tmp_path):
    with pytest.raises(ModelError, match="no safetensors"):
        traced(tmp_path)
    (sharded(tmp_path) / INDEX).unlink()
    with pytest.raises(ModelError, match="several"):
        traced(tmp_path)
    with pytest.raises(FileNotFoundError):
        traced(tmp_path / "absent.safetensors")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "cut short"),
        (b"PK\x03\x04" + bytes(range(60)), "torch.load"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (framed({"a": entry()}, b"abc"), "cut short"),
        (framed({"a": entry()}, b"abcde"), "gap"),
        (framed({"a": entry(), "b": entry()}, b"abcd"), "overlap"),
        (framed({"a": entry(shape=[2])}, b"abcd"), "takes 8 bytes"),
        (framed({"a": entry(shape=[-1, -1])}, b"abcd"), "valid"),
        (framed({"a": entry(shape=[0, 2**62, 2**62], offsets=[0, 0])}), "valid"),
        (framed({"a": entry(shape=[1] * 65)}, b"abcd"), "64 dims"),
        (framed({"a": entry("F4", [3], [0, 1])}, b"a"), "inside a byte"),
        (framed({"a": entry("F33", offsets=[0, 8])}, b"abcd"), "cut short"),
        (framed({"a": []}), "valid"),
        (framed([]), "no JSON object"),
        (framed(b'{"a": 1, "a": 2}'), "twice"),
        (framed(b"{\xff}"), "not a safetensors file"),
        (framed(b"[" * 100_000), "not a safetensors file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused(tmp_path, content, problem):
    (tmp_path / "m.safetensors").write_bytes(content)
    with pytest.raises(ModelError, match=problem):
        nn.load_safetensors(tmp_path / "m.safetensors")


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_damaged_file_is_refused_or_read_as_safetensors_reads_it(tmp_path_factory, data):
    content = bytearray(safetensors.torch.save(STATE))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.sampled_from(b'\0 "0129,-.:FI[]{}'))
    path = tmp_path_factory.getbasetemp() / "damaged.safetensors"
    path.write_bytes(content)
    os.utime(path, (0, 0))
    try:
        loaded = {key: np.asarray(tensor) for key, tensor in nn.load_safetensors(path).items()}
    except ModelError:
        with pytest.raises(safetensors.SafetensorError):
            safetensors.torch.load(bytes(content))
        return
    for key, tensor in safetensors.torch.load(bytes(content)).items():
        np.testing.assert_array_equal(loaded[key], tensor.numpy(), strict=True)


def test_a_rewritten_file_raises_and_a_removed_one_is_still_read(tmp_path):
    path = tmp_path / "m.safetensors"
    path.write_bytes(safetensors.torch.save(STATE))
    stale = traced(path)
    path.write_bytes(safetensors.torch.save({key: -value for key, value in STATE.items()}))
    fresh = traced(path)
    path.unlink()
    with pytest.raises(ModelError, match=r"'weight'.*has changed"):
        stale.to_bytes()
    np.testing.assert_array_equal(run(fresh, x=X), -EXPECTED)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_export_holds_one_tensor_at_a_time(tmp_path, dtype):
    torch.manual_seed(0)
    state = {f"{index}.weight": torch.randn(2048, 2048).to(dtype) for index in range(4)}
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    model = nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in state))
    model.in_features = 2048
    tracemalloc.start()
    g = traced(tmp_path, model)
    before_saving = tracemalloc.get_traced_memory()[1]
    g.save(tmp_path / "m.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert before_saving < 1 << 20 and peak < 2 * state["0.weight"].nbytes
    stored = {tensor.name: tensor.raw_data for tensor in onnx.load(tmp_path / "m.onnx").graph.initializer}
    assert stored["3.weight"] == state["3.weight"].float().T.numpy().tobytes()


@pytest.mark.parametrize("name", ["model.safetensors.index.fp16.json", "model.safetensors.fp16.index.json"])
def test_the_index_of_a_variant(tmp_path, name):
    (sharded(tmp_path) / INDEX).rename(tmp_path / name)
    np.testing.assert_allclose(run(traced(tmp_path), x=X), EXPECTED)
    safetensors.torch.save_file(STATE, tmp_path / "full.safetensors")
    with pytest.raises(ModelError, match="several"):
        nn.load_safetensors(tmp_path)


def test_an_index_with_the_backslashes_of_windows(tmp_path):
    sharded(tmp_path, bias="sub\\b.safetensors")
    (tmp_path / "sub").mkdir()
    (tmp_path / "bias.safetensors").rename(tmp_path / "sub/b.safetensors")
    np.testing.assert_allclose(run(traced(tmp_path), x=X), EXPECTED)
    with pytest.raises(ModelError, match="outside its folder"):
        nn.load_safetensors(sharded(tmp_path, bias="..\\b.safetensors"))


def test_an_unknown_dtype_hinders_only_its_own_tensor(tmp_path):
    path = tmp_path / "m.safetensors"
    header = {"weight": entry(shape=(1, 1)), "bias": entry("F6_E2M3", (1,), (4, 7))}
    path.write_bytes(framed(header, np.float32(2).tobytes() + bytes(3)))
    layer = nn.Linear(1, 1, bias=False)
    assert layer.load_state_dict(path, strict=False).unexpected_keys == ["bias"]
    assert np.asarray(layer.weight) == 2
    for use in (
        lambda: np.asarray(nn.load_safetensors(path)["bias"]),
        lambda: nn.Linear(1, 1).load_state_dict(path),
    ):
        with pytest.raises(oxtrace.TraceError, match="F6_E2M3"):
            use()
