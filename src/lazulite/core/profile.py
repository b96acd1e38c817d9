"""What `lz.profile()` reports: which kernels ran, and for how long."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any, NamedTuple

INTERPRETER, LINKED = "(interpreter)", "(linked)"


class Launch(NamedTuple):
    name: str
    seconds: float


class Profile:
    """What the flushes of a block ran. Print it for a table, slowest first."""

    def __init__(self) -> None:
        self.flushes: list[list[Launch]] = []
        self.notes: list[str] = []  # what was planned, and why

    @property
    def kernels(self) -> list[Launch]:
        """Every kernel that a planned program ran, in order."""
        launches = (launch for flush in self.flushes for launch in flush)
        return [launch for launch in launches if launch.name not in (INTERPRETER, LINKED)]

    @property
    def tiers(self) -> list[str]:
        """For each flush, what ran it: "interpreted", "linked" or "planned"."""
        names = {INTERPRETER: "interpreted", LINKED: "linked"}
        return [
            names.get(flush[0].name, "planned") if flush else "planned" for flush in self.flushes
        ]

    @property
    def interpreted(self) -> int:
        """How many flushes the interpreter ran."""
        return self.tiers.count("interpreted")

    def __str__(self) -> str:
        times: dict[str, list[float]] = {}
        for name, seconds in (launch for flush in self.flushes for launch in flush):
            times.setdefault(name, []).append(seconds)
        total = sum(map(sum, times.values())) or 1.0
        lines = [f"{'total µs':>12} {'share':>6} {'calls':>7}  kernel"]
        for name, laps in sorted(times.items(), key=lambda item: -sum(item[1])):
            lines.append(
                f"{sum(laps) * 1e6:12,.1f} {sum(laps) / total:6.1%} {len(laps):7,}  {name}"
            )
        tiers = ", ".join(f"{count:,} {tier}" for tier, count in Counter(self.tiers).items())
        lines.append(f"{len(self.kernels):,} kernels in {len(self.flushes):,} flushes: {tiers}")
        return "\n".join([*lines, *self.notes])

    __repr__ = __str__


active: list[Profile] = []


def run(program: Any, work: Any) -> None:
    """Run a program, and report its kernels; or, if it has none, the time of all of it."""
    arguments, began = (work.buffers, work.scalars, work), time.perf_counter()
    if hasattr(program, "run_timed"):
        launches = program.run_timed(*arguments)
    else:
        program.run(*arguments)
        launches = [(program.name, time.perf_counter() - began)] if program.name else None
    for each in () if launches is None else active:
        each.flushes.append([Launch(*launch) for launch in launches])
