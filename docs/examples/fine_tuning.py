"""Traces a model, trains it in PyTorch, writes the weights back, and runs it in onnxruntime."""

import numpy as np
import torch
from numpy.typing import NDArray

import oxtrace
from oxtrace import Graph


def build() -> Graph:
    """A torch backbone under a head that is written here."""
    torch.manual_seed(0)
    backbone = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.BatchNorm1d(16), torch.nn.Tanh()).eval()
    with oxtrace.trace("rings") as g:
        features = oxtrace.torch.wrap(backbone, name="backbone")(g.input("points", np.float32, ["n", 2]))
        g.output("logits", features @ g.parameter("head.weight", np.zeros((16, 2), np.float32)))
    return g


def rings(count: int, seed: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Points, and whether each lies outside the unit circle."""
    points = np.random.default_rng(seed).standard_normal((count, 2), np.float32)
    return points, (np.linalg.norm(points, axis=1) > 1).astype(np.int64)


def fine_tune(g: Graph, steps: int = 200) -> None:
    module = oxtrace.torch.to_module(g)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.03)
    points, labels = map(torch.from_numpy, rings(512, seed=0))
    for _ in range(steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(points), labels).backward()
        optimizer.step()
    g.load_state_dict(module.state_dict())


def accuracy(g: Graph) -> float:
    points, labels = rings(1000, seed=1)
    return float((g(points).argmax(1) == labels).mean())


if __name__ == "__main__":
    g = build()
    print(f"before: {accuracy(g):.0%}")
    fine_tune(g)
    g.save("rings.onnx")
    print(f"after: {accuracy(oxtrace.load('rings.onnx')):.0%}")
