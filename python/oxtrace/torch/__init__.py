"""Unmodified PyTorch code inside a trace, and the way back to PyTorch."""

from oxtrace._errors import require as _require

_require("torch", "torch", "oxtrace.torch")

from oxtrace.torch._to_module import to_module as to_module  # noqa: E402
from oxtrace.torch._wrap import wrap as wrap  # noqa: E402
from oxtrace.torch.checking.port_comparison import compare as compare  # noqa: E402
from oxtrace.torch.lowerings.registry import register as register  # noqa: E402
