"""What code can ask or change besides tensors: it gets Python's answer, or something raises."""

import argparse
import array
import collections
import functools
import hashlib
import io
import itertools
import logging
import math
import numbers
import os
import queue
import random
import sysconfig
import time
import types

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


def masks_unless_all_are_alike(x):
    def weighted(x, mask):
        return x if mask is None else x * mask

    counts = [count + 1 for count in (x > 0).sum(1).tolist()]
    mask = x.new_zeros(len(x), max(counts))
    for i, (count, row) in enumerate(zip(counts, x, strict=True)):
        mask[i, :count] = row[0]
    differ, mask = len(set(counts)) > 1, mask.sum(1, keepdim=True)
    return weighted(x, mask if differ else None) + counts[0] - counts[-1]


def lists_windows(x):
    windows, pairs = [(0, 1)], []
    for start in range(0, len(x), 2):
        windows.append((start, min(start + 3, len(x))))
    for (start, end), scale in zip(windows, [2] * (len(x) + 1), strict=False):
        pairs.append((x[start:end] * scale, x[start:end].sum()))
    pairs.insert(0, (x, x.new_ones(())))
    return torch.cat([rows + total for rows, total in pairs]) + windows[-1][1] + pairs[-1][1]


def lists_before_a_write(x):
    labels, total = x.argmax(-1), 0
    listed = labels.tolist()
    labels += 1
    for label in listed:
        total += label
    return x + total


def compares_a_shape_with_a_tensor(x):
    count = (x > 0).sum()
    y = x.new_ones(count, len(x))
    assert list(y.shape) == [count, len(x)]
    return y.sum() if y.sum() > 2 else x.sum()


def turns_rows(x):
    z = torch.complex(x, x + 1)
    turned = torch.zeros(len(x), 3, dtype=z.dtype)
    for i in range(len(x)):
        turned[i, :2] = z[i, 1:] * 1j
        turned[i, 2] = 2
    return torch.view_as_real(turned)


def finds_the_first(x):
    return torch.tensor(next((i for i, row in enumerate(x) if row[0] > 0), -1))


def test_next_of_a_generator_expression():
    agrees("script", finds_the_first)


@both_ways
@pytest.mark.parametrize(
    "function",
    [
        counts_labels,
        masks_unless_all_are_alike,
        lists_before_a_write,
        lists_windows,
        compares_a_shape_with_a_tensor,
        turns_rows,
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


def number_or(make, number, use):
    return lambda x: use(torch, x, make(x) if x.sum() > 0 else number)


@both_ways
@pytest.mark.parametrize(
    ("make", "number", "use"),
    [
        (lambda x: x.sum(), 0.1, lambda torch, x, k: x * (1 - k) + x.clamp(max=k)),
        (lambda x: x.sum(), 0, lambda torch, x, k: x.double() * k + torch.arange(3) / (k + 1)),
        (lambda x: (x > 0).sum(), 2, lambda torch, x, k: (torch.arange(3) * k, x / k, x * (k / len(x)))),
        (lambda x: x.max() > 1, False, lambda torch, x, k: (x > 0) & k),
        (lambda x: 2, True, lambda torch, x, k: (x * k, torch.arange(3) + k, (x > 0) * (k + 1))),
    ],
)
def test_a_number_beside_a_tensor(way, make, number, use):
    function = number_or(make, number, use)
    assert_agrees(traced(way, function), function, [1, 2, 5])


def doubles_an_item(torch, x, k):
    items = [k]
    items[0] += k
    return x * items[0]


def doubles(torch, x, k):
    k += k
    return x * k


@both_ways
@pytest.mark.parametrize(
    ("make", "number", "use"),
    [
        (lambda x: x.sum(), 0.1, lambda torch, x, k: x.double() * k),
        (lambda x: x.sum(), 1, lambda torch, x, k: torch.arange(3) * -k),
        (lambda x: x.sum(), 0.7, lambda torch, x, k: x * int(k * 90)),
        (lambda x: x.sum(), 1e-60, lambda torch, x, k: x * k),
        (lambda x: x.sum().half(), 1e-9, lambda torch, x, k: x * k),
        (lambda x: x.sum().int(), 2**30, lambda torch, x, k: x * (k * 4)),
        (lambda x: x.max() > 1, True, doubles),
        (lambda x: x.max() > 1, True, doubles_an_item),
        (lambda x: 1, True, lambda torch, x, k: x.new_ones(2, 2)[k]),
        (lambda x: x.max() > 1, True, lambda torch, x, k: x * ~k),
        (lambda x: 2, True, lambda torch, x, k: (x > 0) + k),
        (lambda x: 2, True, lambda torch, x, k: torch.full((2,), k)),
        (lambda x: 2, True, lambda torch, x, k: torch.tensor([k, k])),
    ],
)
def test_a_number_that_would_give_something_else(way, make, number, use):
    with pytest.raises(oxtrace.TraceError, match="only sometimes of type"):
        traced(way, number_or(make, number, use))


@both_ways
def test_the_larger_of_a_tensor_and_a_number(way):
    agrees(way, lambda x: x / max(x.sum(), 0.1))
    with pytest.raises(oxtrace.TraceError, match="only sometimes of type int"):
        traced(way, lambda x: torch.arange(3) * max(x.sum(), 1))


def test_a_number_beside_a_tensor_does_not_divide_by_zero():
    function = number_or(lambda x: x.sum(), 0.0, lambda torch, x, k: x * (1 / k))
    agrees("wrap", function)
    with pytest.raises(oxtrace.TraceError, match="only sometimes of type float"):
        traced("script", function)


@pytest.mark.parametrize("number", [lambda n: 2 ** (n - 2), lambda n: max(n, 2.5)])
def test_a_function_of_sizes_that_gives_an_int_or_a_float(number):
    def function(x):
        return (x > 0) * number(len(x))

    assert_agrees(traced("script", function), function, may_fail=lambda x, error: "guard" in str(error))
    with pytest.raises(oxtrace.TraceError, match="only sometimes of type int"):
        traced("wrap", function)


def lists_an_int_with_floats(x):
    sums = [0]
    for row in x:
        sums.append(row.sum())
    return (x > 0) * sums[0]


def summed(x, of_row):
    total = 0
    for row in x:
        total += of_row(row)
    return total


@both_ways
@pytest.mark.parametrize("of_row", [lambda row: row.sum(), lambda row: row.sum().item()])
def test_an_int_that_a_loop_makes_a_float(way, of_row):
    agrees(way, lambda x: x.new_ones(2) * summed(x, of_row))
    agrees(way, lambda x: x.new_ones(2) * (summed(x, of_row) / len(x)))
    agrees(way, lambda x: x.new_ones(2) * summed(x, lambda row: row.sum()).item())

    def decides_a_dtype(x):
        return torch.arange(3) * summed(x, of_row)

    assert_agrees(traced(way, decides_a_dtype), decides_a_dtype, may_fail=lambda x, error: not len(x))


@both_ways
@pytest.mark.parametrize(
    "number",
    [
        lambda x: 6 / len(x),
        lambda x: 6 // len(x) + 6 % len(x),
        lambda x: len(x) ** -0.5,
        lambda x: int(len(x) * 30 * 0.7),
        lambda x: int(sum([len(x) * 30, 0.0]) * 0.7),
        lambda x: int(x.mean()),
        lambda x: round((x.sum() / (len(x) - 2)).item()),
    ],
)
def test_numbers_compute_and_fail_as_pythons(way, number):
    agrees(way, lambda x: x.new_ones(2) * number(x))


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


def streams(is_cache_used_after):
    def function(x):
        cache, total = [None], x.new_zeros(3)
        for row in x:
            if cache[0] is None:
                cache[0] = "started"
            else:
                total = total + (row if isinstance(cache[0], str) else row * cache[0])
                cache[0] = row
        return total + (cache[0] is None) if is_cache_used_after else total

    return function


@both_ways
def test_a_cache_whose_items_change_their_type_needs_rounds_only_if_it_is_used_after_the_loop(way):
    agrees(way, streams(False))
    function = streams(True)
    assert_agrees(traced(way, function), function, may_fail=lambda x, error: len(x) < 2)


@both_ways
def test_a_cache_that_outlasts_the_call_is_usable(way):
    def function(x):
        cache = [None]
        for row in x:
            cache[0] = row
        return cache

    assert_agrees(traced(way, function), function, [1, 3])


def test_a_modules_cache_that_is_dropped_needs_no_round():
    class Stream(torch.nn.Module):
        def forward(self, x):
            self.cache, total = [None], x.new_zeros(3)
            for row in x:
                total = total + (row if self.cache[0] is None else row * self.cache[0])
                self.cache[0] = row
            self.cache = [None]
            return total

    agrees("wrap", Stream())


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


def with_two_sizes(use):
    return lambda x: x + use(x.shape[0], x[:2].shape[0])


def stores_both(n, m):
    table = {}
    table[n, 1] = 1
    table[m, 1] = 2
    return table[n, 1]


def adds_both(n, m):
    seen = set()
    seen.add(n)
    seen.add(m)
    return len(seen)


def tick():
    return time.perf_counter()


def test_sizes_that_cannot_be_equal_are_keys():
    agrees("script", with_two_sizes(lambda n, m: {n: 1, n + 1: 2, "n": 3}[n + 1] + len({m, m + 2})))


REFUSED = [
    (lists_an_int_with_floats, "holds both a Python int and a tensor of float32"),
    (lambda x: (x > 0) + (len(x) and len(x) > 2), "only sometimes of type bool"),
    (with_two_sizes(stores_both), "the key"),
    (with_two_sizes(adds_both), "the key"),
    (with_two_sizes(lambda n, m: {n: 1, m: 2}[n]), "the key"),
    (with_two_sizes(lambda n, m: {n: 1}.get(m, 0)), "the key"),
    (with_two_sizes(lambda n, m: {n: 1}.get(2, 0)), "the key"),
    (with_two_sizes(lambda n, m: {n: 1}.setdefault(m, 0)), "the key"),
    (with_two_sizes(lambda n, m: len({k: 1 for k in (n, m)})), "the key"),
    (with_two_sizes(lambda n, m: len({n} & {m})), "the key"),
    (with_two_sizes(lambda n, m: {n} == {m}), "the key"),
    (with_two_sizes(lambda n, m: len(dict.fromkeys([n, m]))), "the key"),
    (with_two_sizes(lambda n, m: collections.Counter([n, m])[n]), "the key"),
    (in_each_round(lambda: None, lambda _: tick()), r"perf_counter\(\) would give the same"),
    (in_each_round(lambda: None, lambda _: np.random.default_rng().random()), "default_rng"),
    (in_each_round(hashlib.md5, lambda x: x.update(b"a") or x.digest()[0]), "extension's object 'thing'"),
    (in_each_round(queue.SimpleQueue, lambda x: x.put(1) or x.qsize()), "extension's object 'thing'"),
    (in_each_round(queue.Queue, lambda x: x.put(1) or x.qsize()), "differs in length"),
    (in_each_round(np.random.PCG64, lambda x: x.random_raw() % 2), "object 'thing'"),
    (in_each_round(lambda: memoryview(bytearray(1)), set_first), "buffer 'thing'"),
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
    (lambda x: x + {"2": 1}.get(f"{x.shape[0]}", 0), "the text of n"),
    (lambda x: x + {2: 1}.get(x.shape[0], 0), "the key n"),
    (lambda x: x + len({x.shape[0], 3}), "the key n is 3"),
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


def add_one(items):
    items += 1


@both_ways
def test_a_helpers_update_of_a_large_array_is_not_repeated_unnoticed(way):
    counts = np.zeros(100_000)

    def function(x):
        add_one(counts)
        return x + 1 if x.sum() > 0 else x

    with pytest.raises(oxtrace.TraceError, match="NumPy array"):
        traced(way, function)


def test_a_loop_carries_an_attribute_of_a_namespace():
    def function(x):
        options = argparse.Namespace(count=0)
        for _ in x:
            options.count += 1
        return x + options.count

    agrees("script", function)


def test_a_loop_sees_the_generator_of_an_installed_package():
    path, package = os.path.join(sysconfig.get_path("purelib"), "noise.py"), types.ModuleType("noise")
    source = "import random\nown = random.Random(0)\ndef draw(): return own.random()"
    exec(compile(source, path, "exec"), vars(package))
    draw = package.draw
    with pytest.raises(oxtrace.TraceError, match="random numbers changes in each round"):
        traced("script", in_each_round(lambda: None, lambda _: draw()))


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
