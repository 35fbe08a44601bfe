import errno
import gc
import itertools
import os
import signal
import stat
import tempfile
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import run, session

import oxtrace
from oxtrace import op

F = np.float32


def model(value, size=1 << 18):
    """Gives 3 * value, from a small weight inside the model and two that may be outside it."""
    with oxtrace.trace() as g:
        weights = [g.parameter(name, np.full(n, value, F)) for name, n in (("a", 1), ("b", 300), ("c", size))]
        g.output("y", op.Sum(*(op.ReduceMax(weight) for weight in weights)))
    return g


def result(path):
    return session(path).run(None, {})[0].item()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("external", [None, False, True])
def test_saving_twice_gives_the_same_files(tmp_path, external):
    path = tmp_path / "modèle à moi.onnx"
    files = []
    for _ in range(2):
        model(1).save(path, external_data=external)
        files.append({file.name: file.read_bytes() for file in tmp_path.iterdir()})
    assert files[0] == files[1]
    assert names(tmp_path) == [path.name, f"{path.name}.data"][: 1 + bool(external)]
    assert external or files[0][path.name] == model(1).to_bytes()
    onnx.checker.check_model(path, full_check=True)
    assert result(path) == 3


def test_past_2_gib_the_weights_move_out_by_themselves(tmp_path):
    with oxtrace.trace() as g:
        for i in range(3):
            g.output(
                f"y{i}",
                op.Neg(g.parameter(f"w{i}", np.broadcast_to(np.full(10_001, i, F), (18_000, 10_001)))),
            )
    path = tmp_path / "big.onnx"
    for refused in (g.to_bytes, g.to_proto, lambda: g.save(path, external_data=False)):
        with pytest.raises(oxtrace.TraceError, match=r"save|external"):
            refused()
    g.save(path)
    for i, tensor in enumerate(onnx.load(path, load_external_data=False).graph.initializer):
        place = {entry.key: entry.value for entry in tensor.external_data}
        assert place["location"] == "big.onnx.data" and int(place["offset"]) % 65536 == 0
        stored = np.memmap(
            tmp_path / "big.onnx.data", F, "r", int(place["offset"]), int(place["length"]) // 4
        )
        assert (stored.size, stored[0], stored[-1]) == (18_000 * 10_001, i, i)
    assert g.to_ir().graph.initializers["w2"].const_value.nbytes == 4 * 18_000 * 10_001
    del stored  # Windows deletes no mapped file
    (tmp_path / "big.onnx.data").unlink()


@pytest.mark.parametrize("stored_as", ["traced", "initializer", "input", "Constant"])
@pytest.mark.parametrize(
    ("opset", "call"),
    [
        (21, lambda x, numbers: op.Split(x, numbers, _outputs=len(numbers))[7]),
        (21, lambda x, numbers: op.SequenceAt(op.SplitToSequence(x, numbers), 7)),
        (9, lambda x, numbers: op.OneHot(numbers, 3, np.array([0, 1], F))),
    ],
)
def test_what_inference_reads_stays_inside_the_model(tmp_path, opset, call, stored_as):
    x, numbers = np.arange(450, dtype=F), np.tile([1, 2], 150)
    with oxtrace.trace(opset=opset) as g:
        g.output("y", call(g.input("x", F, x.shape), numbers))
    expected, proto = run(g, x=x), g.to_proto()
    tensor = next(tensor for tensor in proto.graph.initializer if tensor.dims == [300])
    if stored_as == "input":
        proto.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, [300]))
    if stored_as == "Constant":
        proto.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
        proto.graph.initializer.remove(tensor)
    (g if stored_as == "traced" else oxtrace.load(proto)).save(tmp_path / "m.onnx", external_data=True)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    np.testing.assert_array_equal(session(tmp_path / "m.onnx").run(None, {"x": x})[0], expected)


def fail_at(patch, step, fail):
    """Makes the step-th call that changes the folder fail."""
    steps = itertools.count()

    def failing(real):
        return lambda *args: fail() if next(steps) == step else real(*args)

    for name in ("replace", "fsync", "link", "unlink"):
        patch.setattr(os, name, failing(getattr(os, name)))


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("step", range(15))
@pytest.mark.parametrize("was_external", [False, True])
def test_an_interrupt_at_any_step_leaves_one_whole_model(tmp_path, monkeypatch, step, was_external):
    path = tmp_path / "m.onnx"
    model(1).save(path, external_data=was_external)
    with monkeypatch.context() as patch:
        fail_at(patch, step, interrupt)
        try:
            model(2).save(path, external_data=True)
        except KeyboardInterrupt:
            assert result(path) in (3, 6)
        else:
            assert result(path) == 6


def fork():
    """The child must not collect an earlier test's onnxruntime session: it would wait for absent threads."""
    gc.freeze()
    if child := os.fork():
        gc.unfreeze()
    return child


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("step", range(15))
@pytest.mark.posix
def test_a_kill_at_any_step_leaves_one_whole_model(tmp_path, monkeypatch, step):
    path = tmp_path / "m.onnx"
    model(1).save(path, external_data=True)
    if (child := fork()) == 0:
        try:
            fail_at(monkeypatch, step, lambda: os.kill(os.getpid(), signal.SIGKILL))
            model(2).save(path, external_data=True)
        finally:
            os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    assert result(path) in (3, 6)


def test_two_saves_at_once_leave_one_whole_model(tmp_path, monkeypatch):
    path, replace = tmp_path / "m.onnx", os.replace
    model(1).save(path, external_data=True)
    other = threading.Thread(target=model(3, 1 << 19).save, args=[path], kwargs={"external_data": True})

    def then_let_the_other_try(source, target):
        replace(source, target)
        if target.endswith(".data") and other.ident is None:
            other.start()
            other.join(0.5)

    monkeypatch.setattr(os, "replace", then_let_the_other_try)
    model(2).save(path, external_data=True)
    other.join()
    assert (result(path), names(tmp_path)) == (9, ["m.onnx", "m.onnx.data"])


@pytest.mark.posix
def test_a_file_system_without_links_modes_locks_or_folder_syncs(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EPERM, "not permitted")

    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "invalid argument")

    for name in ("os.link", "os.chmod", "os.fchmod", "fcntl.flock"):
        monkeypatch.setattr(name, refuse)
    monkeypatch.setattr(os, "fsync", sync_files_only)
    for value in (1, 2):
        model(value).save(tmp_path / "m.onnx", external_data=True)
    assert (result(tmp_path / "m.onnx"), names(tmp_path)) == (6, ["m.onnx", "m.onnx.data"])


@pytest.mark.posix
def test_a_path_through_a_linked_folder_leads_where_open_does(tmp_path):
    (tmp_path / "runs/7").mkdir(parents=True)
    (tmp_path / "latest").symlink_to("runs/7")
    model(1).save(tmp_path / "latest/../m.onnx")
    assert result(tmp_path / "latest/../m.onnx") == 3


@pytest.mark.parametrize("external", [False, True])
def test_a_full_disk_loses_nothing(tmp_path, external):
    path = tmp_path / "m.onnx"
    model(1).save(path, external_data=external)
    before = names(tmp_path)
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 21, limits[1]))
    try:
        with pytest.raises(OSError, match=r"m\.onnx") as caught:
            model(2, 1 << 20).save(path, external_data=external)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert (result(path), names(tmp_path)) == (3, before)


@pytest.fixture
def shared_folder():
    """Another user can reach it, which is not so for pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def may_save_unprivileged(graph, path, external):
    if (child := fork()) == 0:
        try:
            if os.geteuid() == 0:
                os.seteuid(65534)
            graph.save(path, external_data=external)
            os._exit(0)
        except PermissionError:
            os._exit(1)
        finally:
            os._exit(2)
    return {0: True, 1: False}[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("external", [False, True])
@pytest.mark.posix
def test_a_read_only_folder_loses_nothing(shared_folder, external):
    path = shared_folder / "m.onnx"
    model(1).save(path)
    shared_folder.chmod(0o555)
    assert not may_save_unprivileged(model(2), path, external)
    assert (result(path), names(shared_folder)) == (3, ["m.onnx"])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.posix
def test_the_lock_of_another_users_killed_save_is_taken_over(shared_folder, monkeypatch):
    path = shared_folder / "m.onnx"
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", lambda path: None)
        model(1).save(path, external_data=True)
    (lock,) = shared_folder.glob("*.lock")
    lock.chmod(0o444)
    assert may_save_unprivileged(model(2), path, True)
    assert (result(path), names(shared_folder)) == (6, ["m.onnx", "m.onnx.data"])


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing.+m\.onnx"):
        model(1).save(tmp_path / "missing" / "m.onnx")
    with pytest.raises(IsADirectoryError):
        model(1).save(tmp_path)
    with pytest.raises(IsADirectoryError):
        model(1).save(f"{tmp_path}/new/")
    assert not names(tmp_path)


@pytest.mark.posix
def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "m.onnx"
    path.touch(0o600)
    model(1).save(path, external_data=True)
    assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600] * 2
