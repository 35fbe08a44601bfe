"""Prints the dependencies of pyproject.toml with one extra, or with none for `base`."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = {"base": [], **project["optional-dependencies"]}
print(*project["dependencies"], *extras[sys.argv[1]], sep="\n")
