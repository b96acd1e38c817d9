"""Thirty networks drawn from a seed, each beside its fastest peer."""

import statistics
import sys

from benchmarks.frameworks import Loop
from benchmarks.harness import Candidates, Options, Turns
from benchmarks.networks import drawn
from benchmarks.report import print_table
from benchmarks.suites.training import by_loop, candidates

LOOPS, OURS = [Loop.PLAIN, Loop.FIT, Loop.CAPTURED_FIT], ["loop", "fit", "capture"]


def run(options: Options) -> None:
    if "lazulite" not in options.frameworks or len(options.frameworks) < 2:
        return
    rows, ratios = [], []
    with Turns(options.frameworks, quick=True) as turns:
        for name, network in drawn(options.seed).items():
            times = by_loop(turns.seconds(prepared, options.seed, name), network)
            plain, fit, captured = (times[loop].pop("lazulite") for loop in LOOPS)
            peers = times[Loop.PLAIN]
            best = min((peer for peer in peers if peer != "jax.scan"), key=peers.__getitem__)
            figures = (plain, fit, captured, peers[best], min(peers.values()))
            ratios.append((figures[3] / plain, figures[4] / fit, figures[4] / captured))
            rows.append([name, *(f"{x:,.0f}" for x in figures), best, *_shown(ratios[-1])])
            print(*rows[-1], file=sys.stderr)
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    print_table(
        f"Networks drawn from seed {options.seed}",
        "Microseconds for a training step. In a name, k is a kernel's size, s a stride of 2 and p"
        " a pooling. `fit`, without and with `capture=True`, is compared with `scan` as well.",
        ["", *OURS, "peer", "with scan", "which", *(f"{name}'s ratio" for name in OURS)],
        [*rows, ["geometric mean", *[""] * 6, *_shown(means)]],
    )


def _shown(ratios: tuple[float, ...] | list[float]) -> list[str]:
    return [f"{ratio:.2f}x" for ratio in ratios]


def prepared(framework: str, seed: int, name: str) -> Candidates:
    return candidates(framework, drawn(seed)[name], LOOPS)
