"""Bundles protobuf-c into a wheel, with the licence that the system's package came with.

A wheel that was built with PROTOBUF_C_SOURCE has the library inside, and gets only the licence from there.

Usage: repair_wheel.py WHEEL FOLDER
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LICENCE_PLACES = [
    "usr/share/doc/libprotobuf-c1/copyright",  # Debian
    "usr/share/licenses/protobuf-c/LICENSE",  # Fedora and manylinux
    "opt/homebrew/opt/protobuf-c/LICENSE",
    "usr/local/opt/protobuf-c/LICENSE",
]


def run(*command: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *command], check=True, stdout=subprocess.DEVNULL)


def repair(wheel: str, folder: str) -> None:
    source = os.environ.get("PROTOBUF_C_SOURCE")
    places = [Path(source, "LICENSE")] if source else [Path("/", place) for place in LICENCE_PLACES]
    licences = [path for path in places if path.exists()]
    if not licences:
        sys.exit("protobuf-c's licence was not found, and the library may not be shipped without it")
    with tempfile.TemporaryDirectory() as work:
        run("wheel", "unpack", "--dest", work, wheel)
        (info,) = Path(work).glob("*/*.dist-info")
        (info / "licenses").mkdir(exist_ok=True)
        shutil.copyfile(licences[0], info / "licenses/protobuf-c.txt")
        Path(folder).mkdir(parents=True, exist_ok=True)
        run("wheel", "pack", "--dest-dir", folder if source else work, info.parent)
        if not source:
            bundle = ["delocate.cmd.delocate_wheel"] if sys.platform == "darwin" else ["auditwheel", "repair"]
            run(*bundle, "--wheel-dir", folder, *Path(work).glob("*.whl"))


if __name__ == "__main__":
    repair(*sys.argv[1:])
