"""The `oxtrace` command."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

import oxtrace
from oxtrace._display.outline import printable
from oxtrace._errors import TraceError

_COMMANDS = "show", "diff", "optimize", "export"
_MISTAKE, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141  # the last two as shells report those signals


def _one_line(message: str) -> str:
    return f"oxtrace: {printable(' '.join(message.split()))}\n"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_MISTAKE, _one_line(f"{message} (see `{self.prog} --help`)"))


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="oxtrace", description="Look at, compare, optimize and export ONNX models.")
    parser.add_argument("--version", action="version", version=f"oxtrace {oxtrace.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    # A command loads only its own module. The help and a wrong name need all.
    for name in arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"oxtrace._cli.{name}")
        description = module.__doc__ or ""
        command = commands.add_parser(name, help=description.partition("\n")[0], description=description)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and gives its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    options = _parser(arguments).parse_args(arguments)
    if hasattr(sys.stdout, "reconfigure"):  # a model's names may be past the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        sys.stdout = None  # or Python would flush it again
        return _PIPE_CLOSED
    except (TraceError, OSError, ImportError, MemoryError) as error:
        sys.stderr.write(
            _one_line(" ".join([str(error) or "out of memory", *getattr(error, "__notes__", ())]))
        )
        return _MISTAKE
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status
