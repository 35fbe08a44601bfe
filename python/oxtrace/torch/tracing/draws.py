"""Whether a draw of random numbers is left to the model, or is a constant since the code seeds its generator.

However it is seeded, the generator is then in the same state at that draw each time that the code runs.
"""

from __future__ import annotations

from typing import Any

import torch

from oxtrace._errors import TraceError
from oxtrace.torch.proxies.path import users_line


class Seeded(BaseException):
    """The pass has to be made again, with these draws as constants."""


def _state(generator: Any) -> bytes:
    return (generator or torch.default_generator).get_state().numpy().tobytes()


def cannot_repeat() -> TraceError:
    return TraceError(
        f"{users_line()} draws random numbers from a generator that the code sets, and a model cannot repeat "
        "torch's; draw them at a fixed size from no traced tensor, or leave the generator alone"
    )


class Draws:
    """Those of one pass. A draw goes by the position of its call in the log."""

    def __init__(self, seeded: frozenset[int]) -> None:
        self._seeded = seeded
        self._states: dict[int, bytes] = {}
        self.repeated: set[int] = set()

    def is_constant(self, position: int, generator: Any) -> bool:
        return generator is not None or position in self._seeded

    def note(self, position: int, generator: Any) -> None:
        """Remembers the generator's state just before the draw at this position in the log."""
        if position in self._states:
            return
        state = _state(generator)
        if not self.is_constant(position, generator):
            if state in self._states.values():
                raise cannot_repeat()
            torch.rand(())  # moves the generator on, as the draw itself would
        self._states[position] = state

    def is_as_before(self, position: int, generator: Any) -> bool:
        """In the second run of the code: whether a constant is the same. It notes the draws that repeat."""
        if position not in self._states:
            return True
        is_repeated = _state(generator) == self._states[position]
        if self.is_constant(position, generator):
            return is_repeated
        if is_repeated:
            self.repeated.add(position)
        torch.rand(())
        return True
