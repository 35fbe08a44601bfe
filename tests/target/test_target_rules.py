"""Faults of the checker and of runtimes have one home."""

import re
from pathlib import Path

from oxtrace._core import FACTS

ROOT = Path(__file__).parents[2]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for pattern in ("csrc/**/*.[ch]", "python/**/*.py")
    for path in ROOT.glob(pattern)
}
# These run onnxruntime, tell its files apart, or list or interpret its own ops.
MAY_NAME_THE_RUNTIME = (
    *("csrc/target/", "csrc/schema/", "python/oxtrace/_compute/", "python/oxtrace/_io/load.py"),
    *("python/oxtrace/_ops/domains.py", "python/oxtrace/torch/training/"),
    *("python/oxtrace/transformers/_export.py", "python/oxtrace/transformers/_genai.py"),
    "python/oxtrace/_cli/export.py",
    *("python/oxtrace/_graph.py", "python/oxtrace/_derive/optimize.py"),  # it is a target of `optimize`
)


def test_each_fact_is_used_and_each_use_has_its_fact():
    use = re.compile(r'(?:OX_TARGET\(|OX_BECAUSE\(|FACTS\[")(\w+)')
    texts = (text for path, text in SOURCES.items() if path != "csrc/target/facts.h")
    assert {name for text in texts for name in use.findall(text)} == FACTS.keys()


def test_other_code_names_a_fact_and_not_the_runtime():
    naming = [path for path, text in SOURCES.items() if "onnxruntime" in text.lower()]
    assert [path for path in naming if not path.startswith(MAY_NAME_THE_RUNTIME)] == []
