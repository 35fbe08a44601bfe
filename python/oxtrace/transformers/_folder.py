"""Puts the files of an export into a folder: all of them, or none."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from oxtrace import _graph
from oxtrace._errors import TraceError
from oxtrace._io import platform
from oxtrace._io.files import hold_files

MODEL, DATA = "model.onnx", "model.onnx.data"
GENAI_CONFIG, GENAI_MODEL = "genai_config.json", "genai_model.onnx"
# In a model's metadata: the other files that were written with it, and their checksums.
FILES_KEY = "oxtrace.exported_files"


def checksums(folder: Path) -> str:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return json.dumps({path.relative_to(folder).as_posix(): zlib.crc32(path.read_bytes()) for path in files})


def _earlier_files(folder: Path) -> set[str]:
    """What the earlier export wrote, unless it has changed since. A stale chat template would be read."""
    with contextlib.suppress(OSError, TraceError, ValueError, KeyError, AttributeError):
        listed = json.loads(_graph.load(folder / MODEL).metadata[FILES_KEY])
        inside = [
            x for x in listed if (folder / x).resolve().is_relative_to(folder) and (folder / x).is_file()
        ]
        return {DATA, *(x for x in inside if zlib.crc32((folder / x).read_bytes()) == listed[x])}
    return set()


def _swap(folder: Path, new: Path, earlier: Path) -> None:
    names = [path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file()]
    leaving = [name for name in {*names, *_earlier_files(folder)} if os.path.lexists(folder / name)]
    for name in leaving:
        if (folder / name).is_dir():
            raise IsADirectoryError(f"cannot write '{folder / name}', which is a folder")
    hold_files(str(folder / MODEL), str(folder / DATA))
    with contextlib.ExitStack() as undo:
        # The model leaves first and comes last, so that it is never seen with the files of another.
        for number, name in enumerate(sorted(leaving, key=MODEL.__ne__)):
            if name in names and (folder / name).exists():
                shutil.copymode(folder / name, new / name)
            platform.replace(str(folder / name), str(earlier / str(number)))
            undo.callback(platform.replace, str(earlier / str(number)), str(folder / name))
        for name in sorted(names, key=MODEL.__eq__):
            (folder / name).parent.mkdir(exist_ok=True)
            platform.replace(str(new / name), str(folder / name))
            undo.callback(os.unlink, folder / name)
        undo.pop_all()
    shutil.rmtree(earlier)


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives an empty folder to write to. If the block ends well, its files take their places in `folder`."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="oxtrace-", dir=folder))
    try:
        for name in "new", "earlier":
            (work / name).mkdir()
        yield work / "new"
        with platform.locked(str(folder / "oxtrace-export.lock")):
            _swap(folder, work / "new", work / "earlier")
    finally:
        shutil.rmtree(work / "new", ignore_errors=True)
        # Only what is empty goes, so files that could not be put back are not lost.
        for path in work / "earlier", work, *created:
            with contextlib.suppress(OSError):
                path.rmdir()
