"""Names of torch that a model file may import, subclass and annotate with, but that compute nothing here."""

from __future__ import annotations

import abc
import functools
from typing import Any, NoReturn

from oxtrace._errors import TraceError


class AbsentError(TraceError, NotImplementedError):
    """A use of something that torch has and oxtrace only names."""


def refuse(name: str) -> NoReturn:
    raise AbsentError(
        f"oxtrace.{name} is there so that model files import, and does nothing of what torch.{name} does; "
        "keep it out of inference, or trace the unchanged module with oxtrace.torch.wrap"
    )


class Absent(abc.ABCMeta):
    """A class with no instances, whose attributes are absent too. Calling or testing one raises."""

    _torch_name: str

    def __getattr__(cls, name: str) -> Absent:
        if name.startswith(("__", "_abc_")) or "_torch_name" not in vars(cls):
            raise AttributeError(name)
        return absent(f"{cls._torch_name}.{name}")

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(cls._torch_name)

    def __bool__(cls) -> NoReturn:
        refuse(cls._torch_name)

    def __iter__(cls) -> NoReturn:
        refuse(cls._torch_name)

    def __getitem__(cls, parameters: object) -> Absent:
        return cls


@functools.cache
def absent(name: str) -> Absent:
    doc = f"Stands for `torch.{name}` in imports and annotations. Calling it raises."
    members = {"_torch_name": name, "__module__": "oxtrace", "__doc__": doc}
    return Absent(name.rpartition(".")[2], (), members)
