"""Work that holds opaque primitives, which no kernel can fuse: it runs in segments around them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lazulite.core.ir.graph import Call, Graph
from lazulite.core.ir.loop import Loop
from lazulite.core.job import (
    FINISHED,
    INPUT,
    PENDING,
    SCALAR,
    UNCHANGED,
    WEIGHT,
    Job,
    Recording,
)
from lazulite.core.refcounts import UNHELD

Step = tuple[Call, list[int], range]  # a call, with the ids of its inputs and of its outputs
Leaves = tuple[type, ...]  # the kinds of operation that run on their own


class _Segment(NamedTuple):
    """The fields of a `Recording`, over the ids of the whole job."""

    calls: list[Any]
    operands: list[int]
    scalars: list[int]
    replaced: list[int]
    ids: list[int]  # of each slot
    counts: tuple[int, ...]
    plain: tuple[int, ...]


class _Running(Recording):
    __slots__ = ("ids", "plain", "sources", "whole")

    ids: list[int]
    sources: tuple[int, ...]
    whole: Recording

    def repack(self, slot: int, descriptor: Any) -> None:
        if self.ids[slot] >= len(self.sources):
            super().repack(slot, descriptor)
            return
        source = self.sources[self.ids[slot]]  # so that a weight keeps its new layout
        self.whole.repack(source, descriptor)
        self.buffers[slot] = self.whole.buffers[source]


class Segmented:
    """A program that runs each segment as a flush of its own would. It overwrites no source."""

    name = None  # its segments report for themselves

    def __init__(self, job: Job, run: Callable[[Recording], None], leaves: Leaves) -> None:
        self.job, self.descriptors, self.run_segment = job, job.descriptors, run
        graph = job.graph
        steps: list[Step] = []
        self.outputs = _inline(graph, range(len(graph.inputs)), len(graph.inputs), steps, leaves)
        self.size, steps = steps[-1][2].stop, _needed(steps, self.outputs)
        self.looped = {x for call, inputs, _ in steps if isinstance(call.op, Loop) for x in inputs}
        groups = [
            list(group)
            for _, group in itertools.groupby(
                steps, lambda step: isinstance(step[0].op, leaves) and step[2]
            )
        ]
        later = {*self.outputs, *range(len(job.sources))}
        self.segments: list[_Segment] = []
        for group in reversed(groups):
            self.segments.insert(0, self._segment(group, later))
            later.update(*(inputs for _, inputs, _ in group))

    def _segment(self, steps: list[Step], later: set[int]) -> _Segment:
        job = self.job
        slots: dict[int, int] = {}
        numbers = range(len(job.sources), len(job.graph.inputs))
        calls: list[Any] = []
        operands, scalars = [], []
        for call, inputs, outputs in steps:
            for value in inputs:
                if value in numbers:
                    scalars.append(value - numbers.start)
                elif value not in slots:
                    slots[value] = len(slots)
                    calls.append(WEIGHT if value in job.weights else INPUT)
                operands.append(slots.get(value, SCALAR))
            calls.append(call)
            slots.update(zip(outputs, itertools.count(len(slots))))
        pairs = ((self.outputs[new], old) for new, old in job.replaces)
        replaced = [slots[x] for pair in pairs if all(x in slots for x in pair) for x in pair]
        counts = tuple(UNHELD + (value in later) for value in slots)
        plain = tuple(slot for value, slot in slots.items() if value in self.looped)
        return _Segment(calls, operands, scalars, replaced, list(slots), counts, plain)

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        job, backend = self.job, completion.device.backend
        known = [buffers[slot] for slot in job.sources]
        known += [PENDING] * (self.size - len(known))
        for segment in self.segments:
            part = _Running()
            part.calls, part.operands, numbers, part.replaced, part.ids, part.counts, part.plain = (
                segment
            )
            part.device, part.whole, part.sources = completion.device, completion, job.sources
            part.scalars, part.status = [scalars[i] for i in numbers], [UNCHANGED]
            part.buffers, part.awaited = [known[value] for value in part.ids], True
            self.run_segment(part)
            backend.wait()
            for value, buffer, count in zip(part.ids, part.buffers, part.counts, strict=True):
                known[value] = buffer if count > UNHELD else PENDING
        taken = set(range(len(job.sources)))
        for slot, value in zip(job.results, self.outputs, strict=True):
            buffer = known[value]
            if value in taken:  # a buffer has one owner
                buffer = backend.store(buffer.read(), buffer.descriptor.spec)
            buffers[slot] = buffer
            taken.add(value)
        completion.status = [FINISHED]


def _inline(
    graph: Graph, inputs: Sequence[int], start: int, steps: list[Any], leaves: Leaves
) -> list[int]:
    """Add a graph's calls to `steps`, opening those that hold an opaque primitive."""
    ids = list(inputs)
    for call, slots in graph.equations:
        operands = [ids[slot] for slot in slots]
        if not call.primitives.isdisjoint(leaves) and not isinstance(call.op, leaves):
            ids += _inline(call.body, operands, start, steps, leaves)  # type: ignore[arg-type]
        else:
            first = steps[-1][2].stop if steps else start
            steps.append((call, operands, range(first, first + len(call.outputs))))
            ids += steps[-1][2]
    return [ids[slot] for slot in graph.outputs]


def _needed(steps: list[Step], outputs: list[int]) -> list[Step]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if step[0].checks or not needed.isdisjoint(step[2]):
            needed.update(step[1])
            kept.append(step)
    return kept[::-1]


class OnHost:
    """A program of one opaque primitive, which NumPy evaluates."""

    def __init__(self, job: Job) -> None:
        self.job, self.descriptors = job, job.descriptors
        self.name = job.graph.equations[0].call.op.name

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        job, graph = self.job, self.job.graph
        ((call, inputs),) = graph.equations
        given = [*(buffers[slot].read() for slot in job.sources), *scalars]
        arrays = [np.asarray(given[slot], graph.inputs[slot].dtype.numpy) for slot in inputs]
        with np.errstate(all="ignore"):
            results = call.op.evaluate(*arrays)  # type: ignore[attr-defined]
        for slot, output in zip(job.results, graph.outputs, strict=True):
            which = output - len(graph.inputs)
            buffers[slot] = completion.device.backend.store(results[which], call.outputs[which])
        completion.status = [FINISHED]
