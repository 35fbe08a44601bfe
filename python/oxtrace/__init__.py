"""Build ONNX models by tracing Python."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from oxtrace import _core
from oxtrace import op as op
from oxtrace._errors import DTypeError as DTypeError
from oxtrace._errors import ModelError as ModelError
from oxtrace._errors import ShapeError as ShapeError
from oxtrace._errors import TraceError as TraceError

_VERSION = "0.3.0"

_SUBMODULES = (
    *("autograd", "fft", "jit", "linalg", "nn", "special", "utils"),
    *("onnxscript", "torch", "transformers"),
)
_PRIVATE_IN_TORCH = ("_C", "_assert", "_assert_async", "_check", "_dynamo", "_shape_as_tensor")

# A program that imports oxtrace but builds no model this time should not pay for it. These names load only
# their own module, and any other loads `_api`.
_HOMES = {"trace": "_graph", "load": "_graph", "script": "_flow.calls", "set_engine": "_compute.engine"}


def _load_api() -> _typing.Any:
    api = _importlib.import_module("oxtrace._api")
    globals().update({name: value for name, value in vars(api).items() if not name.startswith("_")})
    return api


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return _importlib.import_module(f"oxtrace.{name}")
    if name in _HOMES:
        _importlib.import_module("oxtrace._graph")  # with it, Tensor has its methods
        globals()[name] = getattr(_importlib.import_module(f"oxtrace.{_HOMES[name]}"), name)
        return globals()[name]
    if name == "__version__":
        compat = _importlib.import_module("oxtrace._compat.torch_version")
        return compat.version_for(_sys._getframe(1), _VERSION)
    if name == "__all__":
        _load_api()
        public = (name for name in globals() | _HOMES if not name.startswith("_"))
        return [name for name in public if name == "op" or f"oxtrace.{name}" not in _sys.modules]
    if not name.startswith("_"):
        if name in _load_api()._LAZY_DTYPES:
            globals()[name] = _core.as_dtype(name)
        if name in globals():
            return globals()[name]
    if not name.startswith("_") or name in _PRIVATE_IN_TORCH:
        return _importlib.import_module("oxtrace._compat.namespaces").attribute(__name__, name)
    raise AttributeError(f"module 'oxtrace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_load_api()._LAZY_DTYPES, *globals(), *_HOMES})


class _NamespaceFinder:
    """Finds the modules that have no file, such as `oxtrace.cuda.amp`."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> _typing.Any:
        is_ours = name.startswith("oxtrace.")
        return _importlib.import_module("oxtrace._compat.namespaces").spec_of(name) if is_ours else None


_sys.meta_path.append(_NamespaceFinder)
