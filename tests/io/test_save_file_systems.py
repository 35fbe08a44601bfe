"""Saving keeps permissions, and works where onnx.save does."""

import errno
import fcntl
import itertools
import os
import shutil
import stat

import pytest
from test_save import may_save_unprivileged, model, names, result, shared_folder  # noqa: F401

import oxtrace

PAIR = ["m.onnx", "m.onnx.data"]


def refusing(number):
    def refuse(*args, **kwargs):
        raise OSError(number, "refused")

    return refuse


def modes(folder):
    return [stat.S_IMODE((folder / name).stat().st_mode) for name in names(folder)]


@pytest.mark.parametrize("can_rename", [True, False])
@pytest.mark.parametrize("wanted", [[0o644, 0o600], [0o600, 0o664]])
def test_each_file_of_a_pair_keeps_its_mode(tmp_path, monkeypatch, wanted, can_rename):
    model(1).save(tmp_path / "m.onnx", external_data=True)
    for name, mode in zip(PAIR, wanted, strict=True):
        (tmp_path / name).chmod(mode)
    if not can_rename:
        monkeypatch.setattr(os, "replace", refusing(errno.ENOSYS))
    model(2).save(tmp_path / "m.onnx", external_data=True)
    assert modes(tmp_path) == wanted


@pytest.mark.skipif(os.geteuid() != 0, reason="only root gives files away")
def test_the_owner_stays_and_another_group_gains_nothing(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    path.touch(0o640)
    os.chown(path, 1234, 5678)
    model(1).save(path)
    assert (path.stat().st_uid, path.stat().st_gid, modes(tmp_path)) == (1234, 5678, [0o640])
    monkeypatch.setattr(os, "chown", refusing(errno.EPERM))
    model(1).save(path)
    assert modes(tmp_path) == [0o600]


@pytest.mark.parametrize("number", [524, errno.ENOSYS, errno.EPERM, errno.EOPNOTSUPP, errno.EXDEV])
@pytest.mark.parametrize("external", [False, True])
def test_without_locks_links_or_renames(tmp_path, monkeypatch, number, external):
    for name in ("fcntl.flock", "os.link", "os.replace", "os.rename"):
        monkeypatch.setattr(name, refusing(number))
    path = tmp_path / "m.onnx"
    for value in (1, 2):
        model(value).save(path, external_data=external)
    loaded = oxtrace.load(path)
    for _ in range(2):
        loaded.save(path, external_data=external)
    assert (result(path), names(tmp_path)) == (6, PAIR[: 1 + external])


@pytest.mark.parametrize(("external", "step"), [(False, 0), (False, 1), *((True, n) for n in range(6))])
def test_a_copy_that_fails_leaves_a_whole_model(tmp_path, monkeypatch, external, step):
    path, copy, steps = tmp_path / "m.onnx", shutil.copyfileobj, itertools.count()
    model(1).save(path, external_data=external)

    def copy_or_fail(source, target):
        if next(steps) != step:
            return copy(source, target)
        target.write(source.read(10))
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "replace", refusing(errno.ENOSYS))
    monkeypatch.setattr(shutil, "copyfileobj", copy_or_fail)
    with pytest.raises(OSError, match="full"):
        model(2).save(path, external_data=external)
    assert result(path) == (3 if step < 2 else 6)
    assert step >= 2 or names(tmp_path) == PAIR[: 1 + external]


def test_without_renames_a_link_is_still_not_written_through(tmp_path, monkeypatch):
    model(1).save(tmp_path / "blob")
    (tmp_path / "m.onnx").symlink_to("blob")
    monkeypatch.setattr(os, "replace", refusing(errno.ENOSYS))
    model(2).save(tmp_path / "m.onnx")
    assert (result(tmp_path / "blob"), result(tmp_path / "m.onnx")) == (3, 6)


def test_without_locks_two_saves_at_once_leave_one_whole_model(tmp_path, monkeypatch):
    path, replace, others = tmp_path / "m.onnx", os.replace, [model(3, 1 << 19)]
    model(1).save(path, external_data=True)

    def then_the_other_saves(source, target):
        replace(source, target)
        if target.endswith(".data") and others:
            others.pop().save(path, external_data=True)

    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOLCK))
    monkeypatch.setattr(os, "replace", then_the_other_saves)
    model(2).save(path, external_data=True)
    assert (result(path), names(tmp_path)) == (6, PAIR)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("mode", [0o444, 0o000])
def test_on_nfs_past_another_users_lock(shared_folder, monkeypatch, mode):  # noqa: F811
    path, flock = shared_folder / "m.onnx", fcntl.flock

    def as_on_nfs(file, kind):
        if kind == fcntl.LOCK_EX and not file.writable():
            raise OSError(errno.EBADF, "not open for writing")
        flock(file, kind)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", lambda path: None)
        model(1).save(path, external_data=True)
    next(shared_folder.glob("*.lock")).chmod(mode)
    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    assert may_save_unprivileged(model(2), path, True)
    assert result(path) == 6


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("folder_mode", [0o555, 0o1777])
def test_a_writable_file_that_cannot_be_replaced(shared_folder, folder_mode):  # noqa: F811
    path = shared_folder / "m.onnx"
    model(1).save(path)
    path.chmod(0o666)
    shared_folder.chmod(folder_mode)
    assert may_save_unprivileged(model(2), path, None)
    assert (result(path), names(shared_folder), modes(shared_folder)) == (6, ["m.onnx"], [0o666])


def test_without_locks_a_save_that_is_always_overtaken_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOLCK))
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr("oxtrace._io.platform.is_at", lambda path, status: False)
    with pytest.raises(OSError, match="may not match"):
        model(1).save(tmp_path / "m.onnx", external_data=True)


@pytest.mark.parametrize("extension", ["onnx", "json", "textproto", "onnxtxt"])
def test_the_data_of_a_renamed_model_is_not_replaced(tmp_path, extension):
    path, old = tmp_path / f"m.{extension}", tmp_path / f"old.{extension}"
    model(1).save(tmp_path / f"am.{extension}", external_data=True)
    for _ in range(2):
        model(1).save(path, external_data=True)
    path.rename(old)
    with pytest.raises(FileExistsError, match="old"):
        model(2).save(path, external_data=True)
    oxtrace.load(old).save(tmp_path / "whole.bin")
    assert result(tmp_path / "whole.bin") == 3


@pytest.mark.parametrize("extension", ["onnx", "json", "textproto", "onnxtxt"])
@pytest.mark.parametrize("name", ["m.onnx.bak", "old"])
def test_the_data_of_a_copied_model_is_kept_whatever_its_name(tmp_path, name, extension):
    model(1).save(path := tmp_path / f"m.{extension}", external_data=True)
    (tmp_path / name).write_bytes(path.read_bytes())
    with pytest.raises(FileExistsError, match=name):
        model(2).save(path, external_data=True)
    oxtrace.load(tmp_path / name, format=None if extension == "onnx" else extension).save(
        tmp_path / "whole.bin"
    )
    assert result(tmp_path / "whole.bin") == 3


def test_the_data_of_a_large_renamed_model_is_kept(tmp_path):
    model(1).save(path := tmp_path / "m.onnx", external_data=True)
    with open(tmp_path / "old.onnx", "wb") as file:
        file.write(b"\x08\x0a\x32\x80\x80\x80\x21")  # a doc string of 66 MiB comes first
        file.seek(66 << 20, 1)
        file.write(path.read_bytes())
    with pytest.raises(FileExistsError, match="old"):
        model(2).save(path, external_data=True)
