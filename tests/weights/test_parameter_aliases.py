"""Parameters, buffers and arrays outside a trace share memory exactly where torch's do, at any size.

The seeded programs run beside torch. OXTRACE_ROUNDS=100 searches a hundred times as far.
"""

import copy
import math
import os
import random
import re
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
import torch
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from support import op_types, run

import oxtrace
from oxtrace import TraceError, nn

# Around the sizes up to which an array is a constant of a call (2 KiB), is copied (16 KiB), and is one piece.
SHAPES = [(2, 2), (4, 6), (16, 32), (18, 32), (64, 64), (66, 64), (384, 384)]

SOURCES = """
nn.Parameter(lib.tensor(fresh(SHAPE))); nn.Parameter(lib.from_numpy(fresh(SHAPE))); lib.tensor(fresh(SHAPE))
lib.zeros(SHAPE); nn.Parameter(lib.ones(SHAPE)); loaded(fresh(SHAPE)); checkpointed(fresh(SHAPE))
unfilled(SHAPE); nn.Parameter(torch.tensor(fresh(SHAPE))); nn.Parameter(lib.tensor(fresh(SHAPE)).T)
"""
VIEWS = """
X.data; X.detach(); +X; X.T; X.t(); lib.atleast_2d(X).mT; X[I]; X[-1]; X[:I]; X[I:]; X[1::2]; X[:, I]
X[..., 1:]; X[I, J]; X[None]; X[...]; X[lib.tensor(I)]; X[[I]]; X.view(-1); X.reshape(-1); X.reshape(2, -1)
X.flatten(); X.ravel(); X.T.T.reshape(-1); X.T.reshape(-1); X.contiguous(); X.T.contiguous(); X.clone()
X * 2; -X; X.float(); X.double(); X.to(lib.float32); X.cpu(); X.unsqueeze(0); X.squeeze(); X.squeeze(0)
X.permute(1, 0); X.transpose(0, -1); X.movedim(0, -1); X.narrow(0, I, 1); X.select(-1, I); X.chunk(2, -1)[1]
X[:300].split(1)[I]; X[:300].unbind()[I]; X.tensor_split(2)[1]; X.diagonal(); X.diagonal(1); lib.diagonal(X)
X.unfold(0, 2, 2); X.unfold(-1, 2, 1)[..., 0]; X.unflatten(0, (2, -1)); X.expand(2, *X.shape)
X.expand(1, *X.shape); X.view_as(X); X.flip(0); X.type_as(X); lib.transpose(X, 0, 1); lib.flatten(X)
lib.reshape(X, (-1,)); lib.as_tensor(X); lib.atleast_2d(X); lib.einsum("ij->ji", X); lib.einsum("...", X)
lib.einsum("ii->i", X); lib.einsum("ij->j", X[:1]); next(iter(X)); nn.Identity()(X); nn.Flatten(0)(X)
nn.Dropout().eval()(X); copy.deepcopy(X); X.roll(0, 0); X.sum(0, True); nn.Parameter(X); nn.Parameter(X)
nn.Parameter(X.data); buffer(X.detach()); buffer(P); holder(P).state_dict()["w"]; X + lib.ones(X.shape)
lib.ones(X.shape) * X; lib.add(X, lib.ones(X.shape)); lib.zeros_like(X)
"""
WRITES = """
X.fill_(N); X.zero_(); X.add_(N); X.mul_(2); X.neg_(); X.clamp_(max=N); X += N; X *= 2; X.data += N
X.data[I] = N; X[I] = N; X[I] += N; X[:, I] = N; X[I, J] = N; X[...] = N; X[:] = lib.tensor(fresh(X.shape))
X[[0, -1]] = N; X[X > N] = N; X[I] = Y[J].clone(); X.copy_(lib.tensor(fresh(X.shape))); X.copy_(Y.clone())
X.add_(Y.clone()); X.copy_(lib.tensor(fresh(X.shape[-1:]))); X.masked_fill_(X > N, N)
nn.init.constant_(X, N); nn.init.eye_(X); X.dim() == 2 and X.fill_diagonal_(N)
X.dim() and X.index_fill_(0, lib.tensor([I]), N); apart(X, Y) and X.copy_(Y); randomize(P); P.data = Y.data
P.data = Y; P.data = P.data * 2; P.data = P.data.T; P.data = lib.tensor(fresh(P.shape)); P.t_()
P.unsqueeze_(0); holder(P).double().float(); holder(P).float(); holder(P).load_state_dict({"w": Y.clone()})
holder(P).load_state_dict({"w": lib.tensor(fresh(P.shape))}); load_file(holder(P), fresh(P.shape))
"""


def forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(";")]


class World:
    """The variables of a program in one library. In torch's, NaN stands for an element that is unfilled."""

    def __init__(self, lib, shape, folder):
        self.lib, self.folder, self.draws = lib, folder, 0
        helpers = "fresh loaded checkpointed unfilled buffer holder load_file randomize apart"
        self.names = {name: getattr(self, name) for name in helpers.split()}
        self.names |= {"lib": lib, "nn": lib.nn, "torch": torch, "copy": copy, "SHAPE": shape}

    def fresh(self, shape):
        self.draws += 1
        return np.asarray(np.random.default_rng(self.draws).integers(0, 9, tuple(shape)), np.float32)

    def holder(self, parameter):
        module = self.lib.nn.Module()
        module.w = parameter
        return module

    def buffer(self, tensor):
        module = self.lib.nn.Module()
        module.register_buffer("b", tensor)
        return module.b

    def randomize(self, parameter):
        return parameter.fill_(math.nan) if self.lib is torch else nn.init.normal_(parameter)

    def unfilled(self, shape):
        return self.randomize(self.lib.nn.Linear(*shape[::-1]).weight)

    def loaded(self, array):
        module = self.holder(self.unfilled(array.shape))
        module.load_state_dict({"w": torch.tensor(array)})
        return module.w

    def load_file(self, module, array):
        if self.lib is torch:
            return module.load_state_dict({"w": torch.tensor(array)})
        safetensors.numpy.save_file({"w": array}, path := self.folder / f"{self.draws}.safetensors")
        module.load_state_dict(path)
        path.unlink()

    def checkpointed(self, array):
        self.load_file(module := self.holder(self.unfilled(array.shape)), array)
        return module.w

    def apart(self, a, b):
        """torch does not define a copy between tensors that overlap."""
        if self.lib is torch:
            assert a.untyped_storage().data_ptr() != b.untyped_storage().data_ptr()
        return True


def written_by(g):
    (weight,) = g.to_proto().graph.initializer
    return numpy_helper.to_array(weight)


def has_overlap(tensor):
    return any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


class Program:
    def __init__(self, seed, shape, folder):
        self.random = random.Random(f"{seed} {shape}")
        self.theirs, self.ours = World(torch, shape, folder), World(oxtrace, shape, folder)
        self.variables, self.lines, self.graphs = [], [], []
        self.may_be_unfilled = self.has_random_array = False
        self.has_large_arrays = math.prod(shape) >= 1024  # or may make them, by expanding and casting
        self.compared = 0

    def line(self, text):
        """A form with its blanks filled in, and the variable that it is about."""
        form, choose = self.random.choice(forms(text)), self.random.choice
        parameters = [v for v in self.variables if type(self.theirs.names[v]) is torch.nn.Parameter]
        parameters = [v for v in parameters if type(self.ours.names[v]) is nn.Parameter]
        blanks = {"I": choose("01"), "J": choose("01"), "N": choose("1234567")}
        if self.variables:
            blanks |= {"X": choose(self.variables[-3:] + self.variables), "Y": choose(self.variables)}
            blanks["P"] = choose(parameters or ["missing"])
        filled = re.sub(r"\b[IJNXYP]\b", lambda blank: blanks[blank[0]], form)
        return filled, blanks.get("P" if re.search(r"\bP\b", form) else "X")

    def may_refuse_reading(self, error):
        """`copy_` does not copy a large array, so any step that reads the result can find it changed."""
        changed = "was changed after" in str(error) and self.has_large_arrays
        return changed or (self.may_be_unfilled and "has no values" in str(error))

    def step(self, text):
        """False once ours has refused something, which it may only for the reasons here."""
        line, subject = self.line(text)
        name = f"v{len(self.variables)}"
        line = line if text is WRITES else f"{name} = {line}"
        self.ours.draws = self.theirs.draws
        try:
            exec(line, self.theirs.names)
        except (RuntimeError, IndexError, TypeError, ValueError, NameError, AssertionError, StopIteration):
            return True
        if text is not WRITES and not self.theirs.names[name].numel():
            return True
        self.lines.append(line)
        self.may_be_unfilled |= "unfilled(" in line or "randomize" in line
        try:
            exec(line, self.ours.names)
        except TraceError as error:
            assert self.may_refuse_reading(error) or (
                "share memory" in str(error) and has_overlap(self.theirs.names[subject])
            )
            return False
        if self.may_be_unfilled:  # an array then shows NaN, which only a trace refuses
            arrays = [v for v in self.variables if isinstance(self.ours.names[v], np.ndarray)]
            self.has_random_array |= any(self.theirs.names[v].isnan().any() for v in arrays)
        self.variables += [name] * (text is not WRITES)
        return True

    def compare(self, name, read, expected, is_array=False):
        try:
            actual = read()
        except TraceError as error:
            assert self.may_refuse_reading(error), name
            return
        assert actual.shape == expected.shape and actual.dtype == expected.dtype, name
        assert ((actual == expected) | (np.isnan(actual) & is_array & self.has_random_array)).all(), name
        self.compared += 1

    def trace(self):
        name = self.random.choice(self.variables)
        expected = self.theirs.names[name].detach().numpy().copy()
        if isinstance(ours := self.ours.names[name], nn.Parameter) and "unfilled" not in repr(ours):
            self.lines.append(f"# traces {name}")
            with oxtrace.trace() as g:
                g.output("y", oxtrace.op.Neg(ours))
            self.graphs.append((g, expected))

    def check(self):
        for name in self.variables:
            ours, theirs = self.ours.names[name], self.theirs.names[name]
            is_array = isinstance(ours, np.ndarray)
            self.compare(name, lambda ours=ours: np.asarray(ours), theirs.detach().numpy(), is_array)

    def run(self):
        for text in [SOURCES, SOURCES, *self.random.choices([VIEWS, WRITES, None], [5, 4, 1], k=20)]:
            if text is None:
                self.trace() if self.random.random() < 0.7 else self.check()
            elif not self.step(text):
                return
        self.check()
        for g, expected in self.graphs:
            self.compare("graph", lambda g=g: -run(g), expected)


@pytest.mark.filterwarnings("ignore:.*(x|Tensor).T.*deprecated")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_programs_do_as_in_torch(shape, tmp_path):
    count, compared = 20 * int(os.environ.get("OXTRACE_ROUNDS", "1")), 0
    for seed in range(count):
        program = Program(seed, shape, tmp_path)
        try:
            with torch.no_grad():
                program.run()
        except Exception as error:
            error.add_note("\n".join([f"# seed {seed}", *program.lines]))
            raise
        compared += program.compared
    assert compared > 5 * count  # so refusals are the exception


def stored(weight):
    with oxtrace.trace() as g:
        g.output("y", oxtrace.op.Neg(weight))
    return written_by(g)


SIZES = pytest.mark.parametrize("size", [4, 100])


@SIZES
@pytest.mark.parametrize("make", [oxtrace.zeros, oxtrace.empty, torch.zeros, lambda *shape: np.zeros(shape)])
def test_a_buffer_sees_later_writes_to_its_array(make, size):
    module, table = nn.Module(), make(size, size)
    module.register_buffer("pe", table)
    table[0] = 1
    del table
    assert stored(module.pe).sum() == size


@SIZES
@pytest.mark.parametrize("tie", ["b.weight.data = a.weight.data", "b.weight = nn.Parameter(a.weight)"])
def test_weights_that_share_memory_are_loaded_and_stored_as_one(tie, size):
    a, b = layers = nn.Sequential(nn.Linear(size, size, False), nn.Linear(size, size, False))
    exec(tie, {"a": a, "b": b, "nn": nn})
    a.load_state_dict({"weight": 2 * np.eye(size)})
    with oxtrace.trace() as g:
        g.output("y", layers(g.input("x", example=(x := np.ones((1, size), np.float32)))))
    assert list(g.state_dict()) == ["0.weight"]
    assert_array_equal(run(g, x=x), 4 * x)
    g.load_state_dict({"1.weight": 3 * np.eye(size)})
    assert_array_equal(run(g, x=x), 9 * x)


@pytest.mark.parametrize("is_same", [False, True])
def test_assigning_shares_the_given_tensors_and_ties_only_equal_ones(is_same):
    module, first = nn.ParameterList([nn.Parameter(oxtrace.ones(2))] * 2), torch.zeros(2)
    module.load_state_dict({"0": first, "1": first.detach() if is_same else first + 2}, assign=True)
    first += 5
    assert [p.tolist()[0] for p in module] == [5, 5 if is_same else 2] and (module[0] is module[1]) == is_same


@pytest.mark.parametrize("view", ["p.T", "p[1]", "p[1, 2]", "p[:, 1:]", "p.diagonal()", "p[0].expand(2, 3)"])
def test_a_view_from_outside_follows_the_weight_of_a_graph(view):
    module, values = nn.Linear(3, 3), torch.arange(9.0).view(3, 3)
    alias = eval(view, {"p": module.weight})
    with oxtrace.trace() as g:
        g.output("y", -alias)
    g.load_state_dict({"weight": values})
    assert_array_equal(run(g), -eval(view, {"p": values}).numpy(), strict=True)


def test_a_deep_copy_keeps_buffers_and_arrays_together():
    module = nn.Module()
    module.table = oxtrace.zeros(2, 2)
    module.register_buffer("whole", module.table), module.register_buffer("row", module.table[0])
    twin = copy.deepcopy(module)
    twin.whole.add_(1), twin.table.add_(2)
    assert (twin.row.tolist(), module.row.tolist()) == ([3, 3], [0, 0])


@pytest.mark.parametrize("target", [lambda array: array, nn.Parameter])
def test_an_array_that_torch_would_have_made_random_does_not_join_a_trace(target):
    nn.init.normal_(target(array := oxtrace.zeros(3)))
    for used in (array, array * 2, array[0]):
        with oxtrace.trace() as g, pytest.raises(TraceError, match="no values"):
            g.input("x", np.float32, [3]) * used
    array.fill_(2)
    assert stored(array).tolist() == [2, 2, 2]


@SIZES
def test_data_that_was_put_aside_can_be_restored(size):
    module = nn.ParameterList([oxtrace.ones(size, size)])
    p, old, state = module[0], module[0].data, module.state_dict()
    p.data = p.data * 2
    p.data = old
    assert stored(p).max() == 1
    p.data = p.data * 3
    module.load_state_dict(state)
    assert stored(p).max() == 1


@SIZES
@pytest.mark.parametrize("make", [oxtrace.ones, torch.ones])
def test_graphs_and_copies_keep_their_values_when_a_parameter_is_written_to(make, size):
    p, q = nn.Parameter(make(size, size)), nn.Linear(size, size).weight
    q.copy_(p)
    with oxtrace.trace() as g:
        g.output("y", oxtrace.op.Neg(p))
    p[0] = 5
    assert (written_by(g).max(), stored(q).max(), stored(p).max()) == (1, 1, 5)


def test_a_small_array_that_changes_between_two_uses_gives_both_values():
    p = nn.Parameter(array := np.ones(2, np.float32))
    with oxtrace.trace() as g:
        first = p * 1
        array[:] = 5
        g.output("y", first + p)
    assert run(g).tolist() == [6, 6]


def test_an_unfilled_weight_counts_once_each_element_is_written():
    p = nn.Linear(2, 3).weight
    with oxtrace.trace() as g:
        g.output("y", oxtrace.op.Neg(p))
    for row in (0, 1, 1, 2):
        with pytest.raises(TraceError, match="no values"):
            g.to_bytes()
        p.data[row] = row
    p[0].add_(7)
    assert (written_by(g)[:, 0].tolist(), p[:, 0].tolist()) == ([0, 1, 2], [7, 1, 2])
    p[1].normal_()
    assert p[2].tolist() == [2, 2]
    with pytest.raises(TraceError, match="no values"):
        p.numpy()


@pytest.fixture
def memory():
    oxtrace.ones(2).softmax(0)  # imports the engine
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


def test_views_of_an_unfilled_weight_take_no_memory(memory):
    weight = nn.Embedding(10**6, 10**4).weight
    weight.data[0].zero_(), weight.T.chunk(4)[1].normal_(), weight.view(-1)[5:].mul_(2)
    assert memory()[1] < 1 << 20


@pytest.mark.parametrize("make", [oxtrace.randn, oxtrace.empty, oxtrace.zeros])
def test_an_array_that_nobody_else_holds_gives_way_to_a_checkpoint(make, tmp_path, memory):
    safetensors.numpy.save_file({"0": np.ones((1024, 1024), np.float32)}, tmp_path / "m.safetensors")
    module = nn.ParameterList([make(1024, 1024)])
    assert make is oxtrace.zeros or memory()[0] < 1 << 20
    module.load_state_dict(tmp_path)
    assert memory()[0] < 1 << 20 and stored(module[0]).min() == 1


@pytest.mark.parametrize("kind", ["array", "tensor", "loaded", "file", "cast"])
def test_reading_a_row_does_not_copy_the_weight(kind, tmp_path, memory):
    array = np.arange(2048 * 1024, dtype=np.float32).reshape(2048, 1024)
    module = nn.ParameterList([torch.tensor(array) if kind == "tensor" else array])
    if kind not in ("array", "tensor"):
        safetensors.numpy.save_file({"0": array}, tmp_path / "m.safetensors")
        module = nn.ParameterList([oxtrace.empty(2048, 1024, dtype="float64" if kind == "cast" else None)])
        module.load_state_dict({"0": array} if kind == "loaded" else tmp_path)
    tracemalloc.reset_peak()
    before = memory()[0]
    assert [module[0][row].tolist() for row in (0, 700)] == array[[0, 700]].tolist()
    assert memory()[1] - before < array.nbytes / 4


@pytest.mark.parametrize("first_use", ["p.T", "p + 0", "F.linear(p, p)"])
@pytest.mark.parametrize(
    "alias",
    ["p.T", "p.t()[0]", "p.unfold(0, 1, 1)", "oxtrace.flatten(p)", "p.contiguous()", "einsum('ij->ji', p)"],
)
def test_in_a_trace_a_write_through_any_alias_of_a_weight_raises(first_use, alias):
    names = {"p": nn.Parameter(oxtrace.ones(3, 3)), "oxtrace": oxtrace, "einsum": oxtrace.einsum}
    with oxtrace.trace():
        eval(first_use, names | {"F": nn.functional})
        with pytest.raises(TraceError, match="changed in place"):
            eval(alias, names).add_(1)


@pytest.mark.parametrize("equation", ["ij->ji", "ji", "ii->i", "...j->j...", "ij->j", "ii"])
def test_in_a_trace_an_einsum_is_a_view_where_torchs_is(equation):
    def program(lib, x):
        x = x.clone()
        return lib.einsum(equation, x).mul_(2) + x

    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    with oxtrace.trace() as g:
        g.output("y", program(oxtrace, g.input("x", example=x)))
    assert_array_equal(run(g, x=x), program(torch, torch.tensor(x)))


STEPS = {
    "views": [lambda v: v.view(-1), lambda v: v.view(-1, 2, 2), lambda v: v.view(-1, 4)],
    "transposes": [lambda v: v.view(-1, 2, 2) if v.dim() == 2 else v.permute(1, 2, 0)],
    "both": [lambda v: v.t(), lambda v: v[None], lambda v: v.mT, lambda v: v.squeeze(0)],
    "slices": [lambda v: v[1:]],
    "parts": [lambda v: v.split([1, v.shape[0] - 1])[1], lambda v: v[None], lambda v: v[0]],
}


def alternating(x, steps, count):
    view = base = x.clone()
    for i in range(count):
        view = steps[i % len(steps)](view).add_(i)
        if i % 50 == 0:
            base.mul_(-1)
    return base, view


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("rows", [300, oxtrace.Dim("n", min=300)], ids=str)
@pytest.mark.parametrize("steps", STEPS)
def test_a_long_chain_of_views_and_writes_is_right_and_grows_linearly(steps, rows, opset):
    def traced(count):
        with oxtrace.trace(opset=opset) as g:
            base, view = alternating(g.input("x", np.float32, [rows, 4]), STEPS[steps], count)
            g.output("base", base), g.output("view", view)
        return g

    x = np.arange(1200, dtype=np.float32).reshape(300, 4)
    for ours, theirs in zip(
        run(traced(72), x=x), alternating(torch.tensor(x), STEPS[steps], 72), strict=True
    ):
        assert_array_equal(ours, theirs)
    recorded = [oxtrace._core.value_id(traced(count).outputs["base"]) for count in (72, 288)]
    assert recorded[1] < 6 * recorded[0]
    assert steps not in ("views", "transposes") or "ScatterND" not in op_types(traced(72))
