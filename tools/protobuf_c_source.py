"""Unpacks protobuf-c from Debian's source package, for platforms that have no package of it.

Usage: protobuf_c_source.py FOLDER
"""

import hashlib
import io
import sys
import tarfile
import urllib.request
from pathlib import Path

ADDRESS = "https://deb.debian.org/debian/pool/main/p/protobuf-c/protobuf-c_1.4.1.orig.tar.gz"
SHA256 = "4cc4facd508172f3e0a4d3a8736225d472418aee35b4ad053384b137b220339f"
FILES = ("LICENSE", "protobuf-c/protobuf-c.c", "protobuf-c/protobuf-c.h")


def unpack(folder: str) -> None:
    with urllib.request.urlopen(ADDRESS, timeout=60) as response:
        archive = response.read()
    if hashlib.sha256(archive).hexdigest() != SHA256:
        sys.exit(f"{ADDRESS} is not the file that was expected")
    Path(folder, "protobuf-c").mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for name in FILES:
            Path(folder, name).write_bytes(files.extractfile(f"protobuf-c-1.4.1/{name}").read())


if __name__ == "__main__":
    unpack(*sys.argv[1:])
