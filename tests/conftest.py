import sys

import pytest
import remote_runtime

from oxtrace._ops import domains

ABSENT_WITHOUT_TORCH = {"torch", "transformers", "onnxruntime_extensions"}
collect_ignore = ["io/test_save_file_systems.py"] if sys.platform == "win32" else []


def pytest_addoption(parser):
    parser.addoption("--without", action="append", default=[], help="skip what fails to import this")
    parser.addoption("--without-torch", action="store_true", help="skip what needs a package built on torch")


def skip_if_absent(config, error):
    while error is not None and not isinstance(error, ImportError):
        error = error.__cause__
    package = (getattr(error, "name", None) or "").split(".")[0]
    if (config.getoption("--without-torch") and package in ABSENT_WITHOUT_TORCH) or (
        remote_runtime.PYTHON and package == "onnxruntime"
    ):
        pytest.skip(f"needs {package}")
    if error is not None and any(name in str(error) for name in config.getoption("--without")):
        pytest.skip(str(error))


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs POSIX")
    if remote_runtime.PYTHON and item.get_closest_marker("onnxruntime"):
        pytest.skip("needs onnxruntime")


@pytest.fixture(autouse=True)
def own_custom_ops(monkeypatch):
    """`register_op` holds for the process, and so would reach the tests that run later."""
    monkeypatch.setattr(domains, "_rules", dict(domains._rules))


class Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            skip_if_absent(self.config, error)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except ImportError as error:
        skip_if_absent(item.config, error)
        raise
