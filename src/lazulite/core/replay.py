"""Running a step's program again without recording it, for code that is known to be pure."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, repeat
from operator import eq
from sys import getrefcount
from typing import Any, NamedTuple

from lazulite.core.devices import Program
from lazulite.core.tape import PENDING, UNHELD, Value, local
from lazulite.core.tensor import Tensor

_ONE_OWNER = UNHELD + 2  # references that `Replay.lend` counts: its tensor's, and the replay's own


class Flush(NamedTuple):
    """One flush. It holds its values weakly, so that watching changes no later program."""

    program: Program
    values: list[Callable[[], Value | None]]
    sources: dict[int, Any]  # the buffer at each place, if something else holds its value
    results: Sequence[int]
    scalars: list[Any]
    fed: dict[int, int]  # for a source that the flush before computed, its place there
    notes: tuple[Any, ...]


class Watcher:
    """Notes the flushes of this thread while it is entered."""

    def __init__(self) -> None:
        self.flushes: list[Flush] = []

    def __enter__(self) -> Watcher:
        local.tape.on_flush = self._note
        return self

    def __exit__(self, *exception: object) -> None:
        local.tape.on_flush = None

    def _note(
        self, program: Program, values: list[Value], results: Sequence[int], scalars: list[Any]
    ) -> None:
        fed = {}
        if self.flushes:
            before = self.flushes[-1]
            places = {value: place for place, value in enumerate(values)}
            found = ((before.values[place](), place) for place in before.results)
            # A result that is kept, and not used by this flush, is noted under -1.
            fed = {places.get(value, -1): place for value, place in found if value is not None}
        sources = {p: x.buffer for p, x in enumerate(values) if x.buffer is not PENDING}
        refs: list[Any] = list(map(weakref.ref, values))
        self.flushes.append(
            Flush(program, refs, sources, results, scalars, fed, local.tape.notes(results))
        )

    def replay(self, tensors: Iterable[Tensor]) -> Replay | None:
        """If there were two flushes, and the second is the first one fed with its own results.

        `tensors` are those that it may change and that may have views.
        """
        if len(self.flushes) != 2:
            return None
        first, last = self.flushes
        steady = [place for place in last.sources if place not in last.fed]
        if (
            first.program is not last.program
            or -1 in last.fed
            or any(first.sources.get(place) is not last.sources[place] for place in steady)
            or any(last.values[place]() is None for place in (*steady, *last.fed.values()))
        ):
            return None
        return Replay(last, steady, tensors)


class Replay:
    """Does to the tensors of a flush what recording the same operations again would do.

    It changes values in place, so it runs only while nothing but its tensor holds each.
    """

    def __init__(self, flush: Flush, steady: list[int], tensors: Iterable[Tensor]) -> None:
        self.program = flush.program
        self.finished = self.awaited = False
        self._notes = flush.notes
        self.rollbacks: list[Callable[[], None]] | None = None  # as a tape's
        self.blank: list[Any] = [PENDING] * len(flush.values)
        self.sources: list[tuple[int, Any]] = [(p, flush.values[p]()) for p in steady]
        self.sources += [(p, flush.values[result]()) for p, result in flush.fed.items()]
        self.fed = list(flush.fed.items())
        self.changing = [value for _, value in self.sources[len(steady) :]]
        viewed = {id(x._value) for x in tensors if x._alias is not None}  # a storage holds these
        self.counts = [_ONE_OWNER + (id(value) in viewed) for value in self.changing]

    def lend(self, steps: Callable[[], None]) -> None:
        """Call a function that may call `run`, unless something else holds one of the values."""
        self.finished, self.buffers = False, self.blank[:]
        for place, value in self.sources:
            self.buffers[place] = value.buffer
        del value
        free = compress(self.changing, map(eq, map(getrefcount, self.changing), self.counts))
        with local.tape.lock:  # which a thread waits for, if it finds a value pending
            try:
                # All in one call, so that no thread takes a value between its count and its mark.
                marked = list(map(setattr, free, repeat("buffer"), repeat(PENDING)))
                if len(marked) == len(self.changing):
                    steps()
                self._commit()
            except BaseException:
                self._commit()
                raise

    def run(self, scalars: Sequence[Any]) -> None:
        """`finished` says whether the step took effect, even if this raises."""
        buffers = self.buffers[:]  # the last program may still be using that list
        if self.finished:
            for old, new in self.fed:
                buffers[old] = buffers[new]
        self.buffers, self.finished = buffers, False
        self.program.run(buffers, scalars, self)

    def notes(self, results: Sequence[int]) -> tuple[Any, ...]:
        return self._notes

    def _commit(self) -> None:
        for (old, new), value in zip(self.fed, self.changing, strict=True):
            if value.buffer is PENDING:  # or else a GPU has undone the step before
                value.buffer = self.buffers[new if self.finished else old]
