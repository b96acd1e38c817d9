"""A program as the driver reads it: stages of kernel launches, packed into words."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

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
    """Stages packed into 64-bit words at `address`, which is valid while the table lives."""

    __slots__ = ("_words", "address")

    def __init__(
        self, stages: Sequence[Stage], workers: int = MAX_WORKERS, rest: Sequence[Stage] = ()
    ) -> None:
        """`rest` runs after `stages`. It must not fail, so that the caller can detach from it.

        No stage runs on more than `workers` threads, whatever the pool is set to later.
        """
        sections = _section_words(stages), _section_words(rest)
        tasks = (-(-stage.slices // stage.slices_per_task) for stage in (*stages, *rest))
        header = [min(workers, max([2, *tasks])), 2 + len(sections[0])]
        self._words = array("q", [*header, *sections[0], *_HANDOVER, *sections[1]])
        self.address: int = self._words.buffer_info()[0]


_HANDOVER = (2, 2, 1, 0)  # two empty tasks, which wake a worker to take over from the caller


def _section_words(stages: Sequence[Stage]) -> list[int]:
    words: list[int] = []
    for launches, slices, slices_per_task in stages:
        if slices < 0 or slices_per_task < 1:
            raise ValueError(f"cannot cut {slices} slices into tasks of {slices_per_task}")
        if launches and slices:
            body = [word for launch in launches for word in _launch_words(launch)]
            words += (-(-slices // slices_per_task), slices, slices_per_task, len(body), *body)
    return [*words, 0]  # a stage of no tasks is the end


def _launch_words(launch: Launch) -> list[int]:
    function, pointers, numbers, slice_size, extent = launch
    if len(pointers) > MAX_POINTERS:
        raise ValueError(f"a kernel takes at most {MAX_POINTERS} pointers, not {len(pointers)}")
    fields = [field for pointer in pointers for field in pointer]
    return [function, slice_size, extent, len(pointers), len(numbers), *fields, *numbers]
