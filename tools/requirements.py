"""Prints the dependencies of pyproject.toml with one extra, or `base` for none, or a part of `test`."""

import sys
import tomllib
from pathlib import Path

NEEDING_TORCH = ("torch", "transformers", "onnxruntime-extensions")

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = {"base": [], **project["optional-dependencies"]}
extras["test-core"] = [name for name in extras["test"] if not name.startswith(NEEDING_TORCH)]
extras["test-beside-torch"] = [name for name in extras["test"] if not name.startswith("torch=")]
print(*project["dependencies"], *extras[sys.argv[1]], sep="\n")
