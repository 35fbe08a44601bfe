"""Finding and rewriting functions: what stays as Python has it, and what the first attempt leaves."""

import functools
import importlib
import itertools
import linecache
import sys
import threading
import traceback

import numpy as np
import pytest
from support import op_types, run

import oxtrace
from oxtrace import nn

X = np.float32([[1, 2], [3, 4]])
calls = 0


def traced(function):
    with oxtrace.trace() as g:
        g.output("y", function(g.input("x", np.float32, ["n", 2])))
    return g


def assert_is_absolute(function):
    g = traced(function)
    assert "If" in op_types(g)
    np.testing.assert_array_equal(run(g, x=X), X)
    np.testing.assert_array_equal(run(g, x=-X), X)


def absolute(x):
    return x if x.sum() > 0 else -x


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def load(source):
        (tmp_path / "written.py").write_text(source)
        monkeypatch.delitem(sys.modules, "written", raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("written")

    yield load
    sys.modules.pop("written", None)


def test_outside_a_trace_a_script_is_the_function():
    assert oxtrace.script(absolute)(-X).tolist() == X.tolist()
    assert oxtrace.script(absolute).__name__ == "absolute"


def test_undecorated_code_raises_even_after_a_script_has_called_it():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 2])
        oxtrace.script(absolute)(x)
        with pytest.raises(oxtrace.TraceError, match="cannot branch"):
            absolute(x)


def test_only_the_function_that_needs_it_is_rewritten_and_only_for_the_trace():
    codes, own = [], absolute.__code__

    def plain(x, gated):
        codes.append(sys._getframe().f_code)
        return x.relu() if gated else x

    assert_is_absolute(oxtrace.script(lambda x: absolute(plain(x, False))))
    assert codes == [plain.__code__] and codes[0] is plain.__code__ and absolute.__code__ is own


def test_the_first_attempt_leaves_nothing_behind():
    class Block(nn.Module):
        instances = 0

        def __init__(self):
            super().__init__()
            self.steps, self.seen, self.inner = 0, [], nn.Identity()
            self.inner.notes = {"count": 0}

        def forward(self, x, cache):
            global calls
            calls += 1
            Block.instances += 1
            self.steps += 1
            self.seen.append(1)
            self.inner.notes["count"] += 1
            cache.append(x)
            x += 1
            x.graph.output("early", x * 1)
            return absolute(x - 1)

    block, cache, before = Block(), [], calls
    with oxtrace.trace() as g:
        g.output("y", block(g.input("x", np.float32, ["n", 2]), cache))
    assert block.steps == len(block.seen) == block.inner.notes["count"] == len(cache) == 1
    assert calls - before == Block.instances == 1
    assert [y.tolist() for y in run(g, x=-X)] == [(1 - X).tolist(), X.tolist()]


def test_an_iterator_that_the_first_attempt_has_moved_is_refused():
    with pytest.raises(oxtrace.TraceError, match="iterator"), oxtrace.trace() as g:
        oxtrace.script(lambda x, steps: absolute(x * next(steps)))(
            g.input("x", np.float32, [2]), itertools.count()
        )


def test_a_modules_attributes_are_merged():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Identity()

        def forward(self, x):
            self.inner.scale = 1
            if x.sum() < 0:
                self.inner.scale = -1
            return x * self.inner.scale

    assert_is_absolute(Block())


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Base(nn.Module):
    def forward(self, x):
        return -x


class Derived(Base):
    __sign = 1

    @logged
    def forward(self, x):
        __kept = x * self.__sign
        if x.sum() < 0:
            __kept = super().forward(x)
        return __kept


class Holder:
    def __init__(self, x):
        self.x = x

    @property
    def absolute(self):
        return self.x if self.x.sum() > 0 else -self.x

    @oxtrace.script
    @staticmethod
    def static(x):
        return x if x.sum() > 0 else -x


def make_closure(sign):
    def closure(x):
        return x if x.sum() * sign > 0 else -x

    return closure


def lists_its_variables(x, sign=1):
    if x.sum() < 0:
        sign = -1
    return functools.reduce(lambda a, b: a * b, locals().values())


def catches_everything(x):
    try:
        return x if x.sum() > 0 else -x
    except BaseException:
        return x * 0


@pytest.mark.parametrize(
    "function",
    [
        Derived(),
        Holder.static,
        oxtrace.script(lambda x: Holder(x).absolute),
        oxtrace.script(lambda x: make_closure(1)(x)),
        oxtrace.script(lambda x: next(map(functools.partial(absolute), [x]))),
        oxtrace.script(lambda x: [y if y.sum() > 0 else -y for y in (x, x)][1]),
        oxtrace.script([lambda x: x * 0, lambda x: x if x.sum() > 0 else -x][1]),
        oxtrace.script(lists_its_variables),
        oxtrace.script(catches_everything),
    ],
)
def test_any_function_can_branch(function):
    assert_is_absolute(function)


def test_a_notebooks_cell():
    source = "import oxtrace as ox\ndef f(x):\n    return x if x.sum() > 0 else ox.neg(x)\n"
    linecache.cache["<cell 1>"] = (len(source), None, source.splitlines(True), "<cell 1>")
    names = {"ox": oxtrace}
    exec(compile("\n" + source.partition("\n")[2], "<cell 1>", "exec"), names)
    assert_is_absolute(oxtrace.script(names["f"]))


def test_missing_source_is_named():
    with pytest.raises(oxtrace.TraceError, match=r"<string>:1 .*source is missing"):
        traced(oxtrace.script(eval("lambda x: x if x.sum() > 0 else -x")))


def test_source_that_has_changed_is_not_used(load, tmp_path):
    source = "def f(x):\n    return x if x.sum() > 0 else -x\n"
    function = oxtrace.script(load(source).f)
    (tmp_path / "written.py").write_text(source.replace(">", "<"))
    with pytest.raises(oxtrace.TraceError, match="changed since it was imported"):
        traced(function)
    (tmp_path / "written.py").write_text("# It has only moved.\n" + source)
    assert_is_absolute(function)


def test_a_traceback_shows_the_users_lines():
    def function(x):
        if x.sum() > 0:
            x = x @ oxtrace.ones(3, 3)
        return x

    with pytest.raises(oxtrace.ShapeError) as error:
        traced(oxtrace.script(function))
    own = [(x.name, x.line) for x in traceback.extract_tb(error.tb) if x.filename == __file__]
    assert own[-2:] == [("function", "if x.sum() > 0:"), ("function", "x = x @ oxtrace.ones(3, 3)")]


def test_an_error_of_one_side_is_not_caught_for_both():
    def function(x):
        try:
            if x.sum() > 0:
                x = x @ oxtrace.ones(3, 3)
        except ValueError:
            return x * 2
        return x

    with pytest.raises(oxtrace.ShapeError):
        traced(oxtrace.script(function))


def test_many_functions_that_branch_do_not_restart_the_call_for_each(load, capsys):
    steps = "".join(f"def f{i}(x):\n    return x + {i} if x.sum() > {i} else x\n" for i in range(30))
    module = load(
        steps
        + "def main(x):\n    print('ran')\n"
        + "".join(f"    x = f{i}(x)\n" for i in range(30))
        + "    return x\n"
    )
    assert op_types(traced(oxtrace.script(module.main))).count("If") == 30
    assert capsys.readouterr().out.count("ran") <= 4


def test_another_thread_runs_the_function_as_ever():
    results = []

    with oxtrace.trace() as g:
        oxtrace.script(absolute)(g.input("x", np.float32, [2]))
        thread = threading.Thread(target=lambda: results.append(absolute(-X)))
        thread.start()
        thread.join()
    assert results[0].tolist() == X.tolist()


def test_a_module_with_a_loop_runs_outside_a_trace():
    class Halving(nn.Module):
        def forward(self, x):
            while x.max() > 1:
                x = x / 2
            return x

    np.testing.assert_array_equal(Halving()(X), X / 4)
