"""What code can ask or change besides tensors: it gets Python's answer, or something raises."""

import array
import functools
import io
import itertools
import logging
import math
import numbers
import random
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from flow_support import agrees, assert_agrees, traced
from support import checked, session

import oxtrace

both_ways = pytest.mark.parametrize("way", ["script", "wrap"])


def is_exactly_int(number):
    return type(number) is int


def asks_for_types(x):
    n = x.shape[0]
    match n:
        case int():
            x = x + 1
    x = x + isinstance(n, int) + 2 * isinstance(n, numbers.Integral) + 4 * isinstance(n > 2, bool)
    logging.debug(f"{n:3d} rows")
    return x + 8 * is_exactly_int(n)


def looks_sizes_up(x):
    return x + (x.shape[0] in {2, 3}) + 2 * ((x.shape[0], 3) in {(1, 3), (5, 4)})


@pytest.mark.parametrize("way", ["script", "module"])
@pytest.mark.parametrize("function", [asks_for_types, looks_sizes_up])
def test_a_size_is_an_int(way, function):
    agrees(way, function)


def test_a_size_is_no_int_outside_scripts():
    with oxtrace.trace() as g:
        n = g.input("x", np.float32, ["n"]).shape[0]
        assert not isinstance(n, int) and f"{n}" == "n"


def scales_by_an_int_or_a_float(x):
    k = 1 if x.sum() > 0 else 0.1
    return x * k, x.clamp(max=k), (x.double() * 0 + 1) * k * 1e9 - 1e8, torch.arange(3) / k


def reorders_lists(x):
    rows, backwards = [x.new_zeros(3)], [x.new_ones(3)]
    for row in x.unbind(0):
        rows.append(rows[-1] + row)
        backwards.insert(0, row)
    joined = rows[1:] + backwards[::-2] + rows[-3:]
    joined.reverse()
    last = joined.pop()
    return torch.stack([last, *[backwards[0]]]), torch.stack(joined + rows[:1])


def collapses_repeats(x):
    kept, previous = [], -1
    for label in x.argmax(-1).tolist():
        if label != previous and label != 0:
            kept.append(label)
        previous = label
    return torch.tensor(kept, dtype=torch.long)


def uses_functional_tools(x):
    total = functools.reduce(lambda a, b: a * 0.5 + b, x, x.new_zeros(3))
    for i, j in itertools.product(range(len(x)), range(3)):
        total = total + x[i, j] * j
    return total, torch.stack(list(map(lambda row: row * 2, x))), max(row.sum() for row in x)


def sums_by_doubling(x):
    for i in range(math.ceil(math.log2(len(x)))):
        x = x + F.pad(x, (0, 0, 2**i, 0))[: len(x)]
    return x


def counts_labels(x):
    counts = [0, 0, 0]
    for label in x.argmax(-1).tolist():
        counts[label] += 1
    mean = x.mean().item()
    return torch.tensor(counts), torch.tensor(0.0 if math.isnan(mean) else mean)


def finds_the_first(x):
    return torch.tensor(next((i for i, row in enumerate(x) if row[0] > 0), -1))


def test_next_of_a_generator_expression():
    agrees("script", finds_the_first)


@both_ways
@pytest.mark.parametrize(
    "function",
    [
        counts_labels,
        scales_by_an_int_or_a_float,
        reorders_lists,
        collapses_repeats,
        uses_functional_tools,
        sums_by_doubling,
    ],
)
def test_agrees_with_python(way, function):
    agrees(way, function)


def takes_a_dtype_from_a_number(x):
    return torch.arange(3) * (1 if x.sum() > 0 else 0.5)


def test_a_number_that_may_be_an_int_decides_no_dtype():
    runner = session(checked(traced("script", takes_a_dtype_from_a_number)))
    assert runner.run(None, {"x": -np.ones((1, 3), np.float32)})[0].tolist() == [0, 0.5, 1]
    with pytest.raises(Exception, match="is a float, not an int"):
        runner.run(None, {"x": np.ones((1, 3), np.float32)})
    with pytest.raises(oxtrace.TraceError, match="only sometimes of type int"):
        traced("wrap", takes_a_dtype_from_a_number)


def sums_from_zero(x):
    total = 0
    for row in x:
        total = total + row
    return x + total


def test_a_loop_without_rounds_says_what_it_needs():
    g = traced("script", sums_from_zero)
    assert_agrees(
        g, sums_from_zero, [0, 2], lambda x, error: "makes a round, or 'total' starts" in str(error)
    )


def in_each_round(make, use):
    def function(x):
        thing = make()
        for _ in x:
            x = x + use(thing)
        return x

    return function


def set_first(items):
    items[0] += 1
    return 1


def reads_the_clock(x):
    for _ in x:
        x = x + time.time()
    return x


def draws_after_a_side(x):
    if x.sum() > 0:
        x = x + random.random()
    return x + random.random()


def compares_identity(x):
    y = x + 1 if x.sum() > 0 else x
    return y * 2 if y is x else y


def asks_what_a_number_is(x):
    k = x.sum() if x.sum() > 0 else 0.0
    return x + torch.is_tensor(k)


def writes_in_the_next_round(x):
    state, states = x.new_zeros(3), []
    for row in x:
        state += row
        states.append(state)
    return torch.stack(states)


def writes_to_what_is_carried(x):
    state, states = x.new_zeros(3), []
    for row in x:
        state += 1
        state = state + row
        states.append(state)
    return torch.stack(states)


def writes_after_the_loop(x):
    y = x.clone()
    rows = list(y)
    y += 1
    return torch.stack(rows)


@both_ways
@pytest.mark.parametrize(
    "function", [writes_in_the_next_round, writes_to_what_is_carried, writes_after_the_loop]
)
def test_refuses_a_write_to_a_lists_item(way, function):
    with pytest.raises(oxtrace.TraceError, match="after it was put in a list"):
        traced(way, function)


def appends_while_looping(x):
    rows = list(x)
    for row in rows:
        if row[0] > 0:
            rows.append(-row)
    return torch.stack(rows)


def stores_under_a_size(x):
    table = {2: 1.0}
    table[x.shape[0]] = 5.0
    return x + table[2]


REFUSED = [
    (appends_while_looping, "changes while the code runs over it"),
    (stores_under_a_size, "the key n"),
    (lambda x: x + sorted([len(x), 3])[0], "whether n > 3"),
    (in_each_round(lambda: None, lambda _: random.random()), "random numbers changes in each round"),
    (in_each_round(lambda: None, lambda _: np.random.rand()), "random numbers"),
    (in_each_round(np.random.default_rng, lambda x: x.random()), "random numbers"),
    (in_each_round(lambda: np.zeros(100_000), set_first), "NumPy array 'thing'"),
    (in_each_round(lambda: array.array("i", [0]), set_first), "buffer 'thing'"),
    (in_each_round(io.StringIO, lambda x: x.write("a")), "stream 'thing'"),
    (in_each_round(lambda: itertools.cycle([1, 2]), next), "iterator 'thing'"),
    (in_each_round(lambda: map(abs, range(99)), next), "iterator 'thing'"),
    (reads_the_clock, r"time\(\) would give the same"),
    (draws_after_a_side, "random numbers changes on one side"),
    (compares_identity, "`y is x`"),
    (asks_what_a_number_is, "type of a number"),
    (lambda x: torch.full((2,), True if x.sum() > 0 else 2), "a bool or an int"),
    (lambda x: x + {"2": 1}.get(f"{x.shape[0]}", 0), "the text of n"),
    (lambda x: x + {2: 1}.get(x.shape[0], 0), "the key n"),
    (lambda x: x + len({x.shape[0], 3}), "a set's n and 3"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_refuses(function, message):
    with pytest.raises(oxtrace.TraceError, match=message):
        traced("script", function)


def test_a_restart_takes_back_draws_and_buffers():
    counts, generator = bytearray(1), random.Random(0)

    def function(x):
        counts[0] += 1
        x = x * 0 + generator.random()
        return x + 1 if x.sum() > 0 else x

    y = traced("script", function).run({"x": np.ones((1, 3), np.float32)})["out0"]
    assert counts[0] == 1 and y[0, 0] == pytest.approx(random.Random(0).random() + 1)


def test_a_restart_does_not_repeat_a_write_to_a_large_array():
    counts = np.zeros(100_000)

    def function(x):
        counts[0] += 1
        return x + 1 if x.sum() > 0 else x

    with pytest.raises(oxtrace.TraceError, match="NumPy array 'counts'"):
        traced("script", function)
    assert counts[0] == 1


CALLS = []


def test_a_later_call_takes_back_only_its_own_changes():
    class Layer(oxtrace.nn.Module):
        def forward(self, x, branches):
            CALLS.append(branches)
            return -x if branches and x.sum() > 0 else x

    global CALLS
    with oxtrace.trace() as g:
        x = Layer()(Layer()(g.input("x", np.float32, ["n"]), False), False)
        first, CALLS = CALLS, []
        Layer()(x, True)
    assert (first, CALLS) == ([False, False], [True])


def test_a_torch_module_in_a_port_is_traced_for_inference():
    class Port(oxtrace.nn.Module):
        def forward(self, x):
            return self.dropout(x)

    port = Port()
    port.dropout = dropout = torch.nn.Dropout()
    with oxtrace.trace() as g:
        g.output("y", port(oxtrace.nn.Sequential(dropout)(g.input("x", np.float32, [2]))))
    assert g.run({"x": np.float32([1, 2])})["y"].tolist() == [1, 2] and dropout.training


def test_a_port_reads_a_version_of_torch():
    torch = oxtrace
    assert torch.__version__ >= (2, 8) and torch.__version__ > "2.9.1" and oxtrace.__version__ < "1"


def asks_for_a_type_where_no_replay_goes(x):
    n = x.shape[0]
    if n * n % 10007 == 3707 and type(x) is torch.Tensor:
        return x + 1
    return x


def test_a_side_that_no_sizes_lead_to_is_not_taken_on_trust():
    runner = session(checked(traced("wrap", asks_for_a_type_where_no_replay_goes)))
    with pytest.raises(Exception, match="guard"):
        runner.run(None, {"x": np.zeros((3000, 3), np.float32)})
