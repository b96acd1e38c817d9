"""The choice between interpreter and compiler, and the cache of compiled programs.

The two round differently, so the choice follows counts alone, and `manual_seed` resets them.
"""

from __future__ import annotations

import gc
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from lazulite.core import forking
from lazulite.core.cache import Cache
from lazulite.core.devices import CPU, Device, Program
from lazulite.core.ir.graph import Call, Graph
from lazulite.core.job import Job

Engine = Literal["auto", "interpreter", "compiler"]

# Rough costs in seconds, measured on training steps. Only their ratios matter.
_INTERPRETING_AN_ELEMENT = 1e-9
_COMPILING_A_PRIMITIVE = 1.5e-3
_PLANNING_A_PRIMITIVE = 1e-4  # all that is left of compiling when only the sizes are new

_LIMIT = 200_000  # entries of tapes, summed over a cache

by_key: Cache[Hashable, tuple[Program, tuple[int, ...]]] = Cache(_LIMIT)
_compiled: Cache[tuple[Job, Device], Program] = Cache(_LIMIT)
_seen: Cache[Hashable, bool] = Cache(_LIMIT)
_engine: Engine = "auto"
_always_compiling = ContextVar("always_compiling", default=False)


def choose(key: Hashable, entries: Sequence[Any], job: Job, device: Device) -> Program:
    """A program for work whose key is in no cache."""
    if not _worth_compiling(entries, job):
        return device.backend.interpret(job)
    weight = len(entries) + 1
    program = _compiled.get((job, device), weight)
    if program is None:
        program = _compiled.put((job, device), _compile(job, device), weight)
    if program.descriptors == job.descriptors:
        by_key.put(key, (program, job.results), weight)
    else:  # the sources are about to be repacked, so the next step will come with those forms
        _compiled.put((job._replace(descriptors=program.descriptors), device), program, weight)
    return program


def _compile(job: Job, device: Device) -> Program:
    """The collector would walk a plan's objects over and over, for a fifth of the time."""
    with forking.compiling:
        collects = gc.isenabled()
        try:
            gc.disable()
            return device.backend.compile(job)
        finally:
            if collects:
                gc.enable()


def _worth_compiling(entries: Sequence[Any], job: Job) -> bool:
    if _engine != "auto":
        return _engine == "compiler"
    if _always_compiling.get() or _sighted(tuple(entries)) or not job.graph.equations:
        return True
    at_other_sizes = _sighted(tuple(e.op.name if isinstance(e, Call) else e for e in entries))
    primitives, elements = _size_of(job.graph, {})
    each = _PLANNING_A_PRIMITIVE if at_other_sizes else _COMPILING_A_PRIMITIVE
    return elements * _INTERPRETING_AN_ELEMENT > (primitives + 20) * each


def _size_of(graph: Graph, known: dict[Call, tuple[int, float]]) -> tuple[int, float]:
    """The primitives within a graph, and the elements that interpreting them would touch."""
    primitives, elements = 0, 0.0
    for call, _ in graph.equations:
        if call not in known:
            op: Any = call.op
            inner = call.body and _size_of(call.body, known)
            known[call] = inner or (1, op.cost(*call.outputs, *call.inputs))
        primitives, elements = primitives + known[call][0], elements + known[call][1]
    return primitives, elements


def _sighted(structure: tuple[Any, ...]) -> bool:
    """Whether this structure has been seen before now."""
    if _seen.get(structure, len(structure)):
        return True
    _seen.put(structure, True, len(structure))
    return False


def forget_sightings() -> None:
    """Make every later choice as a new process would. Compiled programs are kept."""
    _seen.clear()
    by_key.clear()


def get_num_threads() -> int:
    """The most threads that a program runs on. By default, one for each usable core."""
    return CPU.backend.threads  # type: ignore[attr-defined]


def set_num_threads(count: int) -> None:
    """Run programs on at most this many threads."""
    CPU.backend.threads = count  # type: ignore[attr-defined]
    _compiled.clear()  # they are cut into tasks for the old count; their kernels are kept
    by_key.clear()


@contextmanager
def engine(name: Engine) -> Iterator[None]:
    """Run every flush in this block, in all threads, on the interpreter or on compiled kernels."""
    global _engine
    before, _engine = _engine, name
    by_key.clear()
    try:
        yield
    finally:
        _engine = before
        by_key.clear()


@contextmanager
def always_compiling() -> Iterator[None]:
    """Compile this thread's work at first sight in this block, unless `engine` says otherwise."""
    token = _always_compiling.set(True)
    try:
        yield
    finally:
        _always_compiling.reset(token)
