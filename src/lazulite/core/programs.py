"""Running a recording: the cache of programs by exact key, and the settings that steer a miss."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, Literal

from lazulite.core import plans, profile
from lazulite.core.cache import Cache
from lazulite.core.devices import CPU, Device, Program
from lazulite.core.ir.graph import Call
from lazulite.core.ir.loop import Loop
from lazulite.core.ir.primitives import HostCall
from lazulite.core.job import INPUT, PENDING, UNCHANGED, Job, Recording
from lazulite.core.refcounts import UNHELD
from lazulite.core.segments import OnHost, Segmented
from lazulite.core.tiers import Tiers

Engine = Literal["auto", "interpreter", "linked", "compiler"]

by_key: Cache[Hashable, tuple[Program, tuple[int, ...]]] = Cache(100_000)  # counted in calls
_ENTRY_WEIGHT = 30  # what any program holds, in the same unit
SHORT_VALUES = 8  # on a tape that may take the short path, for which it has a second key
_tiers = Tiers()
_engine: Engine = "auto"
_always_compiling = ContextVar("always_compiling", default=False)
_descriptor_of, _is_opaque = attrgetter("descriptor"), attrgetter("opaque")


def program_for(work: Recording) -> Program:
    """A recording's program, which is looked up by everything but the data."""
    descriptors = map(_descriptor_of, work.buffers)
    key = (
        work.device.name,
        work.plain,
        work.counts,
        *work.calls,
        *work.operands,
        *work.replaced,
        *descriptors,
    )
    program, work.results = by_key.recent.get(key) or _find(key, work)
    return program


def run(work: Recording) -> None:
    """Fill in a recording's results."""
    program = program_for(work)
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


def _in_segments(job: Job, run: Any, device: Device | None = None) -> Any:
    """The program for a job with opaque primitives. A loop is one only if `device` can."""
    native = device is not None and hasattr(device.backend, "looped")
    leaves = (HostCall, Loop) if native else (HostCall,)
    if job.graph.primitives().isdisjoint(leaves):
        return None
    op = job.graph.equations[0].call.op
    if len(job.graph.equations) > 1 or not isinstance(op, leaves):
        return Segmented(job, run, leaves)
    return _tiers.units_on(device).looped(job) if device and isinstance(op, Loop) else OnHost(job)


def _find(key: Hashable, work: Recording) -> tuple[Program, tuple[int, ...]]:
    """The program for a key that is not a recent one, and the slots that it fills."""
    weight = len(work.calls) + _ENTRY_WEIGHT
    found = by_key.get(key, weight)
    if found is not None:
        return found
    for buffer in work.buffers if work.device is not CPU else ():
        if buffer is not PENDING and buffer.descriptor is None:
            buffer.explain()  # a GPU has found that it failed, since it was recorded
    if _engine == "interpreter" or any(map(_is_opaque, work.calls)):
        job = work.job()
        if program := _in_segments(job, run, None if _engine == "interpreter" else work.device):
            return by_key.put(key, (program, job.results), weight)
        if _engine == "interpreter":
            return work.device.backend.interpret(job), job.results
    program, results, lasts = _tiers.choose(work, _engine, _always_compiling.get())
    if lasts and len(work.buffers) <= SHORT_VALUES and getattr(program, "is_short", False):
        short: Any = program
        descriptors = map(_descriptor_of, work.buffers)
        by_key.put((work.counts, *work.calls, *work.operands, *descriptors), (short, results))
    return by_key.put(key, (program, results), weight) if lasts else (program, results)


def forget_sightings(resumed: Any = None) -> None:
    """Make every later choice as a new process would, or as the one whose `journal` is given did.

    Compiled programs are kept.
    """
    global _tiers
    _tiers = Tiers(resumed)
    by_key.clear()


def journal() -> dict[str, list[Any]]:
    """The sizes at which each structure has been planned, as JSON values."""
    return _tiers.journal.entries


def get_num_threads() -> int:
    """The most threads that a program runs on. By default, one for each physical core."""
    return CPU.backend.threads  # type: ignore[attr-defined]


def set_num_threads(count: int) -> None:
    """Run programs on at most this many threads."""
    CPU.backend.threads = count  # type: ignore[attr-defined]
    plans.compiled.clear()  # they are cut into tasks for the old count; their kernels are kept
    forget_sightings()


@contextmanager
def engine(name: Engine) -> Iterator[None]:
    """Run every flush in this block, in all threads, on one tier. "compiler" plans it whole."""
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
