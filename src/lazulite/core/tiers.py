"""The program for work whose exact key is new: planned, linked or interpreted.

`promotion.py` says when a higher tier has become worth its price.
"""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter
from typing import Any, NamedTuple

from lazulite.core import debugging, profile
from lazulite.core.cache import Cache
from lazulite.core.devices import Device, Program
from lazulite.core.ir.generic import Sizes
from lazulite.core.ir.graph import Call
from lazulite.core.job import PENDING, Recording
from lazulite.core.plans import Journal, Plan, Plans
from lazulite.core.promotion import Account, Promotion
from lazulite.core.units import Units

_MOST_WIDTHS = 64  # models of one outline
_MUCH_DECODED = 4 << 20  # bytes

_weight_of, _spec_of = attrgetter("weight"), attrgetter("descriptor.spec")


class Choice(NamedTuple):
    program: Program
    results: tuple[int, ...]
    lasts: bool = False  # whether the same key should always get this program


class Fit(NamedTuple):
    """A plan at a recording's sizes, and the sources that it needs in another layout."""

    plan: Plan
    program: Any
    copies: list[tuple[int, Any]]  # a slot, and the descriptor that the program wants for it
    recurring: bool  # whether a copy is needed at every step. A weight is repacked once, and stays

    @staticmethod
    def of(work: Recording, plan: Plan, program: Any, forced: bool = False) -> Fit | None:
        """None, if a source may not be copied."""
        buffers, copies, recurring = work.buffers, [], False
        for slot, wanted, made_for in zip(plan.sources, program.descriptors, plan.made_for):  # noqa: B905 (a slow keyword)
            if slot >= 0 and (given := buffers[slot].descriptor) is not wanted:
                if not forced and not given.may_become(wanted):
                    return None
                copies.append((slot, wanted))
                recurring |= given is not made_for and not wanted.pinned
        return Fit(plan, program, copies, recurring)

    def chosen(self, work: Recording, lasts: bool) -> Choice:
        for slot, descriptor in self.copies:
            work.repack(slot, descriptor)
        return Choice(self.program, self.plan.results, lasts and not self.copies)


class Structure:
    """What is known of all recordings that differ only in the sizes of their data."""

    __slots__ = ("account", "linked", "plans", "signature")

    def __init__(self, work: Recording, signature: Hashable) -> None:
        self.signature, self.plans = signature, Plans()
        self.account = Account(sum(map(_weight_of, work.calls)))
        self.linked: tuple[Sizes, Any] | None = None  # its latest linked program

    def fit(self, work: Recording, sizes: Sizes) -> tuple[Fit | None, str | None]:
        """The best of its plans that can run a recording, and what is amiss with that."""
        second_best, fault, unsuited = None, None, []
        for plan, values in self.plans.matches(sizes):
            if not plan.suits(sizes):
                unsuited.append((plan, values))
            elif (program := plan.at(values)) is None:
                fault = "a library declines its sizes"
            elif (fit := Fit.of(work, plan, program)) and not fit.recurring:
                return fit, None
            else:
                second_best, fault = second_best or fit, "its inputs' layouts differ"
        for plan, values in unsuited:
            fault = fault or "its sizes are out of range"
            if not second_best and (program := plan.at(values)):
                second_best = Fit.of(work, plan, program)
        return second_best, fault or self.plans.refusal


class Tiers:
    """All that the choice depends on. `manual_seed` starts a new one."""

    def __init__(self, resumed: Any = None) -> None:
        self.structures: Cache[Hashable, dict[Hashable, Any]] = Cache(200_000)
        self.units: dict[Device, Units] = {}
        self.wirings: Cache[int, bool] = Cache(10_000)  # the hashes of recordings' operands
        self.promotion = Promotion()
        self.journal = Journal(resumed or {})

    def choose(self, work: Recording, engine: str, eager: bool) -> Choice:
        """A program for a recording. If `eager`, it is planned at first sight where possible."""
        promotion, free = self.promotion, engine == "auto"
        if free and not eager and promotion.is_irregular and (program := self._if_new(work)):
            return Choice(program, program.results)
        structure, sizes = self._structure(work)
        account = structure.account
        promotion.sighted(account)
        fit, fault = (None, None) if engine == "linked" else structure.fit(work, sizes)
        if fit and not fault:
            return fit.chosen(work, lasts=True)
        structure.plans.observe(sizes)
        can_link = hasattr(work.device.backend, "linker")
        eager = eager or (can_link and _decodes_much(work))
        if engine == "compiler" or (free and promotion.plans(account, eager, can_link)):
            return self._plan(work, structure, sizes, fault)
        if fit:
            scale = max([1, *(sizes[position] / then for position, then in fit.plan.hints)])
            copied = sum(wanted.spec.size for _, wanted in fit.copies)
            account.ran_second_best(copied, getattr(fit.program, "cycles", 0) * scale)
            return fit.chosen(work, lasts=False)
        promotion.not_planned(account)

        units = self._units(work)
        if units and structure.linked and structure.linked[0] == sizes:
            return self._linked(work, structure, structure.linked[1])
        missing = units.missing(work.calls) if units else []
        if not units or (missing and free):
            job = work.job()
            seconds = account.interpreting(job.graph)
            heavy = account.is_heavy(seconds) or not job.graph.equations or _is_far(work)
            if free and heavy and (not units or promotion.bets_on_heavy(account, eager)):
                return self._plan(work, structure, sizes, fault)
            kinds = units.kinds(missing) if units else None
            if not promotion.links(account, seconds, kinds) or not units:
                return Choice(work.device.backend.interpret(job), job.results)
        units.prepare(missing)
        program = units.linker.Linked(work, units.of(work.calls))
        structure.linked = (sizes, program) if account.period else None
        return self._linked(work, structure, program)

    def _if_new(self, work: Recording) -> Any:
        """Link work whose wiring is new. Its structure is then new too, and costly to describe."""
        wiring = hash(tuple(work.operands))
        if self.wirings.get(wiring):
            return None
        self.wirings.put(wiring, True)
        units = self._units(work)
        if not units or units.missing(work.calls):
            return None
        return units.linker.Linked(work, units.of(work.calls))

    def _structure(self, work: Recording) -> tuple[Structure, Sizes]:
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
            if len(known) > _MOST_WIDTHS:
                del known[next(key for key in known if key is not None)]
            known[fixed] = structure = Structure(work, (outline, fixed))
            self.journal.repeat(work, structure.signature, structure.plans)
        return known[fixed], sizes

    def _units(self, work: Recording) -> Units | None:
        backend: Any = work.device.backend
        if not hasattr(backend, "linker") or not backend.linker.can_link(work):
            return None
        return self.units_on(work.device)

    def units_on(self, device: Device) -> Units:
        return self.units.get(device) or self.units.setdefault(device, Units(device, self.journal))

    def _plan(self, work: Recording, structure: Structure, sizes: Sizes, why: str | None) -> Choice:
        if debugging.level or profile.active:
            names = [call.op.name for call in work.calls if isinstance(call, Call)]
            what = f"{len(names)} calls ({', '.join(dict.fromkeys(names[:3] + names[-1:]))})"
            debugging.note(f"planning {what}" + (f" again, because {why}" if why else ""))
        plan, values = structure.plans.add(work, structure.signature, sizes)
        self.journal.note(work, structure.plans)
        self.promotion.planned(structure.account, plan.program)
        structure.linked = None
        fit = Fit.of(work, plan, plan.at(values), forced=True)
        assert fit is not None
        return fit.chosen(work, lasts=True)

    def _linked(self, work: Recording, structure: Structure, program: Any) -> Choice:
        structure.account.ran_linked(len(work.calls), program.cycles)
        return Choice(program, program.results)


def _decodes_much(work: Recording) -> bool:
    """Whether the lower tiers would make large float copies of narrow weights, at every step."""
    sources = [buffer.descriptor for buffer in work.buffers if buffer is not PENDING]
    return sum([x.spec.nbytes for x in sources if x.encoding is not None]) > _MUCH_DECODED


def _is_far(work: Recording) -> bool:
    """Whether the sources are too large to copy from their device for the interpreter."""
    most = getattr(work.device.backend, "host_bytes", 0)
    return bool(most) and sum(spec.nbytes for spec in work.specs()) > most
