"""What the suites share: options, fresh processes, and measures of time and memory."""

import math
import multiprocessing
import random
import re
import statistics
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    networks: list[str]
    models: list[str]
    frameworks: list[str]
    quick: bool
    data: Path | None
    seed: int
    loops: list[str]
    scripts: Path | None = None
    tables: Path | None = None
    jobs: Sequence[str] = ()
    minutes: float = math.inf
    planned: bool = False

    def among(self, *frameworks: str) -> list[str]:
        """Those of `frameworks` that the user chose."""
        return [name for name in frameworks if name in self.frameworks]


def isolated(function: Callable[..., T], *args: Any) -> T:
    """Call `function` in a new interpreter, which no other framework's threads or heap disturb."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def for_a_while(items: Sequence[T], options: Options) -> Iterator[T]:
    """The items in a random order until `--minutes` are up, so that any part is a fair sample."""
    stop = time.monotonic() + 60 * options.minutes
    for item in random.Random(options.seed).sample(items, len(items)):
        if time.monotonic() > stop:
            return
        yield item


def median_seconds(work: Callable[[], object], quick: bool) -> float:
    """The time of one call: the median over blocks of calls, after a few blocks of warm-up."""
    blocks, block_seconds = (3, 0.03) if quick else (9, 0.15)

    for _ in range(math.ceil(blocks / 3)):
        _block(work, block_seconds)
    return statistics.median(_block(work, block_seconds) for _ in range(blocks))


def _block(work: Callable[[], object], seconds: float) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        work()
        calls += 1
    return elapsed / calls


def peak_megabytes() -> float:
    """The most memory that this process has had resident."""
    if sys.platform == "linux":  # where getrusage would count the parent's peak too
        status = Path("/proc/self/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6

    import resource  # not on Windows, which can still run the other suites

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


Candidates = list[tuple[Hashable, Callable[[], object]]]
"""Things to time. Those with the same key do the same work, and the fastest counts."""

_candidates: Candidates = []


class Turns(ExitStack):
    """A process for each contender. They are timed in turns, so a slow spell hits them all."""

    def __init__(self, contenders: Iterable[Hashable], quick: bool) -> None:
        super().__init__()
        self.pools: dict[Any, ProcessPoolExecutor] = {}
        for contender in contenders:
            self._start(contender)
        # A slow candidate has had enough turns once its laps add up to `longest` seconds.
        self.rounds, self.block_seconds, self.longest = (3, 0.03, 0.6) if quick else (13, 0.05, 2.5)

    def _start(self, contender: Hashable) -> None:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pools[contender] = self.enter_context(pool)

    def seconds(self, make: Callable[..., Candidates], *args: Any) -> dict[Any, dict[Any, float]]:
        """The median time of a call, by contender and key, from `make(contender, *args)`."""
        made = {c: pool.submit(_prepare, make, c, *args) for c, pool in self.pools.items()}
        keys = {}
        for contender, future in made.items():
            try:
                keys[contender] = future.result()
            except BrokenProcessPool:
                print(f"{contender} crashed, and is left out", file=sys.stderr)
                self._start(contender)
        laps: dict[Any, list[float]] = {(c, i): [] for c in keys for i in range(len(keys[c]))}
        for _ in range(self.rounds):
            for (contender, i), taken in laps.items():
                if sum(taken) < self.longest:
                    pool = self.pools[contender]
                    taken.append(pool.submit(_lap, i, self.block_seconds).result())
        found: dict[Any, dict[Any, float]] = {contender: {} for contender in keys}
        for (contender, i), taken in laps.items():
            key = keys[contender][i]
            found[contender][key] = min(
                statistics.median(taken), found[contender].get(key, math.inf)
            )
        return found

    def each(self, function: Callable[[], T]) -> dict[Any, T]:
        return {contender: pool.submit(function).result() for contender, pool in self.pools.items()}


def _prepare(make: Callable[..., Candidates], *args: Any) -> list[Hashable]:
    _candidates.clear()
    _candidates.extend(make(*args))
    _fall_asleep()
    return [key for key, _ in _candidates]


def _lap(candidate: int, seconds: float) -> float:
    work = _candidates[candidate][1]
    warming = _block(work, seconds / 3)
    lap = warming if warming > 2 * seconds else _block(work, seconds)
    _fall_asleep()
    return lap


def _fall_asleep() -> None:
    """Wait while this process's threads spin, which would slow the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return
