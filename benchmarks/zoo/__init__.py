"""The architectures of transformers, timm, torchvision and diffusers, built small with random weights.

    case = zoo.build("timm/resnet")
    graph = case.traced()
    graph.run(case.feeds[0]), case.expected[0]

`python -m zoo` traces each one and compares onnxruntime's results with torch's.
"""

import importlib
from types import ModuleType

from zoo.case import Case, Unrunnable, first_runnable

__all__ = ["LIBRARIES", "Case", "Unrunnable", "build", "names"]

LIBRARIES = ("transformers", "timm", "torchvision", "diffusers")


def _source(library: str) -> ModuleType:
    """It has `names()`, and `candidates(name)`, which yields the ways to build that one, best first."""
    return importlib.import_module(f"zoo.from_{library}")


def names(library: str) -> list[str]:
    return [f"{library}/{name}" for name in sorted(_source(library).names())]


def build(name: str) -> Case:
    """Raises `Unrunnable` if torch itself runs none of the candidates."""
    library, _, architecture = name.partition("/")
    return first_runnable(_source(library).candidates(architecture))
