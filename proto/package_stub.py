"""The stub of the package itself, whose names load lazily. A type checker reads only a literal `__all__`."""

import oxtrace
from oxtrace._tensor.namespace import LAZY_DTYPES


def stub() -> str:
    names = sorted(set(oxtrace.__all__) - set(LAZY_DTYPES))
    errors = [name for name in names if name.endswith("Error")]
    lines = [
        "# ruff: noqa",
        "# fmt: off",
        "from typing import Any as _Any",
        "",
        *(f"from oxtrace import {name} as {name}" for name in ("op", *oxtrace._SUBMODULES)),
        "from oxtrace._api import *",
        *(f"from oxtrace.{home} import {name} as {name}" for name, home in oxtrace._HOMES.items()),
        *(f"from oxtrace._errors import {name} as {name}" for name in errors),
        "",
        f"__all__ = {names}",
        "__version__: str",
        *(f"{name}: _Any" for name in LAZY_DTYPES),
    ]
    return "\n".join(lines) + "\n"
