import pytest

ABSENT_WITHOUT_TORCH = {"torch", "transformers", "onnx2fx", "onnxruntime_extensions"}


def pytest_addoption(parser):
    parser.addoption("--without-torch", action="store_true", help="skip what needs a package built on torch")


def needs_an_absent_package(config, error):
    while error is not None and not isinstance(error, ImportError):
        error = error.__cause__
    return (
        config.getoption("--without-torch")
        and error
        and (error.name or "").split(".")[0] in ABSENT_WITHOUT_TORCH
    )


class Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            if needs_an_absent_package(self.config, error):
                pytest.skip("needs torch")
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except ImportError as error:
        if needs_an_absent_package(item.config, error):
            pytest.skip("needs torch")
        raise
