"""Unmodified PyTorch code inside a trace, and the way back to PyTorch."""

from oxtrace._errors import require as _require

_require("torch", "torch", "oxtrace.torch")
