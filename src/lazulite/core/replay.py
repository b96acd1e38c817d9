"""Running a step's program again without recording it, for code that is known to be pure."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lazulite.core.devices import Program
from lazulite.core.tape import PENDING, Value, local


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

    def replay(self) -> Replay | None:
        """If there were two flushes, and the second is the first one fed with its own results."""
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
        return Replay(last, steady)


class Replay:
    """Does to the tensors of a flush what recording the same operations again would do.

    It changes values in place, so nothing may record or keep one of them while it is in use.
    """

    def __init__(self, flush: Flush, steady: list[int]) -> None:
        self.program = flush.program
        self.finished = self.awaited = False
        self._notes = flush.notes
        self.rollbacks: list[Callable[[], None]] | None = None  # as a tape's
        self.blank: list[Any] = [PENDING] * len(flush.values)
        values = [ref() for ref in flush.values]
        self.results = [(p, x) for p in flush.results if (x := values[p]) is not None]
        self.sources: list[tuple[int, Any]] = [(p, values[p]) for p in steady]
        self.sources += [(place, values[result]) for place, result in flush.fed.items()]

    def run(self, scalars: Sequence[Any]) -> None:
        """If this raises, `finished` says whether the step took effect."""
        self.finished = False
        buffers = self.blank[:]
        for place, value in self.sources:
            buffers[place] = value.buffer
        try:
            self.program.run(buffers, scalars, self)
            self._commit(buffers)
        except BaseException:
            if self.finished:
                self._commit(buffers)
            raise

    def notes(self, results: Sequence[int]) -> tuple[Any, ...]:
        return self._notes

    def _commit(self, buffers: list[Any]) -> None:
        for place, value in self.results:
            value.buffer = buffers[place]
