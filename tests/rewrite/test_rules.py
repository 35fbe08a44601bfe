"""Every rule against the graph that it has not rewritten."""

import runpy
from pathlib import Path

import pytest
from rewriting import EXAMPLES, check

from oxtrace import _core

for path in sorted(Path(__file__).parent.glob("examples_*.py")):
    runpy.run_path(str(path))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda e: e.rule + ("" if e.fires else "-spares"))
def test_example(example):
    check(example)


def test_every_rule_has_an_example():
    names = [name for name, _, _ in _core.rewrite_rules()]
    assert len(names) == len(set(names))
    assert {example.rule for example in EXAMPLES if example.fires} == set(names)
    assert {example.rule for example in EXAMPLES} == set(names)
