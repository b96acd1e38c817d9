"""A program as the driver reads it: stages of kernel launches, packed into words."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

MAX_LANES = 256
MAX_POINTERS = 256


class Pointer(NamedTuple):
    """The address frame[slot] + offset + lane * per_lane - granule * per_granule."""

    slot: int
    offset: int = 0
    per_lane: int = 0
    per_granule: int = 0


class Launch(NamedTuple):
    """A call of `i32 function(ptr pointers, ptr numbers, i64 start, i64 stop)`; 0 is success.

    For granule g, start is g * scale and stop is min((g + 1) * scale, extent).
    If that range is empty, there is no call.
    """

    function: int
    pointers: tuple[Pointer, ...]
    numbers: tuple[int, ...]
    scale: int
    extent: int


class Stage(NamedTuple):
    """Tasks of `chunk` granules each. One thread makes every launch for each granule in turn."""

    launches: tuple[Launch, ...]
    granules: int
    chunk: int


class Table:
    """Stages packed into 64-bit words at `address`, which is valid while the table lives."""

    __slots__ = ("_words", "address")

    def __init__(
        self, stages: Sequence[Stage], lanes: int = MAX_LANES, rest: Sequence[Stage] = ()
    ) -> None:
        """The `rest` follow the stages. They must not fail, and the caller need not stay for them.

        No stage runs on more than `lanes` threads, whatever the pool is set to later.
        """
        sections = _section_words(stages), _section_words(rest)
        tasks = (-(-stage.granules // stage.chunk) for stage in (*stages, *rest))
        header = [min(lanes, max([2, *tasks])), 2 + len(sections[0])]
        self._words = array("q", [*header, *sections[0], *_HANDOVER, *sections[1]])
        self.address: int = self._words.buffer_info()[0]


_HANDOVER = (2, 2, 1, 0)  # two tasks of nothing, which bring a worker in to deal what follows


def _section_words(stages: Sequence[Stage]) -> list[int]:
    words: list[int] = []
    for launches, granules, chunk in stages:
        if granules < 0 or chunk < 1:
            raise ValueError(f"cannot cut {granules} granules into tasks of {chunk}")
        if launches and granules:
            body = [word for launch in launches for word in _launch_words(launch)]
            words += (-(-granules // chunk), granules, chunk, len(body), *body)
    return [*words, 0]  # a stage of no tasks is the end


def _launch_words(launch: Launch) -> list[int]:
    function, pointers, numbers, scale, extent = launch
    if len(pointers) > MAX_POINTERS:
        raise ValueError(f"a kernel takes at most {MAX_POINTERS} pointers, not {len(pointers)}")
    fields = [field for pointer in pointers for field in pointer]
    return [function, scale, extent, len(pointers), len(numbers), *fields, *numbers]
