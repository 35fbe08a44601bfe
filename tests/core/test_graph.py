"""A trace's interface and life, and what the written model holds."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import mask_decoder
import numpy as np
import onnx
import pytest
from support import checked, dims, op_types, run

import oxtrace
from oxtrace import TraceError, ValueType, op

F = np.float32


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE).stdout


def test_blocks_from_one_factory_keep_their_own_bodies_and_weights():
    rng = np.random.default_rng(1)
    weights = mask_decoder.random_weights(rng)
    g = mask_decoder.build(weights)
    assert op_types(g).count("Conv") == 5 and not g.to_proto().functions
    features = rng.standard_normal((1, 256, 5, 3), F)
    np.testing.assert_allclose(run(g, features=features), mask_decoder.in_numpy(weights, features), atol=1e-4)


def test_inputs():
    with oxtrace.trace() as g:
        assert dims(g.input("a", F, [oxtrace.Dim("n"), "n", np.int32(2), "n + 1"])) == ("n", "n", 2, "n + 1")
        assert len(set(dims(g.input("b", F, [None, None])))) == 2
        assert g.input("c", F).shape is None
        d = g.input("d", example=np.ones((2, 3), np.int32))
        assert (d.dtype, d.shape, d.ndim, d.name) == (np.int32, (2, 3), 2, "d")
        for name, shape in [
            ("a", []),
            ("", []),
            (1, []),
            ("e", [-1]),
            ("e", [1.0]),
            ("e", "ab"),
            ("e", [1] * 65),
        ]:
            with pytest.raises(TraceError):
                g.input(name, F, shape)
    assert list(g.inputs) == ["a", "b", "c", "d"]


def test_sequences_optionals_and_maps_are_declared_by_value_types():
    row = ValueType.tensor(F, [2])
    types = [ValueType.sequence(row), ValueType.optional(row), ValueType.map(str, ValueType.tensor(F, []))]
    with oxtrace.trace() as g:
        sequence, optional, _ = (g.input(f"x{i}", type_) for i, type_ in enumerate(types))
        g.output("y", op.Add(op.SequenceAt(sequence, 0), op.OptionalGetElement(optional)))
    model = checked(g)
    with oxtrace.trace() as again:
        copies = [str(again.input(value.name, value.type).value_type) for value in model.graph.input]
    assert copies == ["sequence(float32[2])", "optional(float32[2])", "map(object, float32[])"]


def test_an_output_may_be_an_input_a_constant_or_have_several_names():
    with oxtrace.trace() as g:
        x = g.input("x", F, [1])
        y = op.Neg(x)
        for name, value in {"a": x, "b": y, "c": y, "d": 2.5, "x": x, "e": g.parameter("w", F([7]))}.items():
            g.output(name, value)
        for name in ("a", "x", "w"):
            with pytest.raises(TraceError, match=f"'{name}'"):
                g.output(name, x)
    assert (list(g.inputs), list(g.outputs)) == (["x"], list("abcdxe"))
    assert [value.item() for value in run(g, x=F([1]))] == [1, -1, -1, 2.5, 1, 7]


def test_names_are_scoped_and_never_those_that_the_user_took():
    def build(taken):
        with oxtrace.trace() as g:
            x = g.input("x", F, [2])
            with oxtrace.scope("block"), oxtrace.scope("é"):
                halves = op.Split(op.Add(x, 1), num_outputs=2)
            g.output("y", oxtrace.fori_loop(0, 1, lambda i, v: op.Add(v, halves[1]), halves[0]))
            for name in taken:
                g.output(name, x)
        assert halves[1].name in checked(g).graph.node[1].output
        return g

    graph = build([]).to_proto().graph
    assert graph.node[0].name.startswith("block/é/Add")
    names = [v.name for v in (*graph.value_info, *graph.initializer, *graph.node[2].attribute[0].g.input)]
    assert run(build([*names, names[0] + "_"]), x=F([1, 2]))[0].tolist() == [5]


def test_what_is_unused_is_dropped_and_all_else_has_its_type():
    with oxtrace.trace("net") as g:
        x = g.input("x", F, ["n", 4])
        oxtrace.opset("com.microsoft", 1).Gelu(op.Mul(x, g.parameter("unused", F([2]))))
        g.output("y", op.Neg(op.Concat(x, x, axis=0)))
        g.metadata["author"] = "é"
    model = checked(g)
    assert (model.graph.name, op_types(g), len(model.opset_import)) == ("net", ["Concat", "Neg"], 1)
    assert not model.graph.initializer
    assert [d.dim_param or d.dim_value for d in model.graph.value_info[0].type.tensor_type.shape.dim] == [
        "2*n",
        4,
    ]
    assert [(entry.key, entry.value) for entry in model.metadata_props] == [("author", "é")]


@pytest.mark.parametrize(
    ("opset", "value", "ir_version"),
    [(7, None, 3), (7, F(1), 4), (13, None, 7), (18, None, 8), (21, None, 10), (23, None, 11)],
)
def test_the_ir_version_is_the_lowest_that_will_do(opset, value, ir_version):
    with oxtrace.trace(opset=opset) as g:
        g.output("y", op.Relu(g.input("x", F, []) if value is None else value))
    assert checked(g).ir_version == ir_version


def test_the_bytes_are_the_same_on_every_run_and_hold_no_path():
    code = f"""
import sys, numpy as np
sys.path.append({os.path.dirname(mask_decoder.__file__)!r})
import mask_decoder as m
sys.stdout.buffer.write(m.build(m.random_weights(np.random.default_rng(0))).to_bytes())"""
    first, second = (python(code, PYTHONHASHSEED=seed) for seed in "12")
    assert first == second and b"mask_decoder.py" not in first


def test_import_loads_nothing_but_the_package():
    code = "import sys, numpy; old = set(sys.modules); import oxtrace; oxtrace.trace()\n"
    code += "print(*set(sys.modules) - old)"
    packages = {name.partition(".")[0] for name in python(code).decode().split()}
    assert packages - sys.stdlib_module_names - {"numpy"} == {"oxtrace"}


def test_traces_nest_and_stay_independent():
    with oxtrace.trace("outer") as outer:
        x = outer.input("x", F, ["n"])
        with oxtrace.trace("inner") as inner:
            z = inner.input("z", F, x.shape)
            for escaped in (x, x.shape[0]):
                with pytest.raises(TraceError, match="'outer'"):
                    op.Add(z, escaped)
            inner.output("y", op.Relu(z))
        outer.output("y", op.Neg(x))
    assert (op_types(outer), op_types(inner)) == (["Neg"], ["Relu"])
    for late in (
        lambda: outer.input("w", F, []),
        lambda: outer.output("w", x),
        outer.__enter__,
        lambda: op.Neg(x),
    ):
        with pytest.raises(TraceError):
            late()


def test_the_active_trace_is_per_thread_and_per_task():
    def steps(count):
        with oxtrace.trace() as g:
            x = g.input("x", F, [])
            for _ in range(count):
                x = op.Neg(x)
                yield
            g.output("y", x)
        yield len(op_types(g))

    async def task(count):
        for result in steps(count):  # noqa: B007
            await asyncio.sleep(0)
        return result

    async def tasks():
        return await asyncio.gather(*map(task, (3, 5, 7)))

    assert asyncio.run(tasks()) == [3, 5, 7]
    counts = [20_000, 20_001, 20_002]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda count: list(steps(count))[-1], counts)) == counts


def test_long_graphs_need_no_recursion():
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n"])
        for _ in range(30):
            x = op.Add(op.Neg(x), op.Abs(x))
        for _ in range(1_000_000):
            x = op.Neg(x)
        g.output("y", x)
    assert len(onnx.load_from_string(g.to_bytes()).graph.node) == 1_000_090
