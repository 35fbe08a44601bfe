"""Rules about the tree itself."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import generate
import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["base", "sym", "ir", "schema", "infer", "trace", "convert", "inline", "tensor", "io", "py"]
LIBRARY_USERS = {"protobuf-c/": "io", "Python.h": "py", "numpy/": "py"}


def test_each_folder_includes_only_those_above_it():
    for path in ROOT.glob("csrc/*/*.[ch]"):
        layer = path.parent.name
        for header in re.findall(r'#include [<"](.+)[>"]', path.read_text(encoding="utf-8")):
            folder = header.partition("/")[0]
            assert folder not in LAYERS[LAYERS.index(layer) + 1 :], (path, header)
            assert all(layer == user for name, user in LIBRARY_USERS.items() if header.startswith(name)), path
            assert layer == "io" or header not in ("io/wire.h", "io/onnx.pb-c.h"), path


def test_platform_calls_live_in_one_file():
    portable = (
        "path PathLike sep environ fspath fsdecode fsencode urandom listdir readlink rmdir unlink stat fstat "
        "stat_result close cpu_count getpid"
    )
    for path in set(ROOT.glob("python/oxtrace/**/*.py")) - {ROOT / "python/oxtrace/_platform.py"}:
        text = path.read_text(encoding="utf-8")
        assert set(re.findall(r"\bos\.(\w+)", text)) <= set(portable.split()), path
        assert not re.search(
            r"sys\.platform|(import|from) (fcntl|mmap|resource|platform|os import)\b", text
        ), path
    standard = (
        "assert ctype float inttypes limits math stdarg stdatomic stdbool stddef stdint stdio stdlib string"
    )
    for path in set(ROOT.glob("csrc/*/*.[ch]")) - {ROOT / "csrc/py/fault.c"}:
        headers = re.findall(r"#include <(?!protobuf-c/|numpy/)(.+)\.h>", path.read_text(encoding="utf-8"))
        assert set(headers) <= {*standard.split(), "Python", "structmember"}, path


def test_generated_files_are_fresh():
    for path, text in generate.generated_files().items():
        assert path.read_text(encoding="utf-8") == text, f"{path} is stale; run `make generate`"


@pytest.mark.unsanitized
def test_the_stubs_match_the_extension():
    importlib.import_module("oxtrace.torch")  # stubtest imports every module
    command = [sys.executable, "-m", "mypy.stubtest", "--mypy-config-file", "pyproject.toml", "oxtrace"]
    outcome = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    # One real file, with the page's line numbers, because onnxscript and tracebacks read the source.
    lines = [""] * (text.count("\n") + 1)
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        start, code = text.count("\n", 0, block.start(1)), block[1].splitlines()
        lines[start : start + len(code)] = code
    (tmp_path / f"page_{page.stem}.py").write_text("\n".join(lines), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    __import__(f"page_{page.stem}")
    for link in re.findall(
        r"\]\((?!https?:|#)([^)#]+)", re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
    ):
        assert (page.parent / link).exists(), link
