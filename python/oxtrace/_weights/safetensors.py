"""Safetensors files, one or a sharded set. Only the headers are read; a tensor is read when it is written."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

import numpy as np

from oxtrace import _core
from oxtrace._data.borrowed import PIECE_SIZE
from oxtrace._errors import ModelError
from oxtrace._io.data_folder import spellings_of
from oxtrace._io.files import LFS_POINTER, File
from oxtrace._weights.sources import Arrange, Array, LazyValues

_LONGEST_HEADER = 100_000_000  # the format's own limit
_LARGEST = 1 << 56
# A variant such as "fp16" is named after "index" or, by older writers, before it.
_INDEX = re.compile(r".*\.safetensors(\.[^.]+)?\.index(\..+)?\.json")
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F4": "float4_e2m1fn",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class Stored(LazyValues):
    __slots__ = ("_file", "_span")

    def __init__(self, file: File, span: range, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._file, self._span, self.shape, self.dtype = file, span, shape, dtype

    def _read(self, name: str, span: range) -> Array:
        try:
            data = self._file.read(span.start, len(span))
        except ModelError as error:
            raise ModelError(f"cannot read the weight '{name}': {error}") from error.__cause__
        if self.dtype.name == _DTYPES["F4"]:  # two to a byte, the first in the low bits
            data = np.stack([data & 15, data >> 4], axis=-1).reshape(-1)
        return data.view(self.dtype)

    def array(self, name: str) -> Array:
        return self._read(name, self._span).reshape(self.shape)

    def read(self, name: str, span: range) -> Array:
        if self.dtype.name == _DTYPES["F4"]:
            return super().read(name, span)
        size = self.dtype.itemsize
        return self._read(name, self._span[span.start * size : span.stop * size])

    def pieces(self, name: str, arrange: Arrange) -> Iterable[Array]:
        if arrange:
            return super().pieces(name, arrange)
        starts = range(0, len(self._span), PIECE_SIZE)
        return (self._read(name, self._span[start : start + PIECE_SIZE]) for start in starts)


class Unreadable(LazyValues):
    """A tensor of a dtype that we do not know. It raises when it is used, and is no obstacle otherwise."""

    __slots__ = ("_problem",)

    def __init__(self, shape: tuple[int, ...], problem: str) -> None:
        self.shape, self.dtype, self._problem = shape, np.dtype(np.void), problem

    def array(self, name: str) -> NoReturn:
        raise ModelError(self._problem)

    def astype(self, dtype: np.dtype[Any]) -> NoReturn:
        raise ModelError(self._problem)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} occurs twice")
        result[key] = value
    return result


def _json_object(text: Array, path: Path, kind: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text.tobytes(), object_pairs_hook=_without_duplicates)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"'{path}' is not {kind}: {error}") from None
    if not isinstance(parsed, dict):
        raise ModelError(f"'{path}' is not {kind}: it holds no JSON object")
    return parsed


def _is_sizes(value: object) -> bool:
    return isinstance(value, list) and all(type(size) is int and 0 <= size < _LARGEST for size in value)


def _tensor(file: File, path: Path, start: int, key: str, entry: Any) -> tuple[range, LazyValues]:
    def broken(problem: str) -> ModelError:
        return ModelError(f"the tensor {key!r} of '{path}' {problem}")

    fields = entry if isinstance(entry, dict) else {}
    dtype, shape, offsets = fields.get("dtype"), fields.get("shape", ()), fields.get("data_offsets", ())
    if not (isinstance(dtype, str) and _is_sizes(shape) and _is_sizes(offsets) and len(offsets) == 2):
        raise broken("lacks a valid dtype, shape or data_offsets")
    if len(shape) > _core.MAX_RANK:
        raise broken(f"has more than {_core.MAX_RANK} dims")
    span = range(start + offsets[0], start + offsets[1])
    values: LazyValues
    if dtype in _DTYPES:
        values = Stored(file, span, tuple(shape), _core.as_dtype(_DTYPES[dtype]))
        size, spare_bits = divmod(math.prod(shape) * (4 if dtype == "F4" else 8 * values.dtype.itemsize), 8)
        if spare_bits:
            raise broken(f"is {dtype}{shape}, which ends inside a byte")
        if span.stop - span.start != size:
            raise broken(f"is {dtype}{shape}, which takes {size} bytes, but has the offsets {offsets}")
    else:
        values = Unreadable(tuple(shape), str(broken(f"has the dtype {dtype!r}, which is not supported")))
    if span.stop > file.size:
        raise broken(f"ends at byte {span.stop}, past the file's {file.size}; is the file cut short?")
    return span, values


def _read_file(path: Path) -> dict[str, LazyValues]:
    file = File(os.path.realpath(path)).keep()
    opening = file.start(len(LFS_POINTER))
    length = int.from_bytes(opening[:8], "little")
    if length > min(file.size - 8, _LONGEST_HEADER):
        hint = ""
        if opening.startswith((b"PK\x03\x04", b"\x80\x02")):
            hint = "; for a PyTorch checkpoint, pass torch.load(path)"
        elif opening == LFS_POINTER:
            hint = "; it is a Git LFS pointer, so run `git lfs pull`"
        raise ModelError(f"'{path}' is not a safetensors file, or is cut short{hint}")
    header = _json_object(file.read(8, length), path, "a safetensors file")
    header.pop("__metadata__", None)
    tensors = {key: _tensor(file, path, 8 + length, key, entry) for key, entry in header.items()}
    position = 8 + length
    for start, stop in [*sorted((span.start, span.stop) for span, _ in tensors.values()), (file.size, 0)]:
        if start != position:
            raise ModelError(f"the tensors of '{path}' overlap or leave a gap at byte {position}")
        position = stop
    return {key: stored for key, (_, stored) in tensors.items()}


def _places(path: Path) -> dict[str, str]:
    """The shard of each key in an index."""
    file = File(str(path))
    if file.size > _LONGEST_HEADER:
        raise ModelError(f"'{path}' is too large for a safetensors index")
    places = _json_object(file.read(0, file.size), path, "a safetensors index").get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(place, str) for place in places.values()):
        raise ModelError(f"'{path}' is not a safetensors index: it has no `weight_map` from keys to files")
    return places


def _read_index(path: Path) -> Iterator[tuple[str, LazyValues]]:
    shards: dict[str, dict[str, LazyValues]] = {}
    for key, place in _places(path).items():
        if place not in shards:
            # Judged by name only: in a hub's cache, every shard is a link to a file elsewhere.
            spellings = list(map(PurePosixPath, spellings_of(place)))
            if any(spelling.is_absolute() or ".." in spelling.parts for spelling in spellings):
                raise ModelError(f"'{path}' names the shard {place!r}, which is outside its folder")
            paths = [path.parent / spelling for spelling in spellings]
            try:
                shards[place] = _read_file(next(filter(os.path.lexists, paths), paths[0]))
            except (ModelError, ValueError) as error:
                raise ModelError(f"cannot read the shard {place!r} of '{path}': {error}") from error
        if key not in shards[place]:
            raise ModelError(f"'{path}' puts {key!r} in the shard {place!r}, which does not have it")
        yield key, shards[place][key]


def _checkpoint_in(folder: Path) -> Path:
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    indexes = [match for name in names if (match := _INDEX.fullmatch(name))]
    usual: list[str] = [
        name for name in ("model.safetensors", "model.safetensors.index.json") if name in names
    ]
    found = usual[:1] or [index[0] for index in indexes if not any(index.groups())]
    if not found:  # a variant is taken only if there is nothing else
        found = [index[0] for index in indexes]
        shards = {place for name in found for place in _places(folder / name).values()}
        found += [name for name in names if name.endswith(".safetensors") and name not in shards]
    if not found:
        raise ModelError(f"the folder '{folder}' holds no safetensors file or index")
    if len(found) > 1:
        raise ModelError(f"the folder '{folder}' holds several checkpoints; pass one of {found}")
    return folder / found[0]


def read_checkpoint(location: str | bytes | os.PathLike[str]) -> dict[str, LazyValues]:
    """The tensors of a file, of the set that an index lists, or of either in a folder."""
    path = Path(os.fsdecode(location))
    if path.is_dir():
        path = _checkpoint_in(path)
    return dict(_read_index(path)) if path.suffix == ".json" else _read_file(path)
