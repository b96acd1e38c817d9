"""When work moves up a tier: once the time that it has lost below would have paid for that.

The tiers round differently, so all of this follows counts and estimates, and never a clock or the
disk cache.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lazulite.core.ir.graph import Call, Graph

# Rough costs in seconds, measured on training steps. Only their ratios matter.
_INTERPRETING_A_PRIMITIVE, _INTERPRETING_AN_ELEMENT = 1.5e-5, 1e-9
_COMPILING_A_PRIMITIVE = 1.5e-3
_PLANNING_A_PRIMITIVE = 4e-4  # once most of the kernels exist
_NEW_UNIT, _ANOTHER_UNIT = 8e-3, 2e-3
_LINKING, _LINKING_A_CALL = 2e-5, 1e-6
_A_CYCLE = 3e-10
_SLOWER = 0.25  # than a plan that suits the work are linked units, or a plan for other sizes
_FIXED_PRIMITIVES = 20  # what any plan costs, besides its own

_LARGEST_BET = 4_000  # primitives
# Once `_LOST_BETS` bets of over `_SMALL_BET` primitives are open, a structure that repeats is
# planned only after `_PATIENCE` sightings.
_SMALL_BET, _LOST_BETS = 100, 8
_PATIENCE = 500
# A period is the number of flushes between two sightings of a structure. After `_SURE_PERIODS`
# equal ones in a row, none longer than `_LONGEST_PERIOD`, the structure is *sure* to repeat.
_LONGEST_PERIOD, _SURE_PERIODS = 16, 4
_NOVEL = 6  # times its own size in other new work, after which a structure has to be sure
_IRREGULAR = 50_000  # primitives of new work, after which most structures are expected to be new


class Stakes(NamedTuple):
    """Limits on bets. A bet is a plan that is made before its structure has paid for it."""

    open: int  # the most bets at a time, unless they are small
    primitives: int  # they are small while they have fewer primitives than this in all
    runs: int  # of its plan, after which a bet is won
    on_a_structure: int  # the most plans that one structure gets as bets


_STAKES = {False: Stakes(2, 2_000, 100, 3), True: Stakes(6, 10_000, 3, 12)}  # by `eager`


class Account:
    """How regularly one structure comes, and what it has lost since its last plan."""

    __slots__ = ("last", "lost", "period", "periods", "plans", "primitives", "seen")

    def __init__(self, primitives: int) -> None:
        self.primitives = primitives + _FIXED_PRIMITIVES
        self.last = self.period = self.periods = self.plans = 0  # the first two count sightings
        self.seen = 0
        self.lost = 0.0  # seconds

    def ran_linked(self, calls: int, cycles: float) -> None:
        self.lost += _LINKING + _LINKING_A_CALL * calls + _SLOWER * _A_CYCLE * cycles

    def ran_second_best(self, copied: int, cycles: float) -> None:
        """Note a run of a plan for other sizes, or one that needed so many elements copied."""
        self.lost += _LINKING + _INTERPRETING_AN_ELEMENT * copied + _SLOWER * _A_CYCLE * cycles

    def interpreting(self, graph: Graph) -> float:
        """The seconds that the interpreter would take."""
        elements = _elements(graph, {}, roughly=self.primitives > _LARGEST_BET)
        return _INTERPRETING_A_PRIMITIVE * self.primitives + _INTERPRETING_AN_ELEMENT * elements

    def is_heavy(self, seconds: float) -> bool:
        """Whether interpreting for so long, once, would cost more than compiling."""
        return seconds > _COMPILING_A_PRIMITIVE * self.primitives


class Promotion:
    """The accounts that all structures share. `eager` is whether to plan at first sight."""

    def __init__(self) -> None:
        self.sightings = 0
        self.novel = 0  # primitives that were seen for the first time, and not planned
        self.interpreted = 0.0  # seconds, since units were last planned
        self.bets: list[tuple[list[int], int, int]] = []  # a count of runs, its start, primitives

    @property
    def is_irregular(self) -> bool:
        return self.novel > _IRREGULAR

    def sighted(self, account: Account) -> None:
        self.sightings += 1
        account.seen += 1
        period = account.last and self.sightings - account.last
        steady = period == account.period and 0 < period <= _LONGEST_PERIOD
        account.periods = account.periods + 1 if steady else int(period > 0)
        account.last, account.period = self.sightings, period

    def plans(self, account: Account, eager: bool, can_link: bool) -> bool:
        """Whether to plan a structure: it has paid, it is sure to, or it is worth a bet."""
        price = _PLANNING_A_PRIMITIVE * account.primitives
        if account.lost > price:
            return True
        if not can_link:
            return eager or account.period > 0
        sure = account.periods >= _SURE_PERIODS
        if account.primitives > _LARGEST_BET and not eager:  # it must first have run for as long
            return sure and account.lost > _SLOWER * price
        if sure:
            wary = not eager and account.seen < _PATIENCE and self._has_lost_bets()
            return account.plans < _STAKES[eager].on_a_structure and not wary
        # Among many structures, one may come twice in a row by chance.
        regular = account.periods >= min(account.period, 2) > 0
        likely = eager or (regular and self.novel < _NOVEL * account.primitives)
        return likely and self._has_room(account, eager)

    def bets_on_heavy(self, account: Account, eager: bool) -> bool:
        """Whether to plan work at first sight that is too heavy for the interpreter."""
        return account.primitives <= _LARGEST_BET and self._has_room(account, eager)

    def _has_room(self, account: Account, eager: bool) -> bool:
        stakes = _STAKES[eager]
        self._settle(stakes)
        room = len(self.bets) < stakes.open or sum(bet[2] for bet in self.bets) < stakes.primitives
        return (room or (eager and account.plans > 0)) and account.plans < stakes.on_a_structure

    def _has_lost_bets(self) -> bool:
        """Whether model after model has been dropped soon after its plan, as in a search."""
        self._settle(_STAKES[False])
        return sum(bet[2] > _SMALL_BET for bet in self.bets) >= _LOST_BETS

    def _settle(self, stakes: Stakes) -> None:
        """Forget the bets that have been won."""
        self.bets = [bet for bet in self.bets if bet[0][0] < bet[1] + stakes.runs]

    def planned(self, account: Account, program: Any) -> None:
        account.lost, account.plans = 0.0, account.plans + 1
        if runs := getattr(program, "runs", None):
            self.bets = [*self.bets[-200:], (runs, runs[0], account.primitives)]

    def not_planned(self, account: Account) -> None:
        self.novel += 0 if account.period else account.primitives

    def links(self, account: Account, seconds: float, kinds: list[bool] | None) -> bool:
        """Whether to plan the missing units, rather than interpret for so long.

        `kinds` says for each signature among them whether it is new. It is None if none can link.
        """
        self.interpreted += seconds
        account.lost += seconds
        price = sum(_NEW_UNIT if is_new else _ANOTHER_UNIT for is_new in kinds or ())
        if kinds is None or self.interpreted <= price:
            return False
        self.interpreted = account.lost = 0.0
        return True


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
