"""Units: the plans of single calls, which the linked tier strings together for any structure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lazulite.core.cache import Cache
from lazulite.core.devices import Device
from lazulite.core.ir.graph import Call
from lazulite.core.ir.primitives import Scatter, Write
from lazulite.core.job import INPUT, PENDING, Recording, Role
from lazulite.core.plans import Plans
from lazulite.core.refcounts import UNHELD

_LARGE = 1 << 16  # elements of a call, from which a schedule for other sizes costs more than a plan


class _Unstored(NamedTuple):
    """Stands in for the buffer of an operand, while its call is planned."""

    descriptor: Any


class Units:
    """The units that have been made since `manual_seed`, on a device that can link."""

    def __init__(self, device: Device) -> None:
        self.device, self.linker = device, device.backend.linker  # type: ignore[attr-defined]
        self.linker.reset()
        self.known: Cache[Any, Any] = Cache(100_000)  # by call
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
                found += self.missing([inner for inner, _ in call.body.equations])
            elif not self._from_plan(call):
                found.append(call)
        return found

    def is_new(self, call: Call) -> bool:
        """Whether no plan has this call's signature, so that its kernels are probably new too."""
        return not self._plans(call).variants

    def _plans(self, call: Call) -> Plans:
        signature = call.split[0]
        return self.plans.get(signature) or self.plans.put(signature, Plans())

    def _from_plan(self, call: Call) -> Any:
        sizes = call.split[1]
        for plan, values in self._plans(call).matches(sizes):
            if plan.suits(sizes) or max(x.size for x in call.inputs + call.outputs) < _LARGE:
                return self.known.put(call, self.linker.Unit(call, plan.at(values)))
        return None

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
            calls, inputs = zip(*graph.equations, strict=True) if graph.equations else ((), ())
            operands = [slot for each in (*inputs, graph.outputs) for slot in each]
            unit = self.linker.Group(
                self.of(calls), operands, len(graph.inputs), len(graph.outputs)
            )
            return self.known.put(call, unit, len(calls) + 1)
        if unit := self._from_plan(call):
            return unit
        (signature, sizes), plans = call.split, self._plans(call)
        plans.observe(sizes)
        plan, values = plans.add(self._alone(call), signature, sizes, plain=True)
        return self.known.put(call, self.linker.Unit(call, plan.at(values)))

    def _alone(self, call: Call) -> Recording:
        """A call as a flush of its own. It works in place if it only changes its first operands."""
        count, work = len(call.inputs), Recording()
        writes = not call.primitives.isdisjoint((Write, Scatter))
        pairs = list(zip(call.inputs, call.outputs, strict=False))[
            : None if call.op.provisional else writes
        ]
        changed = [i for i, (old, new) in enumerate(pairs) if old is new and old.size > 1]
        work.calls, work.operands = [*[INPUT] * count, call], list(range(count))
        work.buffers = [_Unstored(self.linker.plain(spec)) for spec in call.inputs]
        work.buffers += [PENDING] * len(call.outputs)
        work.counts = tuple(UNHELD + (slot not in changed) for slot in range(len(work.buffers)))
        work.replaced, work.device = [x for i in changed for x in (count + i, i)], self.device
        return work
