"""Running a recording: the choice between interpreter and compiler, and the cache of programs.

The two round differently, so the choice follows counts alone, and `manual_seed` resets them.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, Literal

from lazulite.core import forking, profile
from lazulite.core.cache import Cache
from lazulite.core.devices import CPU, Device, Program
from lazulite.core.ir.graph import Call, Graph
from lazulite.core.job import INPUT, PENDING, UNCHANGED, Job, Recording
from lazulite.core.refcounts import UNHELD
from lazulite.core.segments import OnHost, Segmented, is_opaque

Engine = Literal["auto", "interpreter", "compiler"]

# Rough costs in seconds, measured on training steps. Only their ratios matter.
_INTERPRETING_AN_ELEMENT = 1e-9
_COMPILING_A_PRIMITIVE = 1.5e-3
_PLANNING_A_PRIMITIVE = 1e-4  # all that is left of compiling when only the sizes are new

_LIMIT = 200_000  # calls, summed over a cache

by_key: Cache[Hashable, tuple[Program, tuple[int, ...]]] = Cache(_LIMIT)
_compiled: Cache[tuple[Job, Device], Program] = Cache(_LIMIT)
_seen: Cache[Hashable, bool] = Cache(_LIMIT)
_engine: Engine = "auto"
_always_compiling = ContextVar("always_compiling", default=False)
_descriptor_of = attrgetter("descriptor")


def run(work: Recording) -> None:
    """Fill in a recording's results. Its program is looked up by everything but the data."""
    descriptors = map(_descriptor_of, work.buffers)
    key = (*work.calls, *work.operands, *work.replaced, work.counts, *descriptors, work.device.name)
    program, work.results = by_key.recent.get(key) or _find(key, work)
    if profile.active:
        profile.run(program, work)
    else:
        program.run(work.buffers, work.scalars, work)


def run_interpreted(work: Recording) -> None:
    """`run` on the interpreter, which changes no source and counts towards no choice."""
    job = work.job()
    work.results = job.results
    program = _in_segments(job, run_interpreted) or work.device.backend.interpret(job)
    program.run(work.buffers, work.scalars, work)


def interpret(call: Call, buffers: Sequence[Any], device: Device) -> list[Any]:
    """The results of one call."""
    work, count = Recording(), len(buffers)
    work.calls, work.operands = [*[INPUT] * count, call], list(range(count))
    work.buffers = [*buffers, *[PENDING] * len(call.outputs)]
    work.counts, work.scalars, work.replaced = (UNHELD + 1,) * len(work.buffers), (), []
    work.device, work.awaited, work.status = device, True, [UNCHANGED]
    run_interpreted(work)
    return work.buffers[count:]


def _in_segments(job: Job, run: Any) -> Any:
    calls = [call for call, _ in job.graph.equations]
    if not any(map(is_opaque, calls)):
        return None
    return OnHost(job) if len(calls) == 1 and calls[0].body is None else Segmented(job, run)


def _find(key: Hashable, work: Recording) -> tuple[Program, tuple[int, ...]]:
    """The program for a key that is not a recent one, and the slots that it fills."""
    weight, device = len(work.calls) + 1, work.device
    found = by_key.get(key, weight)
    if found is not None:
        return found
    job = work.job()
    if None in job.descriptors:  # a GPU has found that it failed, since it was recorded
        work.buffers[job.sources[job.descriptors.index(None)]].explain()
    if program := _in_segments(job, run):
        return by_key.put(key, (program, job.results), weight)
    if not _worth_compiling(work, job):
        return device.backend.interpret(job), job.results
    program = _compiled.get((job, device), weight)
    if program is None:
        program = _compiled.put((job, device), _compile(job, device), weight)
    if program.descriptors == job.descriptors:
        return by_key.put(key, (program, job.results), weight)
    # The sources are repacked now, so the next step will come with those descriptors.
    _compiled.put((job._replace(descriptors=program.descriptors), device), program, weight)
    for slot, descriptor in zip(job.sources, program.descriptors, strict=True):
        if descriptor is not work.buffers[slot].descriptor:
            work.repack(slot, descriptor)
    return program, job.results


def _compile(job: Job, device: Device) -> Program:
    dropped: list[BaseException] = []

    def unraisable(event: Any) -> None:
        """LLVM's objects have finalizers, and Python drops a Ctrl-C that arrives in one."""
        if isinstance(event.exc_value, KeyboardInterrupt | SystemExit):
            dropped.append(event.exc_value)
        else:
            hook(event)

    with forking.compiling:
        collects, hook = gc.isenabled(), sys.unraisablehook
        try:
            gc.disable()  # it would walk a plan's objects over and over, for a fifth of the time
            sys.unraisablehook = unraisable
            program = device.backend.compile(job)
        finally:
            sys.unraisablehook = hook
            if collects:
                gc.enable()
    if dropped:
        raise dropped.pop()
    return program


def _worth_compiling(work: Recording, job: Job) -> bool:
    if _engine != "auto":
        return _engine == "compiler"
    if _always_compiling.get() or not job.graph.equations:
        return True
    if _sighted((*work.calls, *work.operands)):
        return True
    names = (call.op.name if isinstance(call, Call) else call for call in work.calls)
    each = _PLANNING_A_PRIMITIVE if _sighted((*names, *work.operands)) else _COMPILING_A_PRIMITIVE
    primitives, elements = _size_of(job.graph, {})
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
    """The most threads that a program runs on. By default, one for each physical core."""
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
