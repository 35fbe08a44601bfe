"""Calls onnxscript's `@script` functions and torchlib's functions on oxtrace's tensors."""

from oxtrace._errors import require as _require

_require("onnxscript", "torch", "oxtrace.onnxscript")

from oxtrace.onnxscript._evaluator import wrap as wrap  # noqa: E402

__all__ = ["wrap"]
