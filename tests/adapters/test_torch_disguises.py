"""Code that tells tracing from plain torch in places where the wrapped function does not show it."""

import sysconfig
import threading

import pytest
import torch
from torch_support import agrees, module_of, traced

import oxtrace

X = {"x": ["n"]}


def installed(source):
    """The `entry` of a package whose file seems to be installed."""
    names = {"__name__": "package", "torch": torch}
    exec(compile(source, f"{sysconfig.get_path('purelib')}/package.py", "exec"), names)
    return names["entry"]


@pytest.mark.parametrize("test", ["n < 8", "n == 17"])
def test_a_test_of_type_deep_in_an_installed_package_is_found(test):
    entry = installed(
        f"def scale(n): return 2 if type(n) is int and {test} else 1\n"
        "def entry(x): return x * scale(x.shape[0])"
    )
    with pytest.raises(oxtrace.TraceError, match="another course"):
        traced(entry, X)


def test_a_test_of_type_in_a_function_that_announces_its_call_is_found():
    entry = installed(
        "def scaled(x):\n"
        " if torch.overrides.has_torch_function_unary(x):\n"
        "  return torch.overrides.handle_torch_function(scaled, (x,), x)\n"
        " return x * scale(x.shape[0])\n"
        "def scale(n): return 2 if type(n) is int and n < 8 else 1\n"
        "def entry(x): return scaled(x)"
    )
    with pytest.raises(oxtrace.TraceError, match="another course"):
        traced(entry, X)


@pytest.mark.parametrize("mask", [1, None])
def test_a_comparison_that_decides_nothing_costs_no_pass(mask, capsys):
    entry = installed(
        "def entry(x, mask):\n"
        " is_causal = x.shape[0] > 1 and mask is None\n"
        " print('run')\n"
        " return x + 1 if is_causal else -x"
    )
    traced(lambda x: entry(x, mask), X)
    assert (capsys.readouterr().out.count("run") == 2) is (mask is not None)
    agrees(lambda x: entry(x, mask), X, {"n": 1}, {"n": 3})


@pytest.mark.parametrize(
    ("body", "is_a_test"),
    [
        ('if n is None: raise TypeError(f"{type(n[0]) = } or {type(n).__name__}")', False),
        ('if type(n) is int: raise TypeError(f"{type(n)}")', True),
        ('kind = type; print(f"{kind(n)}")', True),
        ('return f"{type(n) is int}"', True),
        ("return [x for x in n if type(x).__name__ == int.__name__]", True),
    ],
)
def test_a_type_in_a_message_costs_no_further_replays(body, is_a_test):
    from oxtrace.torch.tracing.more_witnesses import needs_more_witnesses

    assert needs_more_witnesses(installed(f"def entry(n):\n int(n)\n {body}").__code__) is is_a_test


@pytest.mark.parametrize("question", ["is_compiling", "is_exporting"])
def test_code_that_asks_for_a_compiler_takes_plain_torchs_side(question):
    agrees(lambda x: x * (2 if getattr(torch.compiler, question)() else 3), X, {"n": 2})
    agrees(installed(f"def entry(x): return x * (2 if torch.compiler.{question}() else 3)"), X, {"n": 2})


def test_it_does_so_through_a_helper_of_transformers_too():
    utils = pytest.importorskip("transformers.utils")
    agrees(lambda x: x * (2 if utils.is_torchdynamo_compiling() else 3), X, {"n": 2})


def test_the_old_constructor_of_a_tensor_is_refused_by_name():
    with pytest.raises(oxtrace.TraceError, match=r"gives a tensor to torch\.Tensor"):
        traced(lambda x: torch.Tensor(x) + 1, X)


def test_a_write_through_an_alias_of_a_container_that_another_thread_has_fetched_raises():
    def forward(self, x):
        log = self.log
        while threads:
            threads[0].start()
            threads.pop().join()
        log.append("call")
        return x + 1

    threads = [threading.Thread(target=lambda: model.log)]
    model = module_of(forward, log=[])
    with pytest.raises(oxtrace.TraceError, match="another thread"):
        traced(model, X)


@pytest.mark.parametrize("counts_first", [True, False])
def test_writes_of_two_threads_to_one_container_raise_and_none_is_lost(counts_first):
    def serve():
        model.log.append("request")
        model.stats["requests"] = 41

    def count(self):
        self.log.append("call")
        self.stats["calls"] += 1

    def forward(self, x):
        if counts_first:
            count(self)
        while threads:
            threads[0].start()
            threads.pop().join()
        if not counts_first:
            count(self)
        return x + 1

    threads = [threading.Thread(target=serve)]
    model = module_of(forward, log=[], stats={"calls": 0})
    with pytest.raises(oxtrace.TraceError, match="another thread"):
        traced(model, X)
    assert "request" in model.log and model.stats["requests"] == 41
