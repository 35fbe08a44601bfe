"""Rules about the tree itself."""

import ast
import importlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import generate
import pytest

from oxtrace import _callbacks

ROOT = Path(__file__).parent.parent
LAYERS = [
    "base",
    "sym",
    "ir",
    "schema",
    "target",
    "infer",
    "trace",
    "tensor",
    "convert",
    "inline",
    "io",
    "rewrite",
    "py",
]
LIBRARY_USERS = {"protobuf-c/": "io", "Python.h": "py", "numpy/": "py"}


def test_each_folder_includes_only_those_above_it():
    for path in ROOT.glob("csrc/**/*.[ch]"):
        layer = path.relative_to(ROOT).parts[1]
        for header in re.findall(r'#include [<"](.+)[>"]', path.read_text(encoding="utf-8")):
            folder = header.partition("/")[0]
            assert folder not in LAYERS[LAYERS.index(layer) + 1 :], (path, header)
            assert all(layer == user for name, user in LIBRARY_USERS.items() if header.startswith(name)), path
            assert layer == "io" or header not in ("io/wire.h", "io/onnx.pb-c.h"), path


# The parts of the package, each a folder or some loose modules.
PARTS = [
    "_core _errors _cache _types _tree _patches _callbacks",
    *(
        "_data",
        "_ops op",
        "_tensor",
        "_flow",
        "_inspect",
        "_display",
        "_io",
        "_compute",
        "_weights",
        "_derive",
    ),
    *("_graph _api", "__init__"),
    *(
        "linalg special",
        "_compat",
        "nn",
        "autograd fft jit utils",
        "onnxscript",
        "torch._private torch._from_numpy",
        "torch.training",
    ),
    *("torch.proxies", "torch.lowerings", "torch.tracing", "torch.checking", "torch.branches", "torch"),
    *("transformers", "_cli __main__"),
]
RANKS = {name: rank for rank, part in enumerate(PARTS) for name in part.split()}


def rank_of(module):
    names = module.split(".")[1:] or ["__init__"]
    return RANKS.get(".".join(names[:2]), RANKS.get(names[0], RANKS["__init__"]))


def imports_in(node):
    """All that is imported when the code runs, inside functions too."""
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child)


def test_each_part_imports_only_those_above_it():
    package = ROOT / "python/oxtrace"
    assert len(list(package.glob("*.py"))) <= 12
    for path in package.glob("**/*.py"):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        assert module.split(".")[1] in RANKS, path
        for name in imports_in(ast.parse(path.read_bytes())):
            assert name.split(".")[0] != "oxtrace" or rank_of(name) <= rank_of(module), (path, name)


def test_the_core_reaches_python_only_through_its_callbacks():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("csrc/py/**/*.c"))
    assert set(re.findall(r'"oxtrace\.(_\w+)"', source)) <= {"_core", "_callbacks", "_errors", "_types"}
    for name in _callbacks.CALLBACKS.keys() - {"known_truth", "wrap_torch", "Parameter"}:
        assert f'"{name}"' in source and callable(getattr(_callbacks, name)), name
    assert set(re.findall(r'oxpy_call_python\("(\w+)"', source)) <= _callbacks.CALLBACKS.keys()


def test_platform_calls_live_in_one_file():
    portable = (
        "path PathLike sep environ fspath fsdecode fsencode urandom listdir readlink rmdir unlink stat fstat "
        "stat_result close cpu_count getpid times"
    )
    for path in set(ROOT.glob("python/oxtrace/**/*.py")) - {ROOT / "python/oxtrace/_io/platform.py"}:
        text = path.read_text(encoding="utf-8")
        assert set(re.findall(r"\bos\.(\w+)", text)) <= set(portable.split()), path
        assert not re.search(
            r"(?m)sys\.platform|^ *(import|from) (fcntl|mmap|resource|platform|os import)\b", text
        ), path
    standard = (
        "assert ctype float inttypes limits math stdarg stdatomic stdbool stddef stdint stdio stdlib string"
    )
    for path in set(ROOT.glob("csrc/**/*.[ch]")) - {ROOT / "csrc/base/platform.c"}:
        headers = re.findall(r"#include <(?!protobuf-c/|numpy/)(.+)\.h>", path.read_text(encoding="utf-8"))
        assert set(headers) <= {*standard.split(), "Python", "structmember"}, path


def test_compiler_extensions_live_in_one_place():
    for path in set(ROOT.glob("csrc/**/*.[chd]*")) - set(ROOT.glob("csrc/base/platform.[ch]")):
        assert not re.search("__builtin|__attribute__|__int128", path.read_text(encoding="utf-8")), path


def test_generated_files_are_fresh():
    for path, text in generate.generated_files().items():
        assert path.read_text(encoding="utf-8") == text, f"{path} is stale; run `make generate`"


@pytest.mark.unsanitized
def test_the_stubs_match_the_extension(tmp_path):
    importlib.import_module("oxtrace.torch")  # stubtest imports every module
    # These have no stub. stubtest compares their source with itself, and misreads caches and annotated types.
    misread = [
        r"torch\.training\.(kernel_table|kernels)\..*",
        r"torch\.tracing\.(symbolic_pass\.Mark|journal\._FUNCTIONS).*",
        r"torch\.proxies\.(objects\._slots|traced\.Discarded).*",
        r"(_ops\.pure\.converted|_data\.strides\.dense)",
        r"nn(\.functional)?\.__all__",
        r"(_compat\.absent\.absent|_flow\.(holders\._slots|snapshot\.(_methods|_sort_of)))",
        r"_flow\.(patterns\._BY_VALUE|python_functions\._ROUTINES|hidden_state\.native_methods)",
        r"_tensor\.complex_tensor\.ComplexTensor\.__\w+__",
        r"transformers\._cache_inputs\.(_Hybrid|_Indexed|_WholeHistory)",
    ]
    (tmp_path / "misread").write_text("".join(rf"oxtrace\.{name}" + "\n" for name in misread))
    options = ["--mypy-config-file", "pyproject.toml", "--allowlist", tmp_path / "misread"]
    command = [sys.executable, "-m", "mypy.stubtest", *options, "oxtrace"]
    outcome = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def name_of(page):
    return "_".join(page.relative_to(ROOT).with_suffix("").parts)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_page_runs(page, tmp_path, monkeypatch):
    """Its `python` blocks, that is. A `py` block is a signature, or needs a download."""
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    # One real file, with the page's line numbers, because onnxscript and tracebacks read the source.
    lines = [""] * (text.count("\n") + 1)
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        start, code = text.count("\n", 0, block.start(1)), block[1].splitlines()
        lines[start : start + len(code)] = code
    (tmp_path / f"{name_of(page)}.py").write_text("\n".join(lines), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    __import__(name_of(page))


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_in_plain_markdown():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = (page.parent / path).resolve() if path else page
            assert target.is_file() and (not anchor or anchor in anchors_of(target)), (page, path, anchor)
            is_on_the_site = target.resolve().is_relative_to(ROOT.resolve() / "docs")
            assert is_on_the_site or page.parent == ROOT, (page, path)


def test_the_site_lists_each_page():
    site = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))
    listed = re.findall(r"[\w/]+\.md", str(site["project"]["nav"]))
    assert sorted(ROOT / "docs" / name for name in listed) == PAGES[1:]


def test_a_page_that_the_code_names_exists():
    for pattern in "csrc/**/*.[chd]*", "python/**/*.py", "tests/**/*.py", "tools/*.py", "benchmarks/**/*.py":
        for path in ROOT.glob(pattern):
            for name in re.findall(r"docs/[\w/]+\.md", path.read_text(encoding="utf-8")):
                assert (ROOT / name).exists(), (path, name)
