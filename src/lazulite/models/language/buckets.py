"""Keeping down the number of programs that generation compiles, and the size of each."""

from __future__ import annotations

from collections.abc import Iterator

from lazulite import nn
from lazulite.core.recording.tape import local

SHORTEST_SPAN, SHORTEST_CHUNK = 256, 16


def bucket(size: int, least: int) -> int:
    """The next of 2, 3, 4, 6, 8, 12, ... from `least` up. Each new shape is a new program."""
    size = max(size, least)
    step = 1 << max(size.bit_length() - 2, 0)
    return -(-size // step) * step


def in_groups(layers: nn.ModuleList, length: int) -> Iterator[nn.Module]:
    """Each layer in turn, run in equal groups, which share one program.

    Planning takes as long as a program is, and is repeated for each new shape. But a flush
    costs time on every token, so the groups are larger for one token than for a prompt.
    """
    group = 2 if length == 1 and len(layers) % 2 == 0 else 1
    for index, layer in enumerate(layers):
        if index % group == 0:
            local.tape.flush()
        yield layer
    local.tape.flush()
