"""Weights that stay in their files."""

import gc
import os

import numpy as np
import onnx
import pytest
import timing
from models import linear, parse, weight_names, wrapped
from support import session

import oxtrace
from oxtrace import ModelError
from oxtrace._io.data_folder import DataFolder

WEIGHT = np.random.default_rng(0).random(
    (600, 600), np.float32
)  # past the size up to which files are read whole


def save(path, is_external, weight=WEIGHT):
    """Returns the file that holds the weight."""
    onnx.save(linear(weight), path, save_as_external_data=is_external, location=f"{path.name}.data")
    return path.with_name(f"{path.name}.data") if is_external else path


def relocate(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def assert_original(graph):
    np.testing.assert_array_equal(graph.state_dict()["w"], WEIGHT)


both_layouts = pytest.mark.parametrize("is_external", [False, True])


@both_layouts
@pytest.mark.parametrize("saves_external", [False, True])
def test_saving_over_the_source(tmp_path, is_external, saves_external):
    path = tmp_path / "m.onnx"
    save(path, is_external)
    g = oxtrace.load(path)
    caller = wrapped(g)
    sizes = set()
    for graph in (g, g, caller, g):
        graph.save(path, external_data=saves_external)
        sizes.add(path.stat().st_size if graph is g else None)
        np.testing.assert_array_equal(
            session(path).run(None, {"x": np.eye(600, dtype=np.float32)})[0], WEIGHT
        )
        assert_original(graph)
    assert len(sizes) == 2


@both_layouts
@pytest.mark.parametrize("change", ["overwrite", "overwrite and hide", "truncate"])
def test_a_rewrite_in_place_is_noticed(tmp_path, is_external, change):
    file = save(tmp_path / "m.onnx", is_external)
    g = oxtrace.load(tmp_path / "m.onnx")
    before = file.stat()
    with file.open("r+b") as stream:
        stream.seek(700_000)
        stream.truncate() if change == "truncate" else stream.write(b"else")
    if change == "overwrite and hide":
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    for use in (g.state_dict, g.to_bytes, wrapped(g).to_bytes, lambda: g.save(tmp_path / "out.onnx")):
        with pytest.raises(ModelError, match="has changed"):
            use()
    assert not (tmp_path / "out.onnx").exists()


def test_a_hidden_rewrite_is_noticed_after_a_move(tmp_path):
    file = save(tmp_path / "m.onnx", False)
    g = oxtrace.load(file)
    file = file.rename(tmp_path / "moved.onnx")
    assert_original(g)
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ModelError, match="has changed"):
        g.state_dict()


@both_layouts
@pytest.mark.parametrize(
    "change",
    [
        os.unlink,
        lambda file: file.rename(file.with_name("moved")),
        lambda file: file.chmod(0o400),
        lambda file: os.link(file, file.with_name("linked")),
        lambda file: (file.rename(file.with_name("old")).unlink(), file.write_bytes(b"new")),
    ],
)
def test_what_leaves_the_bytes_alone_is_harmless(tmp_path, monkeypatch, is_external, change):
    file = save(tmp_path / "m.onnx", is_external)
    monkeypatch.chdir(tmp_path)
    g = oxtrace.load("m.onnx")
    monkeypatch.chdir(tmp_path.parent)
    change(file)
    assert_original(g)


@both_layouts
def test_a_file_that_is_loaded_twice_is_stored_once_unless_it_changed(tmp_path, is_external):
    save(tmp_path / "m.onnx", is_external)
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [1, 600])
        x = oxtrace.load(tmp_path / "m.onnx")(oxtrace.load(tmp_path / "m.onnx")(x))
        for file in list(tmp_path.iterdir()):  # on Windows, the name of a deleted file may linger
            file.rename(f"{file}.old").unlink()
        save(tmp_path / "m.onnx", is_external, -WEIGHT)
        g.output("y", oxtrace.load(tmp_path / "m.onnx")(x))
    assert weight_names(g) == ["w", "w__2"]
    np.testing.assert_array_equal(g.state_dict()["w__2"], -WEIGHT)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "{tmp}/outside"}, "not a relative path"),
        ({"location": "a\0b"}, "not a relative path"),
        ({"location": "absent.bin"}, "'absent.bin' is missing"),
        ({"location": "."}, "directory"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "pointer"}, "Git LFS"),
        ({"location": ""}, "no location"),
        ({"offset": 1}, "past the end"),
        ({"offset": 2**63 - 1}, "past the end"),
        ({"offset": 2**64}, "not a count"),
        ({"offset": -1}, "not a count"),
        ({"length": 8}, "does not match its shape"),
    ],
)
def test_a_bad_location(tmp_path, entries, message):
    folder = tmp_path / "model"
    folder.mkdir()
    save(folder / "m.onnx", True)
    (tmp_path / "outside").write_bytes(WEIGHT.tobytes())
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "pointer").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    if os.name == "posix":
        os.mkfifo(folder / "pipe")
    elif entries.get("location") in ("link", "pipe"):
        pytest.skip("needs POSIX")
    relocate(folder / "m.onnx", **{key: str(value).format(tmp=tmp_path) for key, value in entries.items()})
    with pytest.raises(ModelError, match=message):
        oxtrace.load(folder / "m.onnx")


@pytest.mark.skipif(os.name != "nt", reason="elsewhere these are plain names")
@pytest.mark.parametrize("location", ["C:outside", "\\outside", "..\\outside", "NUL"])
def test_a_bad_location_on_windows(tmp_path, location):
    save(tmp_path / "m.onnx", True)
    relocate(tmp_path / "m.onnx", location=location)
    with pytest.raises(ModelError, match=r"not a relative path|outside the model's|not a regular file"):
        oxtrace.load(tmp_path / "m.onnx")


def test_external_data_needs_a_path(tmp_path):
    save(tmp_path / "m.onnx", True)
    with pytest.raises(ModelError, match="loaded from its path"):
        oxtrace.load((tmp_path / "m.onnx").read_bytes())


@pytest.mark.posix
def test_links_as_hub_caches_and_users_make_them(tmp_path):
    snapshot, blobs = tmp_path / "snapshots/main/onnx", tmp_path / "blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    save(snapshot / "m.onnx", True)
    (tmp_path / "latest.onnx").symlink_to(snapshot / "m.onnx")
    assert_original(oxtrace.load(tmp_path / "latest.onnx"))
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../../blobs/{number}")
    assert_original(oxtrace.load(snapshot / "m.onnx"))
    assert_original(oxtrace.load(tmp_path / "latest.onnx"))


@pytest.mark.parametrize("shared", [["m.onnx"], ["m.onnx.data"], ["m.onnx", "m.onnx.data"]])
@pytest.mark.posix
def test_a_hub_cache_whose_repositories_share_their_blobs(tmp_path, shared):
    snapshot, blobs = tmp_path / "models--a--b/snapshots/main", tmp_path / "models--a--b/blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    save(snapshot / "m.onnx", True)
    for number, file in enumerate(list(snapshot.iterdir())):
        blob = file.rename(blobs / str(number))
        file.symlink_to(f"../../blobs/{number}")
        if file.name in shared:
            (tmp_path / f"blobs/0{number}").mkdir(parents=True)
            blob.rename(tmp_path / f"blobs/0{number}/hash")
            blob.symlink_to(f"../../blobs/0{number}/hash")
    (tmp_path / "blobs/.huggingface-shared-blobs").write_text("1\n")
    assert_original(oxtrace.load(snapshot / "m.onnx"))
    blob = blobs / (snapshot / "m.onnx.data").readlink().name
    (tmp_path / "private").write_bytes(blob.read_bytes())
    blob.unlink()
    blob.symlink_to(tmp_path / "private")
    with pytest.raises(ModelError, match="outside the model's folder"):
        oxtrace.load(snapshot / "m.onnx")


def test_a_save_between_reading_the_model_and_opening_its_data(tmp_path, monkeypatch):
    path, open_data = tmp_path / "m.onnx", DataFolder.__call__
    save(path, True)
    newer = oxtrace.load(linear(-WEIGHT)).rename({"y": "newer"})

    def after_a_save(folder, location):
        monkeypatch.undo()
        newer.save(path, external_data=True)
        return open_data(folder, location)

    monkeypatch.setattr(DataFolder, "__call__", after_a_save)
    g = oxtrace.load(path)
    assert list(g.outputs) == ["newer"]
    np.testing.assert_array_equal(g.state_dict()["w"], -WEIGHT)


def test_more_data_files_than_descriptors(tmp_path):
    weights = {f"w{i}": np.full(1000, i, np.float32) for i in range(400)}
    onnx.save(
        parse("g () => () {}", **weights),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=False,
    )
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        graphs = [oxtrace.load(tmp_path / "m.onnx") for _ in range(5)]
        for g in graphs:
            assert [array[0] for array in g.state_dict().values()] == list(range(400))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    (tmp_path / "w399").unlink()
    (tmp_path / "w399").write_bytes(bytes(4000))
    with pytest.raises(ModelError, match=r"w399.*has changed"):
        graphs[0].state_dict()


def test_saving_over_the_source_with_no_descriptor_to_spare(tmp_path, monkeypatch):
    save(tmp_path / "m.onnx", True)
    monkeypatch.setattr("oxtrace._io.data_folder.DataFolder.MOST_OPEN", 0)
    g = oxtrace.load(tmp_path / "m.onnx")
    g.save(tmp_path / "m.onnx", external_data=True)
    assert_original(g)


@both_layouts
@pytest.mark.posix
def test_files_are_closed_with_the_last_graph_that_needs_them(tmp_path, is_external):
    save(tmp_path / "m.onnx", is_external)
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    caller = wrapped(oxtrace.load(tmp_path / "m.onnx"))
    assert len(os.listdir("/dev/fd")) == before + 1
    assert_original(caller)
    del caller
    assert len(os.listdir("/dev/fd")) == before


@pytest.mark.unsanitized
@both_layouts
@pytest.mark.posix
def test_weights_are_not_held_in_memory(tmp_path, is_external):
    save(tmp_path / "m.onnx", is_external, np.ones((4000, 4000), np.float32))
    assert (
        timing.peak_growth(lambda: wrapped(oxtrace.load(tmp_path / "m.onnx")).save(tmp_path / "out.onnx"))
        < 16 << 20
    )
    assert (tmp_path / "out.onnx").stat().st_size > 64_000_000
