"""Hugging Face models as graphs, and as folders that are ready to ship."""

from oxtrace._errors import require as _require

_require("torch", "transformers", "oxtrace.transformers")
_require("transformers", "transformers", "oxtrace.transformers")

from oxtrace.transformers._export import ExportWarning as ExportWarning  # noqa: E402
from oxtrace.transformers._export import export as export  # noqa: E402
from oxtrace.transformers._trace import trace as trace  # noqa: E402
