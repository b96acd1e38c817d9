"""Plans: the compiled programs of one structure, each for some range of its sizes.

The first plan has constant sizes. Those that are then seen to change become symbols in the next.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import index
from typing import Any, NamedTuple

from lazulite.core import debugging
from lazulite.core.cache import Cache
from lazulite.core.compiling import compiling
from lazulite.core.devices import Device
from lazulite.core.errors import ShapeError
from lazulite.core.ir.generic import CHANGED, Family, Sizes
from lazulite.core.ir.graph import Graph
from lazulite.core.ir.symbolic import ShapeEnv, hint, is_symbolic
from lazulite.core.job import Job, Recording, Role, decode

# A schedule suits sizes within a factor of `_SUITS` of those that it was chosen for, and all up to
# `_SMALL`. Past `_HOLDS` times those it is not used, as its long sums would lose accuracy.
_SUITS, _SMALL, _HOLDS = 4, 32, 64
_MANY = 12  # a plan with more symbols than this compares their sum
_MOST_STRUCTURES, _MOST_REMEMBERED = 128, 16  # in a journal, and the plans of each

# Compiled plans outlive `manual_seed`, which makes everything else start again.
compiled: Cache[Hashable, tuple[Any, Plan]] = Cache(200_000)


class Plan(NamedTuple):
    program: Any  # with symbolic sizes, `program.at(values)` is the one to run
    sources: tuple[int, ...]  # the slots whose descriptors matter
    results: tuple[int, ...]
    made_for: tuple[Hashable, ...]  # the descriptors of the sources, before any was repacked
    hints: tuple[tuple[int, int], ...]  # for each symbol, its position and its value at the time

    def at(self, values: Any) -> Any:
        return self.program.at(values) if self.hints else self.program

    def suits(self, sizes: Sizes) -> bool:
        pairs = [(abs(sizes[position]), abs(then)) for position, then in self.hints]
        if len(pairs) > _MANY:  # they are parts of a whole, and one or another is always far out
            pairs = [tuple(map(sum, zip(*pairs, strict=True)))]  # type: ignore[list-item]
        return all(max(now, then) <= max(_SUITS * min(now, then), _SMALL) for now, then in pairs)


class Plans(Family[Plan]):
    """The plans of one structure. They follow from the sizes at which each was made, in order."""

    __slots__ = ("made",)

    def __init__(self) -> None:
        super().__init__()
        self.made: list[Sizes] = []

    def add(self, work: Recording, signature: Hashable, sizes: Sizes) -> tuple[Plan, Any]:
        """Plan a recording of this structure, at these sizes. Returns the plan and its values."""
        self.observe(sizes)
        job = work.job()
        key, weight = (signature, sizes, *self.groups, job.descriptors), len(sizes) // 4 + 30
        found = compiled.get(key, weight)
        if found is None:
            found = compiled.put(key, _planned(work, job, sizes, self.groups), weight)
        self.keep(*found)
        self.made += [sizes][: _MOST_REMEMBERED - len(self.made)]
        return found[1], found[0](sizes)


class Journal:
    """What has been planned, in a form that another process can repeat to get the same bits."""

    def __init__(self, entries: Mapping[str, list[Any]]) -> None:
        self.entries = dict(entries)  # for a structure's name, the sizes of each of its plans
        self.resumed = bool(entries)

    def note(self, work: Recording, plans: Plans) -> None:
        if len(self.entries) < _MOST_STRUCTURES:
            self.entries[_name(work)] = plans.made

    def repeat(self, work: Recording, signature: Hashable, plans: Plans) -> None:
        """For a structure that is new to this process, make the plans that it had before."""
        earlier = self.entries.get(_name(work), ()) if self.resumed else ()
        for sizes in earlier[:_MOST_REMEMBERED]:
            with suppress(Exception):  # it was another structure of the same name
                plans.add(work, signature, tuple(map(index, sizes)))


def _name(work: Recording) -> str:
    names = [getattr(call, "op", call).name for call in work.calls]
    weights = [work.buffers[slot].descriptor.spec for slot in work.weights()]
    outline = names, weights, work.operands, work.held(), len(tuple(work.split()[1]))
    return f"{zlib.crc32(repr(outline).encode()):x}"


def _planned(work: Recording, job: Job, sizes: Sizes, groups: list[Any]) -> tuple[Any, Plan]:
    """A plan, with the function that checks its guards."""
    read = {slot for _, inputs in job.graph.equations for slot in inputs}
    read.update(job.graph.outputs, (old for _, old in job.replaces))
    sources = tuple(slot if i in read else -1 for i, slot in enumerate(job.sources))
    env = ShapeEnv(sizes, groups)
    if env.atoms:
        try:
            general = env.settled(lambda symbols: _resized(work, job, iter(symbols)))
            given = {id(x): (at, x) for at, x in enumerate(env.given) if is_symbolic(x)}.values()
            hints = tuple((at, hint(size)) for at, size in given)
            assert all(abs(x) <= _HOLDS * max(abs(hint(x)), _SMALL) for _, x in given)
            env.optimizing = True
            program = _compile(general, work.device)
            evaluate = env.evaluator(program.expressions)
            return evaluate, Plan(program, sources, job.results, job.descriptors, hints)
        except Exception as error:  # some code cannot take a symbol, but constants always do
            debugging.note(f"sizes cannot be symbolic here: {error!r}", error)
    if sizes != tuple(work.split()[1]):
        job = _resized(work, job, iter(sizes))
    plan = Plan(_compile(job, work.device), sources, job.results, job.descriptors, ())
    return (lambda other: () if other == sizes else CHANGED), plan


def _resized(work: Recording, job: Job, sizes: Iterator[int]) -> Job:
    """A recording's job at other sizes. If they are symbolic, this guards that they fit."""
    calls = [
        call if isinstance(call, Role) else call.op.resized(call, sizes) for call in work.calls
    ]
    graph, sources, _, in_graph = decode(calls, work.operands, work.specs())
    specs, known = graph.specs(), set()
    for call, inputs in graph.equations:
        for slot, spec in zip(inputs, call.inputs, strict=True):
            if slot < len(sources) and slot not in known:
                specs[slot] = spec
                known.add(slot)
            elif spec is not specs[slot] and spec.shape != specs[slot].shape:
                raise ShapeError(f"{call} does not fit {specs[slot]}.")
    outputs = tuple(in_graph[slot] for slot in job.results)
    for new, old in job.replaces:
        if old not in known:
            specs[old] = specs[outputs[new]]
        elif specs[old].shape != specs[outputs[new]].shape:  # a guard: it may be so only by chance
            raise ShapeError(f"{specs[outputs[new]]} cannot take the place of {specs[old]}.")
    descriptors: Sequence[Any] = job.descriptors
    return job._replace(
        graph=Graph(tuple(specs[: len(graph.inputs)]), graph.equations, outputs).pruned(),
        descriptors=tuple(x.resized(spec) for x, spec in zip(descriptors, specs, strict=False)),
    )


def _compile(job: Job, device: Device) -> Any:
    debugging.show(2, lambda: {"graph": str(job.graph)})
    with compiling():
        return device.backend.compile(job)
