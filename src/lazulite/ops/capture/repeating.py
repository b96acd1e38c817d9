"""Many calls of a captured step in one native call, over consecutive slices of some tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazulite.core import profile, programs
from lazulite.core.recording.flush import Flush
from lazulite.core.recording.tape import local
from lazulite.core.tensors.tensor import Tensor, from_array
from lazulite.ops.capture.function import Captured
from lazulite.ops.capture.replay import Replay, Undo
from lazulite.ops.generators import current_generator


def call_on_slices(
    captured: Captured, number: int, blocks: Sequence[Tensor], rows: slice, most: int
) -> int:
    """Call `captured(number, *slices)`, and perhaps go on with the next numbers and slices.

    The blocks are on the CPU. Returns how many calls were made, from 1 to `most`. An error is
    raised only for the first of them, so a call that fails later is simply left for the next time.
    """
    wholes = [x._current().stored() for x in blocks]
    slices = [
        from_array(whole.read()[rows], x.dtype, x.device)
        for x, whole in zip(blocks, wholes, strict=True)
    ]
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
        sequences = {
            work.values.index(x._value): (whole, rows.start * (x.nbytes // len(x)))
            for x, whole in zip(slices, wholes, strict=True)
            if x._value in work.values
        }
        generators = [vars(g) for g in (current_generator(), *step.generators)]
        undo, planned = Undo([*step.undone, *generators]), -1
        try:
            later = _later_numbers(step, min(most, repetition.most) - 1)
            numbers = _columns(step, work.scalars, number, 1 + len(slices), later)
            planned = len(later) + later.complete
            repetition.run(len(later) + 1, sequences, numbers)
        finally:
            done[0] = max(repetition.done, 1)
            if done[0] != planned:
                undo.update()
                _later_numbers(step, done[0] - 1)

    plain = all(whole.descriptor.is_plain for whole in wholes) and not profile.active
    outer = tape.runner
    try:
        if most > 1 and plain and outer is programs.run:
            tape.runner = runner  # type: ignore[assignment]
        captured(number, *slices)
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
    step: Replay, scalars: Sequence[Any], number: int, arguments: int, later: list[list[Any]]
) -> dict[int, Sequence[Any]]:
    """For each of the operation's numbers that changes, its value at each step."""
    places = dict(step.filled)
    numeric = [
        position
        for position, x in enumerate(step.operands)
        if type(x) in (bool, int, float) or not 0 < places.get(position, 1) < arguments
    ]
    columns: dict[int, Sequence[Any]] = {}
    for i, place in enumerate(map(places.get, numeric)):
        if place == 0:
            columns[i] = range(number, number + len(later) + 1)
        elif place is not None:
            columns[i] = [scalars[i], *[row[place - arguments] for row in later]]
    return columns
