"""Builds the C extension. All other settings are in pyproject.toml."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

MISSING_PROTOBUF_C = (
    "oxtrace needs protobuf-c: `apt install libprotobuf-c-dev`, `brew install protobuf-c` "
    "or `conda install -c conda-forge protobuf-c`. On Windows, run "
    "`python tools/protobuf_c_source.py FOLDER` and set PROTOBUF_C_SOURCE to that folder"
)

# Without fused multiply-adds, quantizing gives the same bytes on every processor.
ROUND_EACH_STEP = "-ffp-contract=off"

# Where protobuf-c has no package, it is compiled into the extension from this folder.
SOURCE = os.environ.get("PROTOBUF_C_SOURCE")

# conda and Homebrew install outside the compiler's default search path.
PREFIXES = [
    prefix
    for prefix in (sys.base_prefix, os.environ.get("CONDA_PREFIX"), os.environ.get("HOMEBREW_PREFIX"))
    if prefix and not SOURCE and Path(prefix, "include/protobuf-c").is_dir()
]


class BuildWithProtobufC(build_ext):
    def build_extensions(self) -> None:
        (extension,) = self.extensions
        if self.compiler.compiler_type == "msvc":  # see csrc/base/platform.h
            self.compiler.initialize()
            self.compiler.cc = "clang-cl"
            extension.extra_compile_args += [
                "/std:c11",
                "/utf-8",
                "/D_CRT_SECURE_NO_WARNINGS",
                f"/clang:{ROUND_EACH_STEP}",
            ]
        else:
            extension.extra_compile_args += ["-std=c11", "-O2", "-fvisibility=hidden", ROUND_EACH_STEP]
            extension.libraries.append("m")
        if SOURCE:
            extension.sources.append(os.path.join(SOURCE, "protobuf-c/protobuf-c.c"))
            extension.include_dirs.append(SOURCE)
        else:
            extension.libraries.append("protobuf-c")
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            # Asking first keeps the compiler's own complaint to the one line.
            probe.write_text(
                "#if !__has_include(<protobuf-c/protobuf-c.h>)\n#error no protobuf-c\n#endif\n"
                "#include <protobuf-c/protobuf-c.h>\n"
            )
            try:
                self.compiler.compile([str(probe)], folder, include_dirs=extension.include_dirs)
            except CompileError:
                sys.exit(MISSING_PROTOBUF_C)
        super().build_extensions()


def files(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("csrc").glob(pattern))


setup(
    ext_modules=[
        Extension(
            "oxtrace._core",
            sources=files("**/*.c"),
            depends=files("**/*.h") + files("**/*.def"),
            include_dirs=["csrc", numpy.get_include(), *(f"{prefix}/include" for prefix in PREFIXES)],
            library_dirs=[f"{prefix}/lib" for prefix in PREFIXES],
            runtime_library_dirs=[f"{prefix}/lib" for prefix in PREFIXES],
        )
    ],
    cmdclass={"build_ext": BuildWithProtobufC},
)
