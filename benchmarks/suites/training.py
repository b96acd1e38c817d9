"""The time of a training step, for each network and each way of writing the loop."""

import math
import statistics
import sys
import time

from benchmarks.frameworks import FITS, FRAMEWORKS, OWN_LOOPS, Loop
from benchmarks.harness import Candidates, Options, Turns
from benchmarks.networks import NETWORKS, RESIDENT_BATCHES, Network
from benchmarks.report import print_comparison

Times = dict[Loop, dict[str, float]]


def run(options: Options) -> None:
    loops = [loop for loop in Loop if loop.name.lower() in options.loops]
    results = {}
    with Turns(options.frameworks, options.quick) as turns:
        for name in options.networks:
            print(f"timing {name}", file=sys.stderr)
            results[name] = by_loop(turns.seconds(reference, name, loops), NETWORKS[name])
    for loop in loops:
        table = {name: times[loop] for name, times in results.items()}
        if len(table) > 1:
            table["geometric mean"] = {
                framework: statistics.geometric_mean(row[framework] for row in table.values())
                for framework in table[options.networks[0]]
                if all(framework in row for row in table.values())
            }
        print_comparison(loop.value, "Microseconds for a training step.", table)


def by_loop(seconds: dict[str, dict[Loop, float]], network: Network) -> Times:
    """Microseconds a step. `fit` and captured steps are set beside the peers' plain loops."""
    times: Times = {loop: {} for loop in Loop}
    for framework, epochs in seconds.items():
        for loop, taken in epochs.items():
            steps = RESIDENT_BATCHES * (network.passes if loop in FITS else 1)
            times[loop][framework] = taken / steps * 1e6
    peers = {name: taken for name, taken in times[Loop.PLAIN].items() if name != "lazulite"}
    for loop in OWN_LOOPS:
        times[loop] |= peers
    return times


def reference(framework: str, name: str, loops: list[Loop]) -> Candidates:
    return candidates(framework, NETWORKS[name], loops)


def candidates(framework: str, network: Network, loops: list[Loop]) -> Candidates:
    """Each kind of loop, with each of the framework's settings that might be the fastest."""
    if network.convolutional and framework == "jax.scan":  # there it is slower than `jit`
        return []
    chosen = (loop for loop in FRAMEWORKS[framework].loops if loop in loops)
    # All are made before any is warmed up, as seeding makes lazulite treat its programs as new.
    found = [(loop, x) for loop in chosen for x in FRAMEWORKS[framework].candidates(network, loop)]
    for _, epoch in found:
        first, second = epoch(), epoch()
        if not math.isfinite(second) or second == first:
            raise RuntimeError(f"{framework} does not train: loss {first}, then {second}")
        # By this thread's own clock, as the other frameworks are warming up at the same time.
        until = time.thread_time() + FRAMEWORKS[framework].warm_up
        while time.thread_time() < until:
            epoch()
    return list(found)
