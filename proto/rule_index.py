"""The index from op to shape rule, gathered from the OX_RULE lines of csrc/infer."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "csrc/infer"


def rules() -> dict[str, list[str]]:
    """Each rule's function, and the ops that it serves."""
    text = "".join(path.read_text(encoding="utf-8") for path in sorted(FOLDER.glob("*.c")))
    heads = [re.findall(r"\w+", head) for head in re.findall(r"^OX_RULE\(([^)]*)\)", text, re.MULTILINE)]
    return {function: ops for function, *ops in heads}


def source() -> str:
    found = rules()
    declaration = textwrap.fill(f"ox_rule_function {', '.join(found)};", 110, subsequent_indent="    ")
    rows = [", ".join(f"[OX_OP_{op}]={function}" for op in ops) + "," for function, ops in found.items()]
    table = "\n".join(
        textwrap.fill(row, 110, initial_indent="    ", subsequent_indent="    ") for row in rows
    )
    return (
        f'#include "infer/rule.h"\n\n{declaration}\n\n'
        f"ox_rule_function *const ox_rules[OX_OP_COUNT] = {{\n{table}\n}};\n"
    )
