"""Runs the benchmarks that are named, or all of them, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

folder = Path(__file__).parent
scripts = [path for path in sorted(folder.glob("*.py")) if "\ndef main(" in path.read_text(encoding="utf-8")]
for script in [folder / f"{name}.py" for name in sys.argv[1:]] or scripts:
    subprocess.run([sys.executable, script], check=True)
