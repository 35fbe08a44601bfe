"""Each kind of statement, through each interface, against plain Python on torch."""

import contextlib
import dataclasses
import itertools
import math
import runpy

import pytest
import torch
import torch.nn.functional as F
from flow_support import SIZES, WAYS, agrees, assert_agrees, count_ops, traced

import oxtrace

NOT_EMPTY = SIZES[1:]
each_way = pytest.mark.parametrize("way", WAYS)


def branches_on_a_size_and_on_data(x):
    if x.shape[0] % 2:
        x = F.pad(x, (0, 0, 0, 2), value=1.0)
    if x.sum() > 3:
        y = x * 2
    elif x.sum() < -1:
        y = x - 1
    else:
        y = -x
    return y


def connects_conditions(x):
    a = x + 1 if len(x) and x[0, 0] > 0 else x
    b = x * 2 if not len(x) or x[-1, 0] > 0 else x
    return a, b, x * 3 if 1 < len(x) <= 3 else x, x - 1 if len(x) in (2, 5) else x


def compares_shapes(x):
    return x + 1 if x.shape == (2, 3) else x - 1


def returns_early(x):
    if x.sum() > 2:
        return x + 1
    if len(x) > 2:
        if x[2, 0] > 0:
            return x + 2
        x = x * 2
    y = x + 3
    with contextlib.nullcontext():
        if y.sum() > 20:
            return y
    return y * 5


def merges_numbers(x):
    if x.sum() > 0:
        k, scale, flag = 1, 0.5, True
    else:
        k, scale, flag = 2, 1.5, False
    y = x[:k] * scale
    if flag is True:
        y = y + k
    return y, x * flag


def merges_a_number_with_a_scalar(x):
    total = x.sum() if x.sum() > 0 else 0.0
    return x + total


@dataclasses.dataclass
class State:
    value: object
    steps: int = 0


def merges_objects(x):
    state, table, pair = State(x), {"a": x}, [x, x]
    if x.sum() > 0:
        state.value, table["a"], pair[1] = x + 1, x + 2, x + 3
        state.steps += 2
        other = State(x * 2, 1)
    else:
        other = State(x * 3, 5)
    return state.value * state.steps, table["a"], pair[0] + pair[1], other.value + other.steps


def writes_in_place(x):
    y = x * 1
    column = y[:, 1]
    if x.sum() > 0:
        column += 10
    else:
        y[:, 0] = 7
    return y, column


def writes_to_a_constant(x):
    counts = torch.zeros(2)
    if x.sum() > 0:
        counts += 1
    for _ in range(len(x)):
        counts[1] += 2
    return counts + 0


def changes_a_closure(x):
    total = x.sum()

    def add(amount):
        nonlocal total
        if amount > 0:
            total = total + amount

    for row in x:
        add(row[0])
    return total


def assigns_on_one_side(x):
    if x.sum() > 0:
        y = x * 2
    if x.sum() > 0:
        x = y + 1
    return x


def halves(x):
    steps = 0
    while x.abs().sum() > 1:
        x = x / 2
        steps += 1
    return x + steps


def counts_a_size_down(x):
    n, scale = len(x), 1.0
    while n > 1:
        n //= 2
        scale *= 0.5
    return x * scale + n


def runs_over_ranges(x):
    total = x.sum(0)
    for i in range(1, len(x), 2):
        total = total + x[i] * i
    for i in reversed(range(len(x))):
        total = total * 0.5 + x[i]
    for i in range(len(x) - 1, 0, -2):
        total = total - x[i]
    return total


def runs_over_rows(x):
    total = x.sum(0)
    for i, (a, b) in enumerate(zip(x, x[1:] * 2, strict=False)):
        total = total + a * b * i
    for weight, row in zip([1, 2, 3], x, strict=False):
        total = total + row * weight
    return total


def jumps_in_a_loop(x):
    total = x.sum(0) * 0
    for row in x:
        if row[0] < -1:
            continue
        if row[1] > 3:
            break
        if row[2] > 3:
            return row * 100
        total = total + row
    else:
        total = total + 1000
    return total


def jumps_in_a_known_loop(x):
    for step in (1, 2, 3):
        if x.sum() > 5:
            break
        x = x + step
    for _ in range(100):
        x = x * 0.5
        if x.abs().sum() < 1:
            break
    return x


def returns_from_an_endless_loop(x):
    while True:
        x = x * 0.5
        if x.abs().sum() < 1:
            return x


def counts_without_end(x):
    for i in itertools.count(1):
        if x.abs().sum() < i:
            break
    return x + i


def nests_loops(x):
    out = x * 0
    for i in range(len(x)):
        for j in range(i + 1):
            out[i] += x[j]
    return out


def grows_a_tensor(x):
    while x.shape[0] < 4:
        x = torch.cat([x, x.sum(0, keepdim=True) + 1])
    return x


def starts_a_cache_as_none(x):
    cache, total = None, x.sum(0)
    for row in x:
        cache = row[None] if cache is None else torch.cat([cache, row[None]])
        total = total + cache.sum(0)
    return total


def carries_a_nest(x):
    past = [(x[:0], x[:0]) for _ in range(2)]
    for row in x:
        past = [(torch.cat([k, row[None]]), torch.cat([v, -row[None]])) for k, v in past]
    return past[0][0], past[1][1]


def appends(x):
    rows, kept = [], [x.sum(0)]
    for row in x:
        rows.append(row * 2)
        if row[0] > 0:
            kept.append(row)
    stacked = torch.stack(rows, 1) if rows else x.t()
    return stacked, torch.cat(kept), kept[-1] * len(kept)


def grows_a_tuple(x):
    states = (x.sum(0),)
    for row in x:
        states += (row * 2,)
    earlier = states
    states += (x.sum(0),)
    return torch.stack(earlier), torch.stack(states)


def collects_numbers(x):
    hits = (x[:, 0] > 0).nonzero()[:, 0]
    tokens = [int(hits.max()) + 1 if hits.numel() else 0]
    for row in x:
        tokens.append(int(row.argmax()))
    return torch.tensor(tokens)


def unpacks_a_size_that_it_has_tested(x):
    if len(x) == 2:
        first, second = x
        return first * second
    return x.sum(0)


def counts_collatz_steps(x):
    n, steps = len(x) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return x + steps


class Experts(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.gate, self.route = torch.nn.Linear(3, 4), forward
        self.experts = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(4))

    def forward(self, x):
        out = torch.zeros_like(x)
        self.route(self.experts, self.gate(x).argmax(-1), x, out)
        return out


def loops_over_hits(experts, chosen, x, out):
    for index in chosen.unique().tolist():
        expert, tokens = experts[index], torch.where(chosen == index)[0]
        out.index_add_(0, tokens, expert(x[tokens]))


def skips_misses(experts, chosen, x, out):
    for index, expert in enumerate(experts):
        tokens = torch.where(chosen == index)[0]
        if tokens.numel() == 0:
            continue
        out[tokens] = expert(x[tokens])


@pytest.mark.parametrize("route", [loops_over_hits, skips_misses])
def test_a_mixture_of_experts(route):
    agrees("wrap", Experts(route).requires_grad_(False))


def changes_a_rank_only_to_return(x):
    total = x.sum(0)
    for row in x:
        if row[0] > 1:
            total = total.sum()
            return row * total
        total = total + row
    return total


def pads_and_tells(x):
    was_padded = False
    if x.shape[0] % 2:
        x, was_padded = torch.cat([x, x.sum(0, keepdim=True)]), True
    return x, was_padded


def crops_if_told(x, was_padded):
    return x[:-1] * 2 if was_padded else x


def hands_a_flag_on(x):
    return crops_if_told(*pads_and_tells(x))


def reads_back_what_it_appends(x):
    states = [x.sum(0)]
    for row in x:
        states.append(states[-1] * 0.5 + row)
    return torch.stack(states)


def comprehends(x):
    doubled = torch.stack([row * 2 for row in x])
    pairs = torch.cat([x[i] + x[j] for i in range(len(x)) for j in range(2) if j < len(x)])
    return doubled, pairs, sum(row * row for row in x), x + 1 if any(row[0] > 1 for row in x) else x


def uses_the_last_round(x):
    for row in x:
        last = row + 1
    return last


def picks_from_lists(x):
    scales, steps = [0.5, 2.0, 3.0], [torch.sin, torch.cos, torch.tanh, torch.abs, torch.neg]
    for i in range(min(len(x), 5)):
        x = steps[i](x) * scales[x.sum(0).argmax()]
    return x * scales[len(x) - 3]


def reads_numbers(x):
    k = int(x.abs().sum()) % 3
    size = float(x.sum().item())
    return x[:k] * size, x * max(len(x), 2) + math.sqrt(len(x))


def checks(x):
    assert len(x) != 2, f"{len(x)} rows"
    if len(x) and x[0, 0] > 3:
        raise ValueError("too large")
    for row in x:
        if row[1] < -6:
            raise ValueError("too small")
    return x + 1


def refuses_in_a_helper(x):
    def helper(x):
        if x.sum() > 4:
            raise KeyError("large")
        return x * 2

    if len(x) > 1:
        x = helper(x)
    return x + 1


def cleans_up(x):
    try:
        if x.sum() > 0:
            return x * 2
        x = x + 1
    except KeyError:
        return x
    else:
        x = x * 3
    finally:
        x = x - 1
    return x


def yields(x):
    def scaled():
        for scale in (1, 2):
            y = x * scale
            if y.sum() > 0:
                y = -y
            yield y

    return tuple(scaled())


def takes_a_number_as_a_flag(x):
    done, steps = False, 0
    while not done:
        x = x * 0.5
        steps += 1
        done = bool(x.abs().sum() < 1) or steps >= 4
    return x + steps


PROGRAMS = [
    *(branches_on_a_size_and_on_data, connects_conditions, compares_shapes, returns_early, merges_numbers),
    *(
        merges_a_number_with_a_scalar,
        merges_objects,
        writes_in_place,
        writes_to_a_constant,
        changes_a_closure,
    ),
    *(assigns_on_one_side, halves, counts_a_size_down, runs_over_ranges, runs_over_rows, jumps_in_a_loop),
    *(jumps_in_a_known_loop, returns_from_an_endless_loop, counts_without_end, nests_loops, grows_a_tensor),
    *(starts_a_cache_as_none, carries_a_nest, appends, reads_back_what_it_appends, comprehends),
    *(
        uses_the_last_round,
        hands_a_flag_on,
        changes_a_rank_only_to_return,
        collects_numbers,
        unpacks_a_size_that_it_has_tested,
        counts_collatz_steps,
        grows_a_tuple,
        picks_from_lists,
        reads_numbers,
        checks,
        refuses_in_a_helper,
        cleans_up,
        yields,
        takes_a_number_as_a_flag,
    ),
    lambda x: x * 2 if x.sum() > 0 else x,
]


@pytest.mark.parametrize("way", ["script", "wrap"])  # a module is entered otherwise, but runs as a script
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_agrees_with_torch(way, program):
    agrees(way, program)


def pads_if_needed(x):
    missing = 4 - x.shape[0]
    if missing > 0:
        x = F.pad(x, (0, 0, 0, missing))
    if rest := -x.shape[0] % 3:
        x = F.pad(x, (0, 0, 0, rest))
    return x


def pads_to_a_multiple(x):
    if x.shape[0] % 4:
        x = F.pad(x, (0, 0, 0, (4 - x.shape[0] % 4) % 4))
    return x


def crops_if_needed(x):
    if len(x) > 4:
        x = x[:4]
    return x + 1


def caps_a_size(x):
    k = len(x)
    if k > 2:
        k = 2
    return x[:k]


@each_way
@pytest.mark.parametrize(
    "program", [pads_if_needed, pads_to_a_multiple, crops_if_needed, caps_a_size, checks]
)
def test_a_side_that_serves_for_both_leaves_no_if(way, program):
    assert count_ops(agrees(way, program), "If") == (program is checks)


def broadcasts_if_needed(x):
    return x.sum(0, True).expand(len(x), -1) if len(x) != 3 else x.sum(0, True).expand(3, -1)


def test_a_loop_does_not_make_a_harmless_branch_elsewhere_an_if():
    g = agrees("wrap", lambda x: reads_back_what_it_appends(runs_over_ranges(broadcasts_if_needed(x)) + x))
    assert count_ops(g, "If") == 0


def knows_its_side(x):
    if x.sum() > 0:
        x = x + 1
    if len(x) > 4:
        x = x * 2 if len(x) > 2 else x[0]
    if len(x) > 2:
        x = x + 5
    return x


@each_way
def test_a_side_relies_on_its_condition_and_nothing_after_it_does(way):
    assert count_ops(agrees(way, knows_its_side), "If") == 3


@each_way
@pytest.mark.parametrize("program", [halves, returns_from_an_endless_loop, takes_a_number_as_a_flag])
def test_a_loops_body_is_recorded_once(way, program):
    g = traced(way, program)
    assert count_ops(g, "Loop") == 1 and count_ops(g, "Abs") <= 2


@each_way
def test_a_size_that_follows_from_the_condition_stays_known(way):
    g = agrees(way, lambda x: x.sum(0, keepdim=True) * 2 if len(x) == 1 else x)
    assert str(g.outputs["out0"].shape) == "(n, 3)"


@each_way
def test_a_stacked_list_keeps_its_shape(way):
    g = traced(way, lambda x: torch.stack([row * 2 for row in x], 1))
    assert str(g.outputs["out0"].shape) == "(3, n)"


@each_way
def test_branches_cost_nodes_in_proportion_to_their_number(way):
    def counts(k):
        def program(x):
            for i in range(k):
                if len(x) % (i + 2):
                    x = x + i
            return x

        return count_ops(agrees(way, program, [7, 12]))

    assert counts(24) <= 2.1 * counts(12)


@pytest.mark.parametrize("test", ["x.shape[0] > {}", "x.shape[0] == {}", "x.sum() > {}"])
def test_wrapped_code_does_not_run_again_for_each_function_that_branches(test, tmp_path, capsys):
    steps = "".join(f"def f{i}(x):\n    return x.sin() if {test.format(i)} else x\n" for i in range(40))
    calls = "".join(f"    x = f{i}(x)\n" for i in range(40))
    (path := tmp_path / "steps.py").write_text(f"{steps}def main(x):\n    print('ran')\n{calls}    return x")
    assert count_ops(traced("wrap", runpy.run_path(str(path))["main"]), "If") == 40
    assert capsys.readouterr().out.count("ran") < 25


def differs_in_rank(x):
    if x.sum() > 0:
        x = row = x[0]
    else:
        row = x
    return row


def differs_in_an_object(x):
    mode = "sum"
    if x.sum() > 0:
        mode = "mean"
    return getattr(x, mode)()


def differs_in_an_attribute(x):
    state = State(None)
    while x.sum() > 0:
        x, state.steps = x - 1, [state.steps]
    return x


def consumes_an_iterator(x):
    scales = iter([1, 2])
    if x.sum() > 0:
        x = x * next(scales)
    return x * next(scales)


def breaks_off_a_generator_with_effects(x):
    state = State(x)

    def steps():
        for step in (1, 2, 3):
            state.steps += 1
            yield step

    for step in steps():
        if x.sum() > step:
            break
    return x * state.steps


def catches_a_side(x):
    try:
        if x.sum() > 0:
            raise KeyError
    except KeyError:
        return x
    return -x


def replaces_a_list_that_it_changes_later(x):
    first = items = [x]
    if x.sum() > 0:
        items = [x + 1]
    items[0] = x * 2
    return first[0]


@each_way
@pytest.mark.parametrize(
    ("program", "line", "words"),
    [
        (differs_in_rank, 1, "'row' is .* differ in rank"),
        (differs_in_an_object, 2, "'mode' is 'mean' or 'sum'"),
        (differs_in_an_attribute, 2, "'steps'"),
        (consumes_an_iterator, 2, "iterator 'scales'"),
        (breaks_off_a_generator_with_effects, 8, "has effects"),
        (catches_a_side, 2, "catches"),
        (replaces_a_list_that_it_changes_later, 2, "which list"),
    ],
)
def test_what_cannot_be_merged_is_named(way, program, line, words):
    with pytest.raises(
        oxtrace.TraceError, match=rf"statements.py:{program.__code__.co_firstlineno + line}: .*{words}"
    ):
        traced(way, program)


def writes_to_what_may_be_either(x):
    a, b = x + 1, x + 2
    either = a if x.sum() > 0 else b
    either += 1
    return b


def writes_to_what_a_loop_may_hand_on(x):
    first = y = x + 1
    for _ in x:
        y = y * 2
    first += 1
    return y


@each_way
@pytest.mark.parametrize("program", [writes_to_what_may_be_either, writes_to_what_a_loop_may_hand_on])
def test_a_write_to_a_possible_alias_is_not_lost(way, program):
    with pytest.raises(oxtrace.TraceError, match="may share memory"):
        traced(way, program)


def joins_the_parts_that_are_not_empty(x):
    parts, start = [], 0
    for count in x.argmax(-1).bincount(minlength=3).tolist():
        if count == 0:
            continue
        parts.append(x[start : start + count] * (1, 2, 3)[count % 3])
        start += count
    return torch.cat(parts) if parts else x


def test_guards_in_nested_bodies_last_through_optimize():
    g = traced("wrap", joins_the_parts_that_are_not_empty)
    assert_agrees(g.optimize().optimize(), joins_the_parts_that_are_not_empty)
