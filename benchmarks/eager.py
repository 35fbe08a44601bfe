"""Computing while tracing, and outside a trace: beside onnxscript's eager mode and a ready session."""

from __future__ import annotations

import numpy as np
import onnxruntime
import timing
from onnxscript import opset21

import oxtrace
from oxtrace import op

CALLS = 100
RNG = np.random.default_rng(0)


def against_onnxscript() -> None:
    timing.heading("A repeated op on small arrays, outside a trace (times are per call)")
    x, w = RNG.standard_normal((2, 8, 8), np.float32)
    image, kernel = RNG.standard_normal((2, 4, 4, 3, 3), np.float32)
    calls = {
        "Add": lambda ops: ops.Add(x, w),
        "Softmax": lambda ops: ops.Softmax(x, axis=0),
        "Conv": lambda ops: ops.Conv(image, kernel, pads=[1, 1, 1, 1]),
    }
    for name, call in calls.items():
        np.testing.assert_allclose(call(op), call(opset21).value, atol=1e-5)
        times = timing.best_times(
            {
                "ours": lambda call=call: [call(op) for _ in range(CALLS)],
                "theirs": lambda call=call: [call(opset21) for _ in range(CALLS)],
            }
        )
        timing.faster(f"{name}: faster than onnxscript", times["ours"] / CALLS, times["theirs"] / CALLS, 10)


def against_a_session() -> None:
    timing.heading("Over a ready onnxruntime session")
    for size in 8, 1024:
        x = RNG.standard_normal((size, size), np.float32)
        with oxtrace.trace() as g:
            a = g.input("x", np.float32, x.shape)
            g.output("y", op.MatMul(a, a))
        session = onnxruntime.InferenceSession(g.to_bytes())
        times = timing.best_times(
            {
                "op.MatMul": lambda x=x: op.MatMul(x, x),
                "g.run": lambda g=g, x=x: g.run({"x": x}),
                "session": lambda session=session, x=x: session.run(None, {"x": x}),
            }
        )
        for name in "op.MatMul", "g.run":
            timing.costs(f"{name}, {size} by {size}", times[name], times["session"])


def chain(length: int, *, looks: bool = False, eager: bool = False) -> None:
    with oxtrace.trace(eager=eager) as g:
        x = g.input("x", example=np.ones((8, 8), np.float32))
        for i in range(length):
            x = x + i if i % 2 else x.tanh()
            if looks:
                x.numpy()


def scaling() -> None:
    timing.heading("Values while tracing (times are per value)")
    times = timing.best_times(
        {
            "1,000": lambda: chain(1000, looks=True),
            "10,000": lambda: chain(10_000, looks=True),
            "eager": lambda: chain(1000, eager=True),
        }
    )
    each = times["1,000"] / 1000
    timing.costs("looking at each of 10,000, over each of 1,000", times["10,000"] / 10_000, each, 1.5)
    timing.costs("eager mode, over looking at each", times["eager"] / 1000, each)


def main() -> None:
    against_onnxscript()
    against_a_session()
    scaling()


if __name__ == "__main__":
    main()
