import numpy as np
import pytest
from support import checked, dims, op_types, run

import oxtrace
from oxtrace import op

F = np.float32


def adder(amount):
    @oxtrace.function
    def block(x):
        return op.Add(x, amount)

    return block


def test_calls_share_a_definition_by_body_and_never_by_name():
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n"])
        g.output("y", adder(10)(adder(100)(adder(10)(x))))
    assert op_types(g) == ["block", "block_1", "block"]
    assert len(checked(g).functions) == 2
    assert run(g, x=F([0, 1])).tolist() == [120, 121]


def test_captured_tensors_and_weights_become_inputs():
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n", 2])
        shift = op.Neg(x)

        @oxtrace.function
        def layer(h, index):
            op.Add(h, g.parameter("unused", F([1])))
            return op.Add(op.MatMul(h, g.parameter(f"w{index}", (index + 2) * np.eye(2, dtype=F))), shift)

        g.output("y", layer(layer(x, 0), index=1))
    model = checked(g)
    assert [len(f.input) for f in model.functions] == [3]
    assert [t.name for t in model.graph.initializer] == ["w0", "w1"]
    assert run(g, x=F([[1, 2]])).tolist() == [[2, 4]]


def test_each_call_has_its_own_shapes():
    @oxtrace.function(name="Rows")
    def rows(x):
        return {"flat": op.Reshape(x, [x.shape[0], 1, -1]), "count": x.shape[0]}

    with oxtrace.trace() as g:
        a, b = g.input("a", F, ["n", 4]), g.input("b", np.int32, ["m", 6])
        op.Reshape(a, [a.shape[0], 1, -1])
        first, second = rows(a), rows(b)
        assert (dims(first["flat"]), dims(second["flat"])) == (("n", 1, 4), ("m", 1, 6))
        g.output("y", op.Mul(first["flat"], second["count"]))
        g.output("z", second["flat"])
    assert [(f.name, len(f.input)) for f in checked(g).functions] == [("Rows", 1)]
    assert run(g, a=np.ones((1, 4), F), b=np.ones((3, 6), np.int32))[0].tolist() == [[[3] * 4]]


def test_functions_nest_with_each_other_and_with_control_flow():
    @oxtrace.function
    def outer(x, p):
        return oxtrace.cond(p, lambda: adder(1)(x), lambda: op.Mul(x, 3)), x

    with oxtrace.trace(opset=13) as g:
        x, p = g.input("x", F, [1]), g.input("p", bool, [])
        y = oxtrace.fori_loop(0, 2, lambda i, v: outer(v, p)[0], adder(1)(x))
        g.output("y", op.Add(*outer(y, p)))
    model = checked(g)
    assert (model.ir_version, len(model.functions)) == (8, 2)
    assert run(g, x=F([1]), p=True).tolist() == [9]
    assert run(g, x=F([1]), p=False).tolist() == [72]


def test_a_definition_made_in_a_failed_body_is_made_again():
    with oxtrace.trace() as g:
        x = g.input("x", F, [1])
        with pytest.raises(ZeroDivisionError):
            oxtrace.cond(g.input("p", bool, []), lambda: (adder(1)(x), 1 / 0), lambda: x)
        adder(2)(x)
        g.output("y", adder(1)(x))
    assert len(checked(g).functions) == 1
    assert run(g, x=F([1]), p=True).tolist() == [2]


def test_mistakes():
    @oxtrace.function
    def endless(x):
        return endless(x)

    with oxtrace.trace() as g:
        x = g.input("x", F, [1])
        with pytest.raises(oxtrace.TraceError, match="nested"):
            endless(x)
        with pytest.raises(oxtrace.TraceError, match="returns no tensor"):
            oxtrace.function(lambda v: None)(x)
        g.output("y", x)
    assert op_types(g) == ["Identity"]


def test_views_of_a_literal_work_inside_a_function():
    @oxtrace.function
    def block(v):
        table = oxtrace.tensor([[1.0, 2.0], [3.0, 4.0]])
        column = table.t()[0]
        table += v
        column[1] = 0
        return table + table.t().reshape(4)[1:3] + column

    with oxtrace.trace() as g:
        g.output("y", block(g.input("x", np.float32, [2])))
    assert run(g, x=np.float32([10, 20])).tolist() == [[22, 44], [11, 46]]


def test_a_function_may_equal_an_unused_one_inside_it():
    inner = oxtrace.function(lambda v: -v, name="f")
    outer = oxtrace.function(lambda v: (inner(v), -v)[1], name="f")
    with oxtrace.trace() as g:
        g.output("y", outer(g.input("x", np.float32, [])))
    assert run(g, x=np.float32(2)) == -2
