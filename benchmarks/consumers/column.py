"""`python -m consumers.column CONSUMER MODEL...` writes each model's outcomes beside it, once."""

import hashlib
import importlib.metadata
import json
import pickle
import sys
from pathlib import Path

from consumers.loaders import CONSUMERS
from consumers.outcome import outcomes


def record(consumer: str, path: Path) -> None:
    version = importlib.metadata.version(CONSUMERS[consumer].package)
    runs = path.with_name("runs.pickle").read_bytes()
    key = hashlib.sha256(version.encode() + runs + path.read_bytes()).hexdigest()
    result = path.with_suffix(f".{consumer}.json")
    if not result.exists() or json.loads(result.read_bytes())["key"] != key:
        found = outcomes(consumer, path, pickle.loads(runs))
        result.write_text(json.dumps({"key": key, "version": version, "outcomes": found}), encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        record(sys.argv[1], Path(name))
