"""`oxtrace.torch.compare` on ports with planted faults."""

import numpy as np
import pytest
import torch

import oxtrace
from oxtrace.torch import compare


def model(library, fault=None):
    nn = library.nn

    class Block(nn.Module):
        def __init__(self, fault):
            super().__init__()
            self.out = nn.Linear(8, 4)  # declared first, but called last
            self.norm = nn.LayerNorm(4, eps=1 if fault == "eps" else 1e-5)
            self.up = nn.Linear(4, 8)
            self.act = nn.ReLU(inplace=True)
            self.drop = nn.Dropout(0.5)
            self.fault = fault

        def forward(self, x):
            hidden = self.drop(self.act(self.up(self.norm(x))))
            result = self.out(hidden * 2 if self.fault == "between" else hidden)
            return result if self.fault == "residual" else x + result

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(Block(fault if index == 1 else None) for index in range(3))

        def forward(self, x, *, gain=1):
            for block in [*self.blocks, self.blocks[0]]:
                x = block(x)
            endings = {"nan": lambda: x * np.nan, "shape": lambda: x[:1], "dtype": x.double}
            return {"y": endings.get(fault, lambda: x)() * gain, "best": x.argmax(-1)}

    return Model()


def compared(fault, **options):
    torch.manual_seed(0)
    port, reference = model(oxtrace, fault), model(torch)
    port.load_state_dict(reference.state_dict())
    report = compare(port, reference, torch.randn(2, 3, 4), gain=np.full(4, 2, np.float32), **options)
    assert reference.training and not any(module._forward_hooks for module in reference.modules())
    return report


def test_a_right_port_is_ok():
    report = compared(None)
    assert report.ok and report.first_mismatch is None
    paths = [row.path for row in report.rows]
    assert paths[:6] == [f"blocks.0{part}" for part in (".norm", ".up", ".act", ".drop", ".out", "")]
    assert len(paths) == 25 and all(row.error < 1e-5 for row in report.rows)
    assert "blocks.2.out" in str(report)


@pytest.mark.parametrize(
    ("fault", "path"),
    [
        ("eps", "blocks.1.norm"),
        ("between", "blocks.1.out"),
        ("residual", "blocks.1"),
        ("nan", ""),
        ("shape", ""),
        ("dtype", ""),
    ],
)
def test_the_first_mismatch_is_found(fault, path):
    report = compared(fault)
    assert not report.ok and report.first_mismatch == path
    assert ("so do its inputs" in str(report)) == (fault == "between")


def test_the_tolerance_can_be_set():
    assert compared("eps", tolerance=10).rows[6].ok


def test_functions_graphs_and_branches_are_compared_by_their_results():
    x = np.array([[1, -2]], np.float32)
    with oxtrace.trace() as g:
        g.output("y", g.input("x", example=x).relu())
    assert compare(g, torch.nn.ReLU(), x).ok
    assert not compare(oxtrace.abs, torch.relu, x).ok
    assert not compare(lambda x: None, torch.relu, x).ok

    class Branching(oxtrace.nn.Sequential):
        def forward(self, x):
            return oxtrace.cond(x.sum() < 0, self[0], oxtrace.neg, (x,))

    assert compare(Branching(oxtrace.nn.ReLU()), torch.nn.Sequential(torch.nn.ReLU()), x).ok
