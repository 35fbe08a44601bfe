"""Iterators and sequences of unknown length behave as Python's do, or tracing raises."""

# ruff: noqa: B007, B905, RUF007
import collections.abc
import functools
import heapq
import itertools
import math
import random

import pytest
import torch
from flow_support import agrees, traced

import oxtrace

both_ways = pytest.mark.parametrize("way", ["script", "wrap"])


def keeps_a_zip_past_a_return(x):
    z = enumerate(zip(x, x[1:]))
    t = torch.zeros(3)
    if len(x) < 2:
        return t
    for i, (a, b) in z:
        t += a * b * i
    return t


def writes_beside_a_generator(x):
    t = torch.zeros(3)
    for i, v in enumerate(r * 2 for r in x):
        t += v * i
    for v in map(lambda r: r * 3, x):
        if v[0] > 0:
            t += v
    return t


def makes_iterators_in_a_loop(x):
    t = x.sum()
    for r in x:
        z = zip(x, x)
        for a, b in z:
            t = t + a @ r + sum(q[0] * r[1] for q in x)
    return t


def exhausts_a_generator_with_effects(x):
    seen = [x.sum()]

    def f(r):
        seen.append(r.sum())
        return r[0]

    return sum(f(r) for r in x) + torch.stack(seen)


def counts_without_a_name(x):
    t = x.sum()
    for i in itertools.count():
        if i >= len(x):
            break
        t = t + i
    for r, k, w in zip(x, itertools.count(1), iter([1.0, 2.0])):
        t = t + k * w
    return t


def takes_the_first_item(x):
    g = (r.sum() for r in x)
    a = next(g, x.sum() * 0)
    return a * 10 + sum(g)


def changes_an_item_ahead_of_a_zip(x):
    items = [1.0, 2.0, 3.0]
    t = x.sum()
    for i, (r, v) in enumerate(zip(x, items)):
        t = t + r[0] * v
        items[2] = 9.0
    return t


def branches_on_an_empty_zip(x):
    return x.sum() + 1 if zip(x[1:], x) else x.sum()


def adds_to_a_tuple(x):
    a = tuple(x.unbind())
    b = a
    a += (x.sum(0),)
    return len(a), len(b)


def asks_for_the_class_of_parts(x):
    def h(v):
        return isinstance(v, (list, tuple))

    return (
        x
        + h(x.split(2))
        + 2 * isinstance(x.unbind(), collections.abc.Sequence)
        + 4 * isinstance(x.unbind(), list)
    )


def asks_for_the_class_of_a_list(x):
    return x + 1 if isinstance(x[:, 0].tolist(), list) else x


def counts_from_a_tensor(x):
    start, total = torch.tensor(1), x.sum()
    for i, row in enumerate(x, start):
        start += 1
        total = total + i
    return total


def pops_for_the_length(x):
    items = [row for row in x]
    items.pop()
    return len(items)


def reshapes_each_part_for_its_round(x):
    total = x.sum()
    for row in x.unbind():
        total = total + row.unsqueeze_(0)[0, 1]
    return total


def writes_to_parts(x):
    x = x * 1
    parts = x.unbind()
    for part in parts:
        part.mul_(3)
    return x


def prints_a_list(x):
    print(x[:, 0].tolist(), f"{[row for row in x]}")
    return x


def calls_a_pure_cached_function(x):
    double = functools.cache(lambda k: 2 * k)
    for _ in x:
        x = x * double(1)
    return x


def tells_other_tensors_apart(x):
    a, b = x * 2, (x + 1 if x.sum() > 0 else x - 1)
    return x + len({a, b}) + (id(a) == id(b))


def looks_a_size_up(x):
    return x * 2 if len(x) in {1, 5} else x


def divides_sizes(x):
    n = len(x)
    return x * math.gcd(n, 6) + math.lcm(n, 4) + math.gcd(n - 3, -n, 12)


@both_ways
@pytest.mark.parametrize(
    "function",
    [
        keeps_a_zip_past_a_return,
        writes_beside_a_generator,
        makes_iterators_in_a_loop,
        exhausts_a_generator_with_effects,
        counts_without_a_name,
        takes_the_first_item,
        changes_an_item_ahead_of_a_zip,
        branches_on_an_empty_zip,
        adds_to_a_tuple,
        asks_for_the_class_of_parts,
        asks_for_the_class_of_a_list,
        counts_from_a_tensor,
        pops_for_the_length,
        reshapes_each_part_for_its_round,
        writes_to_parts,
        prints_a_list,
        calls_a_pure_cached_function,
        tells_other_tensors_apart,
        looks_a_size_up,
        divides_sizes,
    ],
)
def test_it_agrees_with_python(way, function):
    agrees(way, function)


def is_plain_list(value):
    return type(value) is list


def asks_for_exact_classes(x):
    rows = [row for row in x]
    x = x + 8 * is_plain_list(rows) + 16 * isinstance((row for row in x), list)
    return (
        x + (type(rows) is list) + 2 * isinstance(tuple(rows), tuple) + 4 * isinstance(range(len(x)), range)
    )


def halve_if_large(items, item):
    if item.abs() > 1 and len(items) < 4:
        items.append(item / 2)


def has_a_helper_lengthen_its_list(x):
    items = [x.sum()]
    for item in items:
        halve_if_large(items, item)
    return torch.stack(items)


def test_a_script_sees_the_classes_of_python():
    agrees("script", asks_for_exact_classes)


def shortens_its_list(x):
    items = [x.sum(), x.sum() * 2, x.sum() * 3]
    t = 0
    for v in items:
        t = t + v
        if v > 0:
            items.pop()
    return t


def lengthens_its_list(x):
    items = [x.sum()]
    for i, v in enumerate(items):
        if v.abs() > 1 and i < 3:
            items.append(v / 2)
    return torch.stack(items)


def resumes_an_enumerate(x):
    z = enumerate(x)
    t = x.sum()
    for i, a in z:
        if a[0] > 0:
            break
    for i, a in z:
        t = t + a[1]
    return t


def sums_a_generator_twice(x):
    g = (r.sum() for r in x)
    return x.sum() + sum(g) + sum(g)


def extends_by_a_generator_twice(x):
    g = (r.sum() for r in x)
    items = [r[0] for r in x]
    items.extend(g)
    items += g
    return len(items)


def uses_a_zip_in_each_round(x):
    z = zip(x, x)
    t = x.sum()
    for r in x:
        for a, b in z:
            t = t + a @ r
    return t


def assigns_what_a_generator_reads(x):
    t = x.sum()
    for v in (r.sum() + t for r in x):
        t = v * 0.5
    return t


def writes_to_what_a_generator_reads(x):
    x = x.clone()
    t = x.sum()
    for v in (r * 1 for r in x):
        x += 1
        t = t + v[0]
    return t


def assigns_what_an_inner_generator_reads(x):
    k = 1
    g = (r.sum() * k for r in x)
    h = map(abs, g)
    k = 2
    return x.sum() + sum(h)


def leaves_a_generator_with_effects(x):
    seen = [x.sum()]

    def f(r):
        seen.append(r.sum())
        return r[0] > 0

    any(f(r) for r in x)
    return torch.stack(seen)


def resumes_a_count(x):
    c = itertools.count(1)
    for v in c:
        if v > len(x):
            break
    return x * next(c)


def resumes_what_zip_took(x):
    c = iter(range(20))
    t = x.sum()
    for r, v in zip(x, c):
        t = t + v
    return t * next(c, -1)


def compares_a_list(x):
    return x + 1 if (x[:, 0] > 0).tolist() == [True] or (x[:, 0] > 0).tolist() == [False] else x


def matches_a_list(x):
    match x[:, 0].tolist():
        case [_]:
            return x * 2
        case _:
            return x


def changes_the_rows_of_a_list(x):
    rows = x.tolist()
    for row in rows:
        row[0] = 5.0
    return x * rows[0][0]


def writes_to_a_maximum(x):
    total = x.sum()
    larger = max(total, x.abs().sum() - 1)
    larger += 1
    return total


def asks_whether_a_list_was_replaced(x):
    old = new = [x.sum()]
    if x.sum() > 0:
        new = [x.mean()]
    return x + (new is old)


def compares_ids(x):
    y = x if x.sum() > 0 else x * 2
    return x + (id(y) == id(x))


def counts_distinct_tensors(x):
    y = x if x.sum() > 0 else x * 2
    return x + len({x, y})


def asks_whether_a_tuple_was_replaced(x):
    old = new = x, x
    if x.sum() > 0:
        new = x * 2, x
    return x + (new is old)


def compares_two_items(x):
    rows = [row * 2 for row in x]
    return x + (rows[0] is rows[-1])


def compares_two_parts(x):
    parts = x.unbind()
    return x + (parts[0] is parts[0])


def reshapes_a_part(x):
    parts = x.unbind()
    parts[0].unsqueeze_(0)
    return parts[0]


def transposes_what_was_cut(x):
    x = x * 1
    parts = x.unbind()
    x.t_()
    return parts[0]


def measures_the_text_of_numbers(x):
    return x + len(str(x[:, 0].tolist()))


def measures_the_text_of_a_list(x):
    return x + len(str([row[0].item() for row in x]))


def has_effects_in_a_cached_function(x):
    seen = []
    note = functools.cache(lambda k: seen.append(k))
    for _ in x:
        note(1)
    return x.sum() + len(seen)


class Counter:
    @functools.cache  # noqa: B019
    def count_once(self):
        self.count += 1


def has_effects_in_a_cached_method(x):
    counter = Counter()
    counter.count = 0
    for _ in x:
        counter.count_once()
    return x.sum() + counter.count


def makes_a_heap(x):
    heap = [row[0].item() for row in x]
    heapq.heapify(heap)
    return x * heap[0]


def moves_a_key(x):
    recent = collections.OrderedDict(a=x.sum(), b=x.mean())
    if x.sum() > 0:
        recent.move_to_end("a")
    return torch.stack(list(recent.values()))


def draws_on_a_side_in_a_loop(x):
    draw, total = random.Random(0).random, x.sum()
    for row in x:
        if row[0] > 0:
            total = total + (lambda: draw())()
    return total


def draws_in_two_branches(x):
    generator = random.Random(0)
    if x.sum() > 0:
        x = x + generator.random()
    if x.sum() > 1:
        x = x + generator.random()
    return x


@both_ways
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (has_a_helper_lengthen_its_list, "changes while|another course"),
        (changes_the_rows_of_a_list, "a row of|has no elements"),
        (writes_to_a_maximum, "share memory"),
        (asks_whether_a_list_was_replaced, "new is old"),
        (compares_ids, "an `id`"),
        (counts_distinct_tensors, "one key"),
        (asks_whether_a_tuple_was_replaced, "new is old"),
        (compares_two_items, "which object"),
        (compares_two_parts, "which object"),
        (reshapes_a_part, "cannot change in place"),
        (transposes_what_was_cut, "cannot change in place"),
        (measures_the_text_of_numbers, "the text of"),
        (measures_the_text_of_a_list, "the text of"),
        (has_effects_in_a_cached_function, "cached function"),
        (has_effects_in_a_cached_method, "cached function"),
        (makes_a_heap, "length of this list"),
        (moves_a_key, "order of the keys"),
        (draws_on_a_side_in_a_loop, "random"),
        (draws_in_two_branches, "random"),
        (shortens_its_list, "changes while"),
        (lengthens_its_list, "changes while"),
        (resumes_an_enumerate, "second place"),
        (sums_a_generator_twice, "second place"),
        (extends_by_a_generator_twice, "second place"),
        (uses_a_zip_in_each_round, "second place"),
        (assigns_what_a_generator_reads, "changes before"),
        (writes_to_what_a_generator_reads, "changes before"),
        (assigns_what_an_inner_generator_reads, "changes before"),
        (leaves_a_generator_with_effects, "has effects"),
        (resumes_a_count, "how far"),
        (resumes_what_zip_took, "how far"),
        (compares_a_list, "length of this"),
        (matches_a_list, "length of this"),
    ],
)
def test_it_raises(way, function, message):
    with pytest.raises(oxtrace.TraceError, match=message):
        traced(way, function)
