"""The choice of a tier for work whose exact key is new: interpreted, linked or planned.

The tiers round differently, so the choice follows counts and estimates, and never a clock or the
disk cache. Work moves up when the time that it has lost below would have paid for that.
"""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter
from typing import Any, NamedTuple

from lazulite.core import debugging, profile
from lazulite.core.cache import Cache
from lazulite.core.devices import Device, Program
from lazulite.core.ir.generic import Sizes
from lazulite.core.ir.graph import Call, Graph
from lazulite.core.job import PENDING, Recording
from lazulite.core.plans import Journal, Plan, Plans
from lazulite.core.units import Units

# Rough costs in seconds, measured on training steps. Only their ratios matter.
_INTERPRETING_A_PRIMITIVE, _INTERPRETING_AN_ELEMENT = 1.5e-5, 1e-9
_COMPILING_A_PRIMITIVE = 1.5e-3
_PLANNING_A_PRIMITIVE = 4e-4  # once most of the kernels exist
_FIXED_PRIMITIVES = 20  # what any plan costs, besides its own
_NEW_UNIT, _ANOTHER_UNIT = 8e-3, 2e-3
_LINKING, _LINKING_A_CALL = 2e-5, 1e-6
_A_CYCLE = 3e-10
_SLOWER = 0.25  # than a plan that suits the work are linked units, or a plan for other sizes

# A structure that comes round regularly is planned at once, before it has paid. That is a bet, and
# only so many may be open, or else so many primitives; so many runs of the plan then win it.
_BETS = {False: (2, 2_000, 100), True: (6, 10_000, 3)}  # without and with `always_compiling`
_BETS_ON_A_STRUCTURE = {False: 3, True: 12}
_LARGEST_BET = 4_000  # primitives
_LONGEST_PERIOD, _SURE_PERIODS = 16, 4
_NOVEL = 6  # times its own size in other new work, after which a structure has to be sure
_IRREGULAR = 50_000  # primitives of such work, after which most structures are expected to be new

_weight_of, _spec_of = attrgetter("weight"), attrgetter("descriptor.spec")


class Choice(NamedTuple):
    program: Program
    results: tuple[int, ...]
    lasts: bool = False  # whether the same key should always get this program


class Structure:
    """What is known of all recordings that differ only in the sizes of their data."""

    __slots__ = ("bets", "last", "linked", "lost", "period", "periods", "plans")

    def __init__(self) -> None:
        self.plans = Plans()
        self.last = self.period = self.periods = self.bets = 0
        self.lost = 0.0  # seconds, since its last plan
        self.linked: tuple[Sizes, Any] | None = None

    def sighted(self, now: int) -> None:
        period = self.last and now - self.last
        steady = period == self.period and period <= _LONGEST_PERIOD
        self.periods = self.periods + 1 if steady and period else int(period > 0)
        self.last, self.period = now, period


class Tiers:
    """All that the choice depends on. `manual_seed` starts a new one."""

    def __init__(self, resumed: Any = None) -> None:
        self.structures: Cache[Hashable, dict[Hashable, Any]] = Cache(200_000)
        self.units: dict[Device, Units] = {}
        self.wirings: Cache[int, bool] = Cache(10_000)  # the hashes of recordings' operands
        self.sightings = 0
        self.novel = 0  # primitives that were seen for the first time, and not planned
        self.interpreted = 0.0  # seconds, since units were last planned
        self.bets: list[tuple[Any, int, int]] = []  # a program, its primitives, its runs until then
        self.journal = Journal(resumed or {})

    def choose(self, work: Recording, engine: str, eager: bool) -> Choice:
        """A program for a recording. If `eager`, it is planned at first sight where possible."""
        irregular = self.novel > _IRREGULAR and engine == "auto" and not eager
        if irregular and (program := self._linked_if_new(work)):
            return Choice(program, program.results)
        signature, structure, sizes = self._structure(work)
        self.sightings += 1
        structure.sighted(self.sightings)
        second_best, reason = None, None
        for plan, values in structure.plans.matches(sizes) if engine != "linked" else ():
            if (program := plan.at(values)) is None:
                reason = "a library declines its sizes"
                continue
            copies = _copies(work, plan, program)
            if copies is not None and plan.suits(sizes) and not _is_costly(plan, copies):
                return _with_sources(work, plan, program, copies)
            if copies is not None:
                second_best = second_best or (plan, program, copies)
            reason = "its sizes are out of range" if copies == [] else "its inputs' layouts differ"
        structure.plans.observe(sizes)
        primitives = sum(map(_weight_of, work.calls)) + _FIXED_PRIMITIVES
        reason = reason or structure.plans.refusal

        if engine == "compiler" or (
            engine == "auto" and self._pays(work, structure, primitives, eager)
        ):
            return self._plan(work, signature, structure, sizes, reason)
        if second_best is not None and engine == "auto":
            plan, program, copies = second_best
            scale = max([1, *(sizes[position] / then for position, then in plan.hints)])
            moved = sum(work.buffers[slot].descriptor.spec.size for slot, _, _ in copies)
            structure.lost += _LINKING + moved * _INTERPRETING_AN_ELEMENT
            structure.lost += _SLOWER * _A_CYCLE * getattr(program, "cycles", 0) * scale
            return _with_sources(work, *second_best)._replace(lasts=False)

        self.novel += 0 if structure.period else primitives
        units = self._units(work)
        if structure.linked and structure.linked[0] == sizes and units:
            return self._link(work, structure, sizes, None)
        missing = units.missing(work.calls) if units else []
        if units and (not missing or engine == "linked"):
            units.prepare(missing)
            return self._link(work, structure, sizes, units)
        job = work.job()
        cost = primitives * _INTERPRETING_A_PRIMITIVE
        cost += _elements(job.graph, {}, primitives > _LARGEST_BET) * _INTERPRETING_AN_ELEMENT
        large = cost > primitives * _COMPILING_A_PRIMITIVE or not job.graph.equations
        if most := getattr(work.device.backend, "host_bytes", 0):  # interpreting copies them out
            large |= sum(spec.nbytes for spec in work.specs()) > most
        bets = large and primitives <= _LARGEST_BET and self._bet(structure, eager)
        if engine == "auto" and (bets or (large and not units)):
            return self._plan(work, signature, structure, sizes, reason)
        self.interpreted += cost
        if units and self.interpreted > self._price(units, missing):
            self.interpreted = structure.lost = 0.0
            units.prepare(missing)
            return self._link(work, structure, sizes, units)
        structure.lost += cost
        return Choice(work.device.backend.interpret(job), job.results)

    def _linked_if_new(self, work: Recording) -> Any:
        """Link work whose wiring is new. Its structure is then new too, and costly to describe."""
        wiring = hash(tuple(work.operands))
        if self.wirings.get(wiring):
            return None
        self.wirings.put(wiring, True)
        units = self._units(work)
        if not units or units.missing(work.calls):
            return None
        return units.linker.Linked(work, units.of(work.calls))

    def _structure(self, work: Recording) -> tuple[Hashable, Structure, Sizes]:
        calls, sizes = work.split()
        sizes = tuple(sizes)
        weight = len(work.calls) + len(sizes) // 4 + 10
        held = bytes(work.held()), work.buffers.count(PENDING)
        outline = (calls, *work.operands, *work.replaced, held, work.device.name, work.plain)
        known = self.structures.get(outline, weight) or self.structures.put(outline, {}, weight)
        # Models that differ in width are planned apart, as are all sizes if none can be symbolic.
        if not getattr(work.device.backend, "symbolic", False):
            fixed = sizes
        else:
            if None not in known:
                known[None] = work.weights()
            fixed = tuple(map(_spec_of, map(work.buffers.__getitem__, known[None])))
        if fixed not in known:
            if len(known) > 64:
                del known[next(key for key in known if key is not None)]
            known[fixed] = Structure()
            self.journal.repeat(work, (outline, fixed), known[fixed].plans)
        return (outline, fixed), known[fixed], sizes

    def _units(self, work: Recording) -> Units | None:
        backend: Any = work.device.backend
        if not hasattr(backend, "linker") or not backend.linker.can_link(work):
            return None
        return self.units_on(work.device)

    def units_on(self, device: Device) -> Units:
        return self.units.get(device) or self.units.setdefault(device, Units(device, self.journal))

    def _pays(self, work: Recording, structure: Structure, primitives: int, eager: bool) -> bool:
        if structure.lost > primitives * _PLANNING_A_PRIMITIVE:
            return True
        if not hasattr(work.device.backend, "linker"):
            return eager or structure.period > 0
        if primitives > _LARGEST_BET and not eager:  # it must first have run for as long
            paid = structure.lost > _SLOWER * primitives * _PLANNING_A_PRIMITIVE
            return paid and structure.periods >= _SURE_PERIODS
        if structure.periods >= _SURE_PERIODS and structure.bets < _BETS_ON_A_STRUCTURE[eager]:
            return True
        # Among many structures, one may come twice in a row by chance.
        regular = structure.periods >= min(structure.period, 2) > 0
        likely = eager or (regular and self.novel < _NOVEL * primitives)
        return likely and self._bet(structure, eager)

    def _bet(self, structure: Structure, eager: bool) -> bool:
        count, primitives, runs = _BETS[eager]
        self.bets = [bet for bet in self.bets if bet[0].runs[0] < bet[2] + runs]
        room = len(self.bets) < count or sum(bet[1] for bet in self.bets) < primitives
        room = room or (eager and bool(structure.plans.made))
        return room and structure.bets < _BETS_ON_A_STRUCTURE[eager]

    def _plan(
        self, work: Recording, signature: Hashable, structure: Structure, sizes: Sizes, why: Any
    ) -> Choice:
        if debugging.level or profile.active:
            names = [call.op.name for call in work.calls if isinstance(call, Call)]
            what = f"{len(names)} calls ({', '.join(dict.fromkeys(names[:3] + names[-1:]))})"
            debugging.note(f"planning {what}" + (f" again, because {why}" if why else ""))
        plan, values = structure.plans.add(work, signature, sizes)
        self.journal.note(work, structure.plans)
        structure.lost, structure.linked, structure.bets = 0.0, None, structure.bets + 1
        if runs := getattr(plan.program, "runs", None):
            primitives = sum(map(_weight_of, work.calls)) + _FIXED_PRIMITIVES
            self.bets = [*self.bets[-200:], (plan.program, primitives, runs[0])]
        program = plan.at(values)
        return _with_sources(work, plan, program, _copies(work, plan, program, forced=True) or [])

    def _price(self, units: Units, missing: list[Call]) -> float:
        kinds = {call.split[0]: call for call in missing}.values()
        return sum(_NEW_UNIT if units.is_new(call) else _ANOTHER_UNIT for call in kinds)

    def _link(self, work: Recording, structure: Structure, sizes: Sizes, units: Any) -> Choice:
        if units is not None:
            program = units.linker.Linked(work, units.of(work.calls))
            structure.linked = (sizes, program) if structure.period else None
        else:
            _, program = structure.linked  # type: ignore[misc]
        structure.lost += _LINKING + _LINKING_A_CALL * len(work.calls)
        structure.lost += _SLOWER * _A_CYCLE * program.cycles
        return Choice(program, program.results)


Copy = tuple[int, Any, int]  # a slot, the descriptor that a program wants for it, and its position


def _copies(work: Recording, plan: Plan, program: Any, forced: bool = False) -> list[Copy] | None:
    """The sources that have to be stored in another layout first; or None, if one cannot be."""
    buffers, copies = work.buffers, []
    for position, (slot, wanted) in enumerate(zip(plan.sources, program.descriptors, strict=True)):
        if slot >= 0 and (given := buffers[slot].descriptor) is not wanted:
            if not forced and not given.may_become(wanted):
                return None
            copies.append((slot, wanted, -1 if given is plan.made_for[position] else position))
    return copies


def _is_costly(plan: Plan, copies: list[Copy]) -> bool:
    """Whether a copy would be needed at every step. A weight is repacked once, and stays so."""
    return any(position >= 0 and not wanted.pinned for _, wanted, position in copies)


def _with_sources(work: Recording, plan: Plan, program: Any, copies: list[Copy]) -> Choice:
    for slot, descriptor, _ in copies:
        work.repack(slot, descriptor)
    return Choice(program, plan.results, lasts=not copies)


def _elements(graph: Graph, known: dict[Call, float], roughly: bool) -> float:
    """The elements that interpreting a graph would touch. `roughly`, no body has to be traced."""
    for call in {call for call, _ in graph.equations}.difference(known):
        if roughly and not call.op.inlined:
            known[call] = call.weight * max([x.size for x in call.inputs + call.outputs], default=0)
        elif body := call.body:
            known[call] = _elements(body, known, roughly)
        else:
            known[call] = call.op.cost(*call.outputs, *call.inputs)  # type: ignore[attr-defined]
    return sum(known[call] for call, _ in graph.equations)
