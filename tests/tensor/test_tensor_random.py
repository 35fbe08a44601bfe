"""Seeded random expressions, indices, reshapes and in-place programs, against torch."""

import contextlib
import itertools
import math
import operator
import os
import random

import numpy as np
import onnx
import pytest
import torch
from against_torch import OPSETS, Traced, dtype_name, in_torch, sample

import oxtrace
from oxtrace import _core
from oxtrace._tensor import table

ROUNDS = int(os.environ.get("OXTRACE_ROUNDS", "1"))  # more of them search further
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def program(source):
    """A function of (T, x, y, ...) that runs the statements, and returns `out`."""
    code = compile(source, "<program>", "exec")

    def function(module, *tensors):
        names = {"T": module, **dict(zip("xyz", tensors, strict=False))}
        names |= dict(zip("abc", tensors[0].shape, strict=False))
        exec(code, names)
        return names["out"]

    return function


def agree(rng, source, dtypes, shapes, reference=None, choices=(0, 1, 1, 2, 3, 4, 5), tolerance=None):
    """Compares at random sizes of a, b and c, some of them symbolic. Returns how often torch took part."""
    function, opset, compared = program(source), rng.choice(OPSETS), 0
    fixed = {name: rng.choice(choices) for name in "abc" if rng.random() < 0.4}
    traced = None
    for _ in range(4):
        sizes = {name: rng.choice(choices) for name in "abc"} | fixed
        numbers = np.random.default_rng(rng.getrandbits(32))
        inputs = [
            sample(numbers, dtype, [sizes.get(dim, dim) for dim in shape])
            for dtype, shape in zip(dtypes, shapes, strict=True)
        ]
        expected = in_torch(reference or function, inputs)
        if expected is None:
            continue
        try:
            declared = [[fixed.get(dim, dim) for dim in shape] for shape in shapes]
            traced = traced or Traced(function, dtypes, declared, opset)
            traced.compare(inputs, expected, sizes, tolerance)
        except Exception as error:
            error.add_note(f"{source}\n{dtypes=} {shapes=} {fixed=} {sizes=} {opset=}")
            raise
        compared += 1
    return compared


def test_every_pair_of_dtypes_promotes_as_in_torch():
    operands = [*itertools.product(DTYPES, [(), (2,)]), True, 2, 2.5, np.float64(2.5)]
    with oxtrace.trace() as g:
        pairs = [
            (torch.ones(item[1], dtype=getattr(torch, item[0])), g.input(f"x{i}", *item))
            if isinstance(item, tuple)
            else (item, item)
            for i, item in enumerate(operands)
        ]
        for (left, ours_left), (right, ours_right) in itertools.product(pairs, pairs):
            if torch.is_tensor(left) or (torch.is_tensor(right) and not isinstance(left, np.generic)):
                for function in (operator.add, operator.mul, operator.truediv, operator.lt):
                    assert dtype_name(function(ours_left, ours_right)) == dtype_name(function(left, right))


def expression(rng, depth):
    if depth == 0:
        return rng.choice(["x", "y", "z", "x", "y"])
    left, right = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    right = rng.choice([right, right, "2", "3", "1", "0", "0.5", "True", "b"])
    left, right = rng.sample([left, right], 2)
    tensor = expression(rng, depth - 1)
    return rng.choice(
        [
            f"({left} {rng.choice(['+', '-', '*', '<', '<=', '==', '!=', '>', '&', '|', '^'])} {right})",
            f"({left} {rng.choice('+*')} {right})",
            f"({tensor} {rng.choice(['/', '//', '%'])} {rng.choice(['2', '3', '4', '(abs(z) % 4 + 1)'])})",
            f"T.where({tensor} > 0, {left}, {right})",
            f"{tensor}.{rng.choice(['neg()', 'abs()', 'sign()', 'sum(-1, True)', 'clamp(1, 3)', 'pow(2)'])}",
        ]
    )


@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_random_expressions(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(100):
        dtypes = rng.choices([dtype for dtype in DTYPES if "16" not in dtype or dtype == "int16"], k=3)
        # Whole numbers keep a rounding error from tipping a comparison.
        source = "x, y, z = (t.round() if t.is_floating_point() else t for t in (x, y, z))"
        source += f"\nout = {expression(rng, 3)}"
        shapes = [("a", "b"), rng.choice([("a", 1), ("b",), (2, 1, "b")]), rng.choice([(), ("b",)])]
        compared += agree(rng, source, dtypes, shapes)
    assert compared > 150


def bound(rng):
    return rng.choice(
        ["", "", "", str(rng.randint(-6, 6)), str(rng.randint(-2, 2)), "b", "b - 2", "-a", "c // 2"]
    )


def basic_item(rng, steps=(1, 1, 1, 2, 3)):
    step = rng.choice(steps)
    part = f"{bound(rng)}:{bound(rng)}" + f":{step}" * (step != 1)
    return rng.choice([part, part, part, ":", ":", "None", str(rng.randint(-2, 2)), "b - 1"])


def key(rng, advanced=(), **options):
    items = [
        rng.choice(advanced) if advanced and rng.random() < 0.5 else basic_item(rng, **options)
        for _ in range(rng.randint(1, 4))
    ]
    if rng.random() < 0.3:
        items.insert(rng.randint(0, len(items)), "...")
    return f"({', '.join(items)},)"[1:-1]


@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_basic_indices_with_any_step_work_as_in_numpy(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(100):
        index = key(rng, steps=(1, 1, 2, -1, -1, -2, -3))
        source = f"r = x[{index}] * 1\nx[{index}] = -r\nout = r, x"

        def in_numpy(_, x, source=source):
            return [torch.tensor(np.array(part)) for part in program(source)(np, x.numpy())]

        compared += agree(rng, source, ["float32"], [("a", "b", "c")], in_numpy)
    assert compared > 150


# No position comes twice, since torch does not say which of two writes wins.
ADVANCED = [
    "[0, 1]", "[1, 0]", "[-1]", "[[0], [1]]", "T.tensor([1, 0])", "T.arange(b)", "T.arange(a)[:, None]",
    "T.tensor(-1)", "y > 0", "y > 0", "x[:, :, 0] > 0", "x[0] > 0", "x > 0", "x[:, 0, 0] > 0",
    "[True, False]", "True", "z > 0", "z.long() * 0", "[]",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_advanced_indices_read_and_write(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(100):
        index = key(rng, ADVANCED)
        write = rng.choice(["= 7", "= z", "= r * 2", "+= 1.5", "= r[..., :1] + 1", "= r[:1] * 2"])
        source = f"r = x[{index}].clone()\nw = x.clone()\nw[{index}] {write}\nout = r, w"
        # Torch does not check an index if the result is empty; onnxruntime does.
        reference = program(source + "\nr.flatten()[0]" * ("arange" in index))
        compared += agree(
            rng, source, ["float32"] * 3, [("a", "b", "c"), ("b",), ()], reference, choices=(2, 2, 3, 3, 4)
        )
    assert compared > 100


@pytest.mark.parametrize("seed", range(3 * ROUNDS))
def test_random_reshapes(seed):
    rng = random.Random(seed)

    def shape(factors):
        factors = rng.sample(factors, len(factors)) if rng.random() < 0.4 else list(factors)
        cuts = sorted(rng.choices(range(len(factors) + 1), k=rng.randint(0, 3)))
        return ["*".join(factors[i:j]) or "1" for i, j in itertools.pairwise([0, *cuts, len(factors)])]

    for _ in range(100):
        first, second = shape(["a", "b", "c", "2"]), shape(["a", "b", "c", "2"])
        if rng.random() < 0.5:
            second[rng.randrange(len(second))] = "-1"
        source = f"r = x.reshape({', '.join(first)})\nout = r, r.reshape({', '.join(second)})"
        agree(rng, source, ["int32"], [("a", "b", "c", 2)])


VIEWS = """
    [0] [-1] [:,1:] [...,::2] [:,None] [1:,:-1] [...,1] .transpose(0,-1) .flatten() .reshape(-1) .contiguous()
    .view(-1) .clone() .detach() .data .float() .double() .to(T.float32) .unsqueeze(0) .chunk(2,-1)[1]
    .unbind(-1)[0] .mT .flatten(1) .split(1,-1)[0] .diagonal() .narrow(0,0,1) .movedim(0,-1) .flip(0) .mul(1)
    .add(1) .repeat(1,1,1,1) .roll(0,0) .expand(2,-1,-1,-1) [[0]] .unfold(0,1,1) .unflatten(-1,(1,-1))
    [None].squeeze(0) .clamp(min=-9) .reshape(2,-1)
"""
WRITES = [
    " += 1", " *= -2", ".add_(z)", ".zero_()", ".clamp_(min=0)", "[0] = 5", "[..., -1] += 3", "[1:] = z",
    ".fill_(4)", ".relu_()", "[[0]] = 8", "[0][0] = 6", "[..., :1].mul_(3)", ".masked_fill_({0} > 1, 9)",
    "[{0} < 0] = 0", ".copy_({0}.flip(0))", ".unsqueeze_(0)", ".transpose_(0, -1)",
]  # fmt: skip
REFUSALS = ("may share memory", "expanded view", "has views")


@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_a_write_shows_through_every_alias_or_raises(seed):
    rng, outcomes = random.Random(seed), []
    for _ in range(100):
        names, lines = ["x"], []
        for _ in range(rng.randint(3, 10)):
            name = rng.choice(names[-3:] if rng.random() < 0.7 else names)
            is_write = rng.random() < 0.4
            line = (
                name + rng.choice(WRITES).format(name)
                if is_write
                else f"t{len(names)} = {name}{rng.choice(VIEWS.split())}"
            )
            probe = program("\n".join([*lines, line, "out = x"]))
            if in_torch(probe, [torch.zeros(4, 5, 4), torch.zeros(()), torch.zeros(())]):
                lines.append(line)
                names += [] if is_write else [f"t{len(names)}"]
        source = "\n".join([*lines, f"out = [{', '.join(names)}]"])
        try:
            if agree(rng, source, ["float32"] * 3, [("a", "b", 4), (), ()], choices=(1, 1, 2, 5, 7)):
                outcomes.append(True)
        except oxtrace.TraceError as error:
            if any(refusal in str(error) for refusal in REFUSALS):
                outcomes.append(False)
            elif "number of parts" not in str(error):  # `unbind` of a symbolic size
                raise
    assert sum(outcomes) > max(0.75 * len(outcomes), 60)


PARTS = """
    [0] [1] [-1] [:,0] [:,1] [...,:2] [...,2:] [...,1:3] [...,-2:] [...,::2] [...,3:] [:1] [1:] [:-1]
    [:1,:,2:]
    .chunk(2,-1)[0] .chunk(2,-1)[1] .unbind(-1)[0] .unbind(-1)[3] .split([1,3],-1)[1] .mT[:,1] .mT[:,2]
    .expand(2,-1,-1,-1)[0] .expand(2,-1,-1,-1)[1] .unflatten(-1,(2,2))[...,0] .unflatten(-1,(2,2))[...,1,:]
"""
COPIES = ["", ".contiguous()", ".reshape(-1)", ".transpose(0,-1).contiguous()", ".contiguous()[None]"]


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
def test_a_write_to_one_part_shows_in_another_or_raises(seed):
    rng, agreed, parts = random.Random(seed), 0, PARTS.split()
    for _ in range(150):
        first = rng.randrange(len(parts))
        lines = [f"t{i} = x{rng.choice(parts[first : first + 4])}{rng.choice(COPIES)}" for i in range(3)]
        lines += [f"t{rng.randrange(3)}{write}" for write in rng.sample([" += 1", " *= 3", ".neg_()"], 2)]
        source = "\n".join([*lines, f"out = t{rng.randrange(3)}"])
        try:
            agreed += agree(rng, source, ["float32"], [("a", "b", 4)], choices=(1, 1, 2, 3))
        except oxtrace.TraceError as error:
            assert any(refusal in str(error) for refusal in REFUSALS), source
    assert agreed > 60


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
def test_random_einsum_equations(seed):
    rng, compared = random.Random(seed), 0
    sizes = {"i": "a", "j": "b", "K": 2, "z": 3}

    def with_ellipsis(letters):
        place = rng.randint(0, len(letters))
        return [*letters[:place], "...", *letters[place:]] if rng.random() < 0.5 else letters

    for _ in range(60):
        terms = [with_ellipsis(rng.sample(list(sizes), rng.randint(0, 3))) for _ in range(rng.randint(1, 3))]
        shapes = [
            [
                size
                for item in term
                for size in ([sizes[item]] if item in sizes else [2, 4][rng.randrange(3) :])
            ]
            for term in terms
        ]
        named = sorted({item for term in terms for item in term if item in sizes})
        output = " -> " + " ".join(with_ellipsis(rng.sample(named, rng.randint(0, len(named)))))
        equation = ",".join(map("".join, terms)) + rng.choice([output, output, ""])
        source = f"out = T.einsum({equation!r}, {', '.join('xyz'[: len(terms)])})"
        compared += agree(rng, source, ["float64"] * len(terms), shapes, choices=(1, 2, 3))
    assert compared > 200


# Pieces of the patterns that onnxruntime's optimizer rewrites.
STEPS = """
    u.relu(); u.clamp(1, 3); u.clamp(-3, -1); u * 2; u / 4; u * v; u + v; u.long(); u.float(); u.double()
    u.bool().int(); T.where(~(u > 0), u, v); u.transpose(0, 1); u.mT; u.movedim(0, -1); u @ u.mT
    u @ u.new_ones(u.shape[-1], 3) + 1; u.flatten(1); u.reshape(u.shape[::-1]); u.view_as(v); u[None]; u[-1]
    u[..., 0] + u[..., 1]; u[..., :2] * u[..., -2:]; T.stack(u.unbind(-1)[::-1]); u[:, 1:]; u.flip(0)
    u[T.arange(1, u.shape[0], 2)]; u[:, T.arange(u.shape[1] - 1, -1, -1)]; u[:1].expand_as(u)
    u.repeat_interleave(2, 1); T.zeros_like(u) + v; u.sum(0, True); T.cat([u, v], -1)
"""


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
def test_chains_of_methods_survive_the_optimizer(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(100):
        lines = ["u, v = x, y"]
        for step in rng.choices(STEPS.strip().replace("\n", ";").split(";"), k=6):
            line = f"u, v = {step}, {rng.choice('uv')}"
            if in_torch(program("\n".join([*lines, line, "out = u"])), [torch.zeros(2, 4, 4)] * 2):
                lines.append(line)
        source = "\n".join([*lines, "out = u"])
        try:
            compared += agree(rng, source, ["int32"] * 2, [("a", "b", 4)] * 2, choices=(1, 2, 4, 4))
        except oxtrace.TraceError as error:
            if "number of parts" not in str(error):  # `unbind` of a symbolic size
                raise
    assert compared > 150


@pytest.mark.parametrize("opset", [13, 28])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integers_are_exact_over_their_whole_range(dtype, opset):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    edges = [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1, 2, 7]
    x = torch.tensor(np.array([*edges, *rng.integers(limits.min, limits.max, 56)], dtype))
    y = torch.tensor(
        rng.integers(limits.min, limits.max, 64).astype(dtype)
        >> rng.integers(0, limits.bits, 64).astype(dtype)
    )
    y[(y == 0) | (y == -1)] = 3
    source = """out = (
        x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x // 3, x // 4, x % 5, x & y, x | y, x ^ y,
        ~x, x >> 3, x << 3, x >> (y % 70), x << (y % 70), x.maximum(y), x.clamp(max=5), x * y, x ** 3,
        (x >> 7).sum(), x.cumsum(0), x.view(8, 8).prod(0), x.prod(), (x % 4) ** (y % 5),
        (x.long() % 4) ** (y.long() % 40), x.amax(), x.argmin()
    )"""
    Traced(program(source), [dtype] * 2, [[64]] * 2, opset).compare([x, y], in_torch(program(source), [x, y]))


def test_floats_keep_their_special_values():
    values = [0.0, -0.0, 1.0, -1.0, 0.1, -5.5, 2.0, 1e-10, -1e-10, 1e20, math.inf, -math.inf, math.nan]
    x, y = torch.cartesian_prod(torch.tensor(values), torch.tensor(values)).unbind(1)
    source = """out = (
        x % y, x.fmod(y), x // 0.1, x.clamp(-9, 9) // y, x.atan2(y), x.log1p(), x.expm1(), x.trunc(),
        x.clamp(min=0), x.clamp(max=1), x.nan_to_num(), x.isfinite(), x.hypot(2 * y.sin().nan_to_num()),
        x.logaddexp(y), x.maximum(y), x.fmax(y), x / -0.0, x != y, x.isclose(y), x.abs().log2(), x.bool(),
        x.log1p() / x, x.expm1() / x, x * 0, (x + 0).reciprocal(), x.relu()
    )"""
    Traced(program(source), ["float32"] * 2, [["n"]] * 2).compare(
        [x, y], in_torch(program(source), [x, y]), {"n": len(x)}
    )


@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_any_call_records_a_graph_or_raises_an_ordinary_error(seed):
    rng, recorded = random.Random(seed), 0
    methods = [*sorted(table.METHODS), *sorted(_core.LOWERED) * 3, *["__getitem__", "__setitem__"] * 40, "to"]
    for _ in range(40):
        with oxtrace.trace(opset=rng.choice([7, 11, *OPSETS])) as g:
            shapes = [[], [0], [1], [2, 3], ["n", 3], ["n", 1, "m"], [1] * 64, None]
            tensors = [g.input(f"x{i}", rng.choice(DTYPES), shape) for i, shape in enumerate(shapes)]
            n = tensors[4].shape[0]
            plain = [
                0,
                0,
                1,
                1,
                -1,
                -1,
                2,
                3,
                -3,
                64,
                2**63 - 1,
                -(2**63),
                2**70,
                0.5,
                math.nan,
                True,
                None,
                ...,
                "a",
                n,
                n - 2,
            ]

            def argument(depth=0, tensors=tensors, plain=plain):
                kind = rng.random()
                if kind < 0.25 and depth < 2:
                    items = [argument(depth + 1) for _ in range(rng.randrange(4))]
                    return slice(*items) if items and kind < 0.1 else tuple(items)
                return rng.choice(tensors if kind < 0.45 else plain)

            for _ in range(150):
                name, args = rng.choice(methods), [argument() for _ in range(rng.randrange(4))]
                if name in ("tensor_split", "diff"):  # these loop over a count, however large
                    continue
                with contextlib.suppress(
                    oxtrace.TraceError, TypeError, ValueError, IndexError, ArithmeticError
                ):
                    if hasattr(oxtrace.Tensor, name):
                        result = getattr(oxtrace.Tensor, name)(rng.choice(tensors), *args)
                    else:
                        result = _core.LOWERED[name](*args)
                    if isinstance(result, oxtrace.Tensor):
                        tensors.append(result)
                        if result.shape is not None:
                            g.output(f"y{recorded}", result)
                            recorded += 1
        if g.outputs:
            assert onnx.ModelProto.FromString(g.to_bytes()).graph.output
    assert recorded > 300
