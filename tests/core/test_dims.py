"""Symbolic sizes: what they simplify to, what can be proved of them, and their text."""

import operator
import random

import numpy as np
import pytest

import oxtrace
from oxtrace import Dim, sym_max, sym_min

INT64_MAX = 2**63 - 1


@pytest.fixture(autouse=True)
def g():
    with oxtrace.trace() as graph:
        yield graph


def build(source):
    """Evaluates Python source in which each name is a Dim. Only `one` is known to be at least 1."""
    code = compile(source, "<size>", "eval")
    dims = {name: Dim(name, min=int(name == "one")) for name in code.co_names}
    return eval(code, dims | {"min": sym_min, "max": sym_max})


def read(g, text):
    return g.input(f"x{len(g.inputs)}", np.float32, [text]).shape[0]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("(4*n) // 2", "2*n"),
        ("(6*n + 5) // 4", "(3*n) // 2 + 1"),
        ("(h - 1) // 2 + 1", "(h + 1) // 2"),
        ("-(-h // 2)", "(h + 1) // 2"),
        ("h - h // 2", "(h + 1) // 2"),
        ("(h + h % 2) // 2", "(h + 1) // 2"),
        ("n // 2 // 3", "n // 6"),
        ("n // k // 2", "n // (2*k)"),
        ("n // 2 + (n + 1) // 2", "n"),
        ("(a*b + r) // b", "a + r // b"),
        ("(a*a - b*b) // (a + b)", "a - b"),
        ("6*b*t // (4*b)", "(3*t) // 2"),
        ("3*n*(a + b) // (2*a + 2*b)", "(3*n) // 2"),
        ("3*(n // 3) + n % 3", "n"),
        ("k*(n // k) + n % k", "n"),
        ("(8*n + m) % 4", "m % 4"),
        ("n % 8 % 4", "n % 4"),
        ("n + (8 - n % 8) % 8", "8*((n + 7) // 8)"),
        ("min(min(n, 5), 7)", "min(n, 5)"),
        ("max(min(n, 5), 0)", "min(n, 5)"),
        ("min(n, min(n, 5))", "min(n, 5)"),
        ("max(n, min(n, k))", "n"),
        ("max(max(n - 1, 0) - 1, 0)", "max(n - 2, 0)"),
        ("n - min(n, 1)", "max(n - 1, 0)"),
        ("min(n, k) + max(n - k, 0)", "n"),
        (f"min(n, {INT64_MAX})", "n"),
        (f"min(past + seq, {INT64_MAX})", "past + seq"),
        ("seq + past", "past + seq"),
        ("t*b*2", "2*b*t"),
        ("1 - a + z", "z - a + 1"),
        ("5 - n", "5 - n"),
        ("n // 2 * 2", "2*(n // 2)"),
        ("-(n // 3)", "-(n // 3)"),
        ("min(5, min(z, a))", "min(a, z, 5)"),
    ],
)
def test_simplifies_and_prints(source, text):
    assert str(build(source)) == text


@pytest.mark.parametrize(
    ("source", "number"),
    [
        ("n - n", 0),
        ("n*k % k", 0),
        ("(2*n + 1) % 2", 1),
        ("n % k // k", 0),
        ("min(n, 5) // 6", 0),
        ("b*(past + seq)*64 // (b*(past + seq)*8)", 8),
        ("max(n, 1) - max(n - 1, 0)", 1),
        (f"max(n - {INT64_MAX}, 0)", 0),
    ],
)
def test_what_cancels_is_an_int(source, number):
    result = build(source)
    assert type(result) is int
    assert result == number


@pytest.mark.parametrize(
    "claim",
    [
        "min(n, 5) <= n",
        "min(n, 5) <= min(n, 7)",
        "n // 2 <= n",
        "n // k <= n",
        "k*(n // k) <= n",
        "max(n - 1, 0) <= n",
        "n - n // 3 >= 0",
        "n % k < k",
        "2*n != 2*m + 1",
        "one*t >= t",
        "b*min(n, 5) <= b*n",
        "max(n, 1) - 1 == max(n - 1, 0)",
    ],
)
def test_proves(claim):
    assert build(claim) is True


@pytest.mark.parametrize("claim", ["n < m", "n // 2 < n", "b*t >= t", "n % k == n", "min(n, 5) == n"])
def test_leaves_open_what_depends_on_the_values(claim):
    with pytest.raises(oxtrace.TraceError):
        bool(build(claim))


def test_bounds_decide():
    n = Dim("n", min=8, max=15)
    assert [str(size) for size in (n // 8, n % 8, sym_min(n, 20), sym_max(n, 20))] == [
        "1",
        "n - 8",
        "n",
        "20",
    ]


def sliced(size, start, stop):
    def position(index):
        return sym_min(index, size) if index >= 0 else sym_max(size + index, 0)

    return sym_max(position(stop) - position(start), 0)


@pytest.mark.parametrize(
    ("layer", "count", "text"),
    [
        (lambda n: (n + 2 - 3) // 2 + 1, 40, f"(n + {2**40 - 1}) // {2**40}"),
        (lambda n: sym_max((n - 3) // 2 + 1, 0), 40, f"max((n + 1) // {2**40} - 1, 0)"),
        (lambda n: 2 * ((n - 1) // 2 + 1), 100, "2*((n + 1) // 2)"),
        (lambda n: n + (7 - n % 7) % 7, 100, "7*((n + 6) // 7)"),
        (lambda n: sliced(n, 1, INT64_MAX), 100, "max(n - 100, 0)"),
        (lambda n: sliced(n, 1, -1), 100, "max(n - 200, 0)"),
        (lambda n: sliced(n, 0, 3) + sliced(n, 3, INT64_MAX), 100, "n"),
    ],
)
def test_stays_small_through_many_layers(layer, count, text):
    size = Dim("n")
    for _ in range(count):
        size = layer(size)
    assert str(size) == text


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("seq+past", "past + seq"),
        (" ( h-1 )//2+1 ", "(h + 1) // 2"),
        ("2*n-m", "2*n - m"),
        ("größe*2", "2*größe"),
        ("min(z,a,5)", "min(a, z, 5)"),
    ],
)
def test_reads_any_spacing(g, text, printed):
    assert str(read(g, text)) == printed


@pytest.mark.parametrize(
    "text",
    [
        "batch-size",
        "batch size",
        "-1",
        "-n",
        "3d",
        "n +",
        "n / 2",
        "n // 0",
        "f(n)",
        "9" * 30,
        "(" * 5000 + "n",
    ],
    ids=lambda text: text[:12],
)
def test_other_text_is_one_name(g, text):
    size = read(g, text)
    assert str(size) == text
    assert str(2 * size) == f"2*'{text}'"
    assert read(g, str(2 * size)) - size - size == 0


def test_a_hyphen_between_known_symbols_subtracts(g):
    total, past = read(g, "total"), read(g, "past")
    assert read(g, "total-past") + past - total == 0


def test_a_failed_parse_leaves_no_symbols(g):
    read(g, "batch + size +")
    assert str(2 * read(g, "batch-size")) == "2*'batch-size'"


def test_a_dimension_named_minus_one_is_not_the_number(g):
    read(g, "-1")
    assert eval(str(read(g, "(-1) % k")), {"k": 5}) == 4


def test_fresh_names_never_alias_a_users(g):
    read(g, "unk_0")
    fresh = read(g, None)
    assert str(fresh) == "unk_1"
    assert str(read(g, "unk_1") - fresh) == "unk_1 - unk_2"


OPERATIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (sym_min, min),
    (sym_max, max),
]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def apply(function, a, b):
    """None stands for a value that a division by zero has left undefined."""
    if a is None or b is None or (b == 0 and function in (operator.floordiv, operator.mod)):
        return None
    return function(a, b)


def random_sizes(rng):
    """Returns points, each a value for every symbol, and pairs of a size and its true value at each point."""
    points = [{} for _ in range(24)]
    leaves = []
    for name in "abc":
        low = rng.choice([0, 0, 1, 3])
        high = rng.choice([None, None, low + rng.randrange(1, 12)])
        for point in points:
            point[name] = rng.randint(low, high or low + rng.choice([1, 9, 200]))
        leaves.append((Dim(name, min=low, max=high), [point[name] for point in points]))
    leaves += [(number, [number] * len(points)) for number in rng.sample(range(-3, 9), 4)]
    sizes = list(leaves)
    for _ in range(30):
        (a, a_values), (b, b_values) = rng.sample([rng.choice(sizes[-8:]), rng.choice([*leaves, *sizes])], 2)
        symbolic, plain = rng.choice(OPERATIONS)
        values = [apply(plain, x, y) for x, y in zip(a_values, b_values, strict=True)]
        defined = [value for value in values if value is not None]
        if defined and max(map(abs, defined)) < 10**6 and len(f"{a}{b}") < 150:
            sizes.append((symbolic(a, b), values))
    return points, sizes


def assert_takes_values(size, points, values):
    code = compile(str(size), "<size>", "eval")
    for point, value in zip(points, values, strict=True):
        assert value is None or eval(code, dict(point)) == value, (str(size), point)


@pytest.mark.parametrize("seed", range(10))
def test_random_sizes_print_their_value_and_read_back(seed):
    rng = random.Random(seed)
    for _ in range(30):
        with oxtrace.trace() as g:
            points, sizes = random_sizes(rng)
            for size, values in sizes:
                assert_takes_values(size, points, values)
                if any(value is not None and value > 0 for value in values):
                    again = read(g, str(size))
                    assert "'" not in str(again + 1), f"{size} was read as a name"
                    assert_takes_values(again, points, values)


@pytest.mark.parametrize("seed", range(10))
def test_random_proofs_hold(seed):
    rng = random.Random(seed)
    proved = 0
    for _ in range(30):
        with oxtrace.trace():
            _, sizes = random_sizes(rng)
            for _ in range(150):
                (a, a_values), (b, b_values) = rng.sample(sizes, 2)
                compare = rng.choice(COMPARISONS)
                verdict = compare(a, b)
                if isinstance(verdict, bool):
                    proved += isinstance(a, Dim) and isinstance(b, Dim)
                    truths = {apply(compare, x, y) for x, y in zip(a_values, b_values, strict=True)}
                    assert truths <= {verdict, None}, (str(a), compare.__name__, str(b))
    assert proved > 100


@pytest.mark.parametrize("name", ["", "?"])
def test_a_dim_needs_a_name(name):
    with pytest.raises(oxtrace.ShapeError, match="needs a name"):
        oxtrace.Dim(name)
