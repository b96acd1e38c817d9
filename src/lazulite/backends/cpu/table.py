"""A program as the driver reads it: stages of kernel launches, packed into words."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lazulite.core.ir.symbolic import hint, is_symbolic

MAX_WORKERS = 256
MAX_POINTERS = 256


class Pointer(NamedTuple):
    """The address frame[slot] + offset + worker * per_worker - slice * per_slice."""

    slot: int
    offset: int = 0
    per_worker: int = 0
    per_slice: int = 0


class Launch(NamedTuple):
    """A call of `i32 function(ptr pointers, ptr numbers, i64 start, i64 stop)`; 0 is success.

    For slice i, start is i * slice_size and stop is min((i + 1) * slice_size, extent).
    If that range is empty, there is no call.
    """

    function: int
    pointers: tuple[Pointer, ...]
    numbers: tuple[int, ...]
    slice_size: int
    extent: int


class Stage(NamedTuple):
    """Slices, grouped into tasks. A worker makes every launch for one slice before the next."""

    launches: tuple[Launch, ...]
    slices: int
    slices_per_task: int


class Table:
    """Stages packed into 64-bit words at `address`, which is valid while the table lives.

    Words that are symbolic hold their hints. `filled` gives a table with other values for them.
    """

    __slots__ = ("address", "launches", "positions", "symbolic", "words")

    def __init__(
        self, stages: Sequence[Stage], workers: int = MAX_WORKERS, rest: Sequence[Stage] = ()
    ) -> None:
        """`rest` runs after `stages`. It must not fail, so that the caller can detach from it.

        No stage runs on more than `workers` threads, whatever the pool is set to later.
        """
        words = [0, 0]
        self.launches: list[int] = []  # where each starts
        tasks = [2, *self._add(words, stages)]
        words[1] = len(words)
        words += _HANDOVER
        tasks += self._add(words, rest)
        words[0] = workers if any(map(is_symbolic, tasks)) else min(workers, max(tasks))
        self.positions = [position for position, word in enumerate(words) if is_symbolic(word)]
        self.symbolic = [words[position] for position in self.positions]
        self.words = array("q", map(hint, words))
        self.address: int = self.words.buffer_info()[0]

    def _add(self, words: list[int], stages: Sequence[Stage]) -> list[int]:
        """Add a section, and return how many tasks each of its stages has."""
        tasks = []
        for launches, slices, slices_per_task in stages:
            if hint(slices) < 0 or hint(slices_per_task) < 1:
                raise ValueError(f"cannot cut {slices} slices into tasks of {slices_per_task}")
            if launches and hint(slices):
                tasks.append(-(-slices // slices_per_task))
                words += (tasks[-1], slices, slices_per_task, 0)
                start = len(words)
                for launch in launches:
                    self.launches.append(len(words))
                    words += _launch_words(launch)
                words[start - 1] = len(words) - start
        words.append(0)  # a stage of no tasks is the end
        return tasks

    def filled(self, positions: Sequence[int], values: Sequence[int]) -> Table:
        """A copy with other words at some positions."""
        table = object.__new__(Table)
        table.launches, table.words = self.launches, self.words[:]
        any(map(table.words.__setitem__, positions, values))
        table.address = table.words.buffer_info()[0]
        return table

    def launch(self, at: int) -> Launch:
        function, slice_size, extent, pointers, numbers = self.words[at : at + 5]
        end = at + 5 + 4 * pointers
        found = tuple(Pointer(*self.words[i : i + 4]) for i in range(at + 5, end, 4))
        return Launch(function, found, tuple(self.words[end : end + numbers]), slice_size, extent)

    def stages(self) -> Iterator[Stage]:
        for at in (2, self.words[1] + len(_HANDOVER)):
            while self.words[at]:
                _, slices, slices_per_task, size = self.words[at : at + 4]
                inside = [start for start in self.launches if at < start < at + 4 + size]
                yield Stage(tuple(map(self.launch, inside)), slices, slices_per_task)
                at += 4 + size


_HANDOVER = (2, 2, 1, 0)  # two empty tasks, which wake a worker to take over from the caller


def _launch_words(launch: Launch) -> list[int]:
    function, pointers, numbers, slice_size, extent = launch
    if len(pointers) > MAX_POINTERS:
        raise ValueError(f"a kernel takes at most {MAX_POINTERS} pointers, not {len(pointers)}")
    fields = [field for pointer in pointers for field in pointer]
    return [function, slice_size, extent, len(pointers), len(numbers), *fields, *numbers]
