"""In a runtime that does not check indices, a broken guard leaves impossible values, or fails in a trap."""

import numpy as np
import onnx
import pytest
import remote_runtime
from support import op_types

import oxtrace
from oxtrace import nn, op

IDS = np.array([[1, 2, 3]])


def unchecked(g, **feeds):
    """Runs the model with tables so long that no guard's index is out of range."""
    model = g.to_proto()
    onnx.checker.check_model(model, full_check=True)
    bodies = [attribute.g for node in model.graph.node for attribute in node.attribute]
    for node in (node for graph in (model.graph, *bodies) for node in graph.node):
        if node.op_type == "Gather" and ("guard: " in node.name or "guarded: " in node.name):
            dtype = np.int32 if "guard: " in node.name else np.int64
            node.input[0] = f"table for {node.name}"
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(99, dtype), node.input[0]))
    return remote_runtime.local_session(model.SerializeToString(), False).run(None, feeds)


def language_model(vocabulary, has_bias=True):
    embed, head = nn.Embedding(9, 16), nn.Linear(16, vocabulary, has_bias)
    for weight in *embed.parameters(), *head.parameters():
        weight.data = np.random.default_rng(0).normal(size=weight.shape).astype(np.float32)
    with oxtrace.trace() as g:
        hidden = embed(g.input("ids", np.int64, ["b", oxtrace.Dim("n", max=3)])[:, :3]).tanh()
        g.output("logits", head(hidden))
        g.output("hidden", hidden)
        g.output("peak", hidden.amax(-1))
    return g


ROUTES = {
    "traced": lambda g: g,
    "reloaded": lambda g: oxtrace.load(g.to_bytes()).extract(["logits", "hidden", "peak"]),
    "optimized": lambda g: oxtrace.load(g.to_bytes()).optimize(),
    "quantized": lambda g: g.quantize("int8"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("vocabulary", [4, 500])
def test_no_output_is_finite(route, vocabulary):
    g = ROUTES[route](language_model(vocabulary))
    assert all(np.isfinite(y).all() for y in unchecked(g, ids=IDS))
    for ids in -IDS, np.tile(IDS, 2):
        assert not any(np.isfinite(y).any() for y in unchecked(g, ids=ids))


@pytest.mark.parametrize("route", ROUTES)
def test_wide_logits_are_not_copied(route):
    g = ROUTES[route](language_model(500))
    assert g.values["logits"].producer.op_type == "Add"
    assert [node.name for node in g.nodes] == [node.name for node in g.to_proto().graph.node]
    assert op_types(oxtrace.load(g.to_bytes()).extract(["logits", "hidden", "peak"])).count(
        "Div"
    ) == op_types(g).count("Div")


def looked_up(ids):
    return nn.functional.embedding(ids, np.arange(18, dtype=np.float32).reshape(9, 2)).sum(-1)


def traced(function):
    with oxtrace.trace() as g:
        g.output("y", function(g.input("ids", np.int64, ["b", "n"])))
    return g


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_are_hugely_negative(dtype):
    g = traced(lambda ids: looked_up(ids).argmax(-1).to(dtype))
    for variant in g, oxtrace.load(g.to_bytes()).optimize():
        assert unchecked(variant, ids=IDS)[0].tolist() == [2]
        assert unchecked(variant, ids=-IDS)[0] < -1e9
        assert "Range" not in op_types(variant)


def asserted(ids):
    oxtrace._core.guard(ids > 0, "ids > 0")
    return ids.float()


def in_branch(function):
    return lambda ids: op.If(ids.sum() != 0, then_branch=lambda: function(ids), else_branch=ids.float)


def in_loop(function):
    return lambda ids: op.Loop(
        2, True, ids.float(), body=lambda _, more, total: (more, total + function(ids))
    )


TRAPPED = {
    "bool": lambda ids: looked_up(ids) > 5,
    "check in a branch": in_branch(looked_up),
    "check in a loop": in_loop(looked_up),
    "called in a loop": in_loop(oxtrace.load(traced(looked_up).to_bytes())),
    "guard in a branch": in_branch(asserted),
    "guard in a loop": in_loop(asserted),
}


@pytest.mark.parametrize("kind", TRAPPED)
def test_what_cannot_show_it_fails(kind):
    g = traced(TRAPPED[kind])
    assert g.to_bytes() == g.to_bytes()
    expected = g.run({"ids": IDS})["y"]
    for variant in g, g.optimize(), oxtrace.load(g.to_bytes()).optimize():
        assert variant.to_bytes().count(b"\x22\x05Range") == 1  # the op's name in a node
        np.testing.assert_array_equal(unchecked(variant, ids=IDS)[0], expected)
        with pytest.raises(Exception, match="Expand"):
            unchecked(variant, ids=-IDS)
        with pytest.raises(Exception, match=r"guard(ed)?: "):
            remote_runtime.local_session(variant.to_bytes(), True).run(None, {"ids": -IDS})


def test_a_check_that_is_not_used_spoils_nothing():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [4, 2])
        nn.functional.embedding(g.input("ids", np.int64, ["n"]), x)
        g.output("y", -x)
    assert op_types(g) == ["Neg"]
