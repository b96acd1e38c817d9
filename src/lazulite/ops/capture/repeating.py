"""Many calls of a captured step in one native call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazulite.core import profile, programs
from lazulite.core.recording.flush import Flush
from lazulite.core.recording.tape import local
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.capture.function import Captured
from lazulite.ops.capture.replay import Replay, Undo
from lazulite.ops.generators import current_generator


def call_repeatedly(
    captured: Captured, counters: Sequence[range], tensors: Sequence[Tensor | None]
) -> int:
    """Call `captured(*numbers, *tensors)` with the counters' first numbers, and perhaps go on.

    The tensors are on the CPU. Returns how many calls were made, which is at least one. An error is
    raised only for the first of them, so a call that fails later is simply left for the next time.
    """
    most = min(map(len, counters))
    arguments = len(counters) + sum(x is not None for x in tensors)
    tape, done = local.tape, [1]
    tape.flush()

    def runner(work: Flush) -> None:
        step = captured.latest
        if step is None or not step.repeats or work.calls[-1] is not step.op.call:
            return programs.run(work)
        if len(work.calls) - 1 + len(step.op.call.outputs) != len(work.values):
            return programs.run(work)
        program = programs.program_for(work)
        repetition = work.device.backend.repetition(program, work)  # type: ignore[attr-defined]
        if repetition.most < 2:
            return program.run(work.buffers, work.scalars, work)
        generators = [vars(g) for g in (current_generator(), *step.generators)]
        undo, planned = Undo([*step.undone, *generators]), -1
        try:
            later = _later_numbers(step, min(most, repetition.most) - 1)
            numbers = _columns(step, work.scalars, counters, arguments, later)
            planned = len(later) + later.complete
            repetition.run(len(later) + 1, numbers)
        finally:
            done[0] = max(repetition.done, 1)
            if done[0] != planned:
                undo.update()
                _later_numbers(step, done[0] - 1)

    outer = tape.runner
    try:
        if most > 1 and not profile.active and outer is programs.run:
            tape.runner = runner  # type: ignore[assignment]
        captured(*(counter[0] for counter in counters), *tensors)
    finally:
        tape.runner = outer
    return done[0]


class _Numbers(list[list[Any]]):
    complete = True  # False if the actions have gone some way into one step more


def _later_numbers(step: Replay, count: int) -> _Numbers:
    """The fresh numbers of each of some steps, up to the first for which an action raises."""
    rows, actions, draws = _Numbers(), step.actions, step.draws
    for action in actions:
        action.begin()
    try:
        for _ in range(count):
            row: list[Any] = []
            for action in actions:
                row += action.advance()
            for draw in draws:
                row.append(draw())
            rows.append(row)
    except Exception:  # it is raised again when that step comes first
        rows.complete = False
    for action in actions:
        action.end()
    return rows


def _columns(
    step: Replay,
    scalars: Sequence[Any],
    counters: Sequence[range],
    arguments: int,
    later: list[list[Any]],
) -> dict[int, Sequence[Any]]:
    """For each of the operation's numbers that changes, its value at each step.

    They are counted from the end, as a view among the operands may have numbers before them.
    """
    places, tensors = dict(step.filled), range(len(counters), arguments)
    numeric = [
        position
        for position, x in enumerate(step.operands)
        if type(x) in (bool, int, float) or (position in places and places[position] not in tensors)
    ]
    columns: dict[int, Sequence[Any]] = {}
    for i, place in enumerate(map(places.get, numeric), -len(numeric)):
        if place is not None and place < len(counters):
            columns[i] = counters[place][: len(later) + 1]
        elif place is not None:
            columns[i] = [scalars[i], *[row[place - arguments] for row in later]]
    return columns
