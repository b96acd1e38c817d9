"""Units: the plans of single calls, which the linked tier strings together for any structure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, starmap
from operator import itemgetter
from typing import Any, NamedTuple

from lazulite.core.cache import Cache
from lazulite.core.devices import Device
from lazulite.core.ir.expand import expand
from lazulite.core.ir.graph import Call
from lazulite.core.ir.primitives import Permute, Reshape, Scatter, Write
from lazulite.core.job import INPUT, PENDING, WEIGHT, Job, Recording, Role
from lazulite.core.plans import Journal, Plan, Plans
from lazulite.core.refcounts import UNHELD

_LARGE = 1 << 16  # elements of a call, from which a schedule for other sizes costs more than a plan
_call_of, _inputs_of = itemgetter(0), itemgetter(1)


class _Unstored(NamedTuple):
    """Stands in for the buffer of an operand, while its call is planned."""

    descriptor: Any


class _Alone(Recording):
    """A call as a flush of its own, on row-major arrays. It is only planned, and never runs."""

    hurried = True

    def __init__(
        self, call: Call, device: Any, roles: Sequence[Role], kept: Sequence[bool]
    ) -> None:
        count = len(call.inputs)
        self.calls, self.operands, self.device = [*roles, call], list(range(count)), device
        self.buffers = [_Unstored(device.backend.plain(spec)) for spec in call.inputs]
        self.buffers += [PENDING] * len(call.outputs)
        self.counts, self.plain = tuple(UNHELD + each for each in kept), range(len(self.buffers))
        self.replaced = [x for i in range(count) if not kept[i] for x in (count + i, i)]


def _writes_to_first(call: Call) -> bool:
    """Whether a call's first result is its first operand, with only a part written."""
    if call.primitives.isdisjoint((Write, Scatter)):
        return False
    if (body := call.body) is None:
        return True
    graph = expand(body)
    node = graph.outputs[0]
    while isinstance(node.primitive, Write | Scatter | Reshape | Permute):
        node = node.inputs[0]
    return node is graph.inputs[0]


class Units:
    """The units that have been made since `manual_seed`, on a device that can link."""

    def __init__(self, device: Device, journal: Journal) -> None:
        self.journal = journal
        self.device = device
        self.linker: Any = getattr(device.backend, "linker", None)  # without one, it only loops
        if self.linker:
            self.linker.reset()
        self.known: Cache[Any, Any] = Cache(10_000)  # by call
        self.plans: Cache[Any, Plans] = Cache(5_000)  # by signature

    def missing(self, calls: Iterable[Any]) -> list[Call]:
        """The calls that need a plan, among these and within them. The others get their units."""
        found: list[Call] = []
        for call in dict.fromkeys(calls):
            if call in self.known.recent or self.known.get(call):
                continue
            if isinstance(call, Role):
                self.known.put(call, self.linker.STORED)
            elif call.op.inlined:
                found += self.missing(map(_call_of, call.body.equations))
            elif not self._from_plan(call):
                found.append(call)
        return found

    def kinds(self, calls: Iterable[Call]) -> list[bool]:
        """For each signature among calls, whether no plan has it, so that its kernels are new."""
        return [not self._plans(x).variants for x in dict.fromkeys(x.split[0] for x in calls)]

    def _plans(self, signature: Any) -> Plans:
        return self.plans.get(signature) or self.plans.put(signature, Plans())

    def _from_plan(self, call: Call) -> Any:
        program = self._found(call, call.split[0])
        return program and self.known.put(call, self.linker.Unit(call, program))

    def _matches(self, call: Call, signature: Any) -> Iterator[tuple[Plan, Any]]:
        sizes = call.split[1]
        for plan, values in self._plans(signature).matches(sizes):
            if plan.suits(sizes) or max(x.size for x in call.inputs + call.outputs) < _LARGE:
                yield plan, values

    def _found(self, call: Call, signature: Any) -> Any:
        return next(filter(None, starmap(Plan.at, self._matches(call, signature))), None)

    def _plan(self, call: Call) -> tuple[Plan, Any]:
        """Plan one call. If it only changes its first operands, it works in place."""
        kept = [True] * (len(call.inputs) + len(call.outputs))
        for i, (old, new) in enumerate(zip(call.inputs, call.outputs, strict=False)):
            if old is new and old.size > 1:
                kept[i] = not (call.op.provisional or (i == 0 and _writes_to_first(call)))
        signature, sizes = call.split
        work = _Alone(call, self.device, [INPUT] * len(call.inputs), kept)
        return self._plans(signature).add(work, signature, sizes)

    def prepare(self, calls: Iterable[Call]) -> None:
        """Plan missing calls. The kernels of each compile on other cores during the next."""
        for call in calls:
            if not any(self._matches(call, call.split[0])):
                self._plan(call)

    def of(self, calls: Sequence[Any]) -> list[Any]:
        """The unit of each call. It plans those that are missing."""
        units = list(map(self.known.recent.get, calls))
        if None in units:
            units = [unit or self._make(call) for unit, call in zip(units, calls, strict=True)]
        return units

    def _make(self, call: Any) -> Any:
        if unit := self.known.get(call):
            return unit
        if isinstance(call, Role):
            return self.known.put(call, self.linker.STORED)
        if call.op.inlined:
            graph = call.body
            calls = list(map(_call_of, graph.equations))
            operands = [*chain.from_iterable(map(_inputs_of, graph.equations)), *graph.outputs]
            unit = self.linker.Group(
                self.of(calls), operands, len(graph.inputs), len(graph.outputs)
            )
            return unit if call.op.transient else self.known.put(call, unit, len(calls) + 1)
        program = self._found(call, call.split[0]) or Plan.at(*self._plan(call))
        return self.known.put(call, self.linker.Unit(call, program))

    def looped(self, job: Job) -> Any:
        """The program for a job of one loop. Its step chooses the layouts of the constants."""
        ((call, _),) = job.graph.equations
        body, first = call.static["body"], len(job.graph.inputs)
        step = body.call(call.operands)
        made = sorted({*range(body.carried), *(slot - first for slot in job.graph.outputs)})
        constants = len(list(filter(None, call.operands[body.carried + body.sequences :])))
        roles = [INPUT] * (len(step.inputs) - constants) + [WEIGHT] * constants
        kept = [True] * len(roles) + [i in made for i in range(len(step.outputs))]
        fixed = step.inputs[len(roles) - constants :]  # so that their sizes never become symbolic
        signature = (step.split[0], fixed, self.device.name, *made)
        plans, work = self._plans(signature), _Alone(step, self.device, roles, kept)
        if not plans.made:
            self.journal.repeat(work, signature, plans)
        if (program := self._found(step, signature)) is None:
            program = Plan.at(*plans.add(work, signature, step.split[1]))
            self.journal.note(work, plans)
        return self.device.backend.looped(job, program, made)  # type: ignore[attr-defined]
