"""Threads or processes that do a loader's work ahead of its reader.

Threads need no pickling and start at once, and decoding or resizing a photo releases the GIL.
Processes win where the time goes into Python itself, as it does for very small images.
"""

from __future__ import annotations

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from lazulite.core import devices
from lazulite.core.lines import warn_once
from lazulite.data import global_random
from lazulite.data.reading import Reader, Task
from lazulite.ops.generators import Generator, drawing_from

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Initializer = Callable[[int], object]


class WorkerInfo(NamedTuple):
    """A worker's number, the number of workers, its seed, and its own view of the data set."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class _Here(threading.local):
    info: WorkerInfo | None = None
    reader: Reader
    initializer: Initializer | None
    initialized = False


_here = _Here()


def get_worker_info() -> WorkerInfo | None:
    """The loader's worker that this code is running in, or None outside one."""
    return _here.info


class Workers:
    """Threads, or processes if there is a start method or context. They take batches in turn."""

    def __init__(
        self, reader: Reader, count: int, key: int, context: Any, initializer: Initializer | None
    ) -> None:
        from concurrent import futures
        from multiprocessing import get_context

        context = get_context(context) if isinstance(context, str) else context
        self.are_threads = context is None
        self.pools: list[Executor] = []  # one each, so that a batch's worker is not left to timing
        for number in range(count):
            job = (reader, WorkerInfo(number, count, key + number, reader.dataset), initializer)
            self.pools.append(
                futures.ThreadPoolExecutor(1, "lazulite-loader", _adopt, job)
                if context is None
                else futures.ProcessPoolExecutor(1, context, _adopt_in_process, job)
            )

    def map(self, tasks: Iterator[Task], ahead: int, timeout: float | None) -> Iterator[Any]:
        """The batches in order, with `ahead` of them under way on each worker."""
        first = zip(islice(cycle(self.pools), ahead * len(self.pools)), tasks, strict=False)
        waiting = deque((pool, self._submit(pool, task)) for pool, task in first)
        try:
            while waiting:
                pool, future = waiting.popleft()
                if loaded := future.result(timeout):  # or else this worker's stream has ended
                    waiting.extend((pool, self._submit(pool, task)) for task in islice(tasks, 1))
                    yield loaded.pop()
        finally:
            for _, future in waiting:
                future.cancel()

    def probe(self, tasks: Iterator[Task], timeout: float | None) -> Any:
        """Yield the first batch, and return whether the threads may load the others together.

        They may not if loading draws from a global generator: which thread got which number would
        depend on timing, and one that seeds it, to crop an image and its mask alike, would spoil
        the others' draws. In that case, this yields all the batches, one at a time.
        """
        shared = False
        for task in tasks:
            before = None if shared else global_random.position()
            loaded = self._submit(self.pools[0], task).result(timeout)
            if not shared and (shared := global_random.position() != before):
                warn_once(
                    "the data set draws from NumPy's or Python's global generator, which threads"
                    " share, so its batches are loaded one at a time. To load them in parallel,"
                    ' pass multiprocessing_context="spawn".'
                )
            yield from loaded
            if not (shared and loaded):
                break
        return not shared

    def _submit(self, pool: Executor, task: Task) -> Future[list[Any]]:
        return pool.submit(_work if self.are_threads else _work_in_process, task)

    def close(self) -> None:
        for pool in self.pools:
            pool.shutdown()


def _adopt(reader: Reader, info: WorkerInfo, initializer: Initializer | None) -> None:
    _here.reader, _here.info, _here.initializer = reader, info, initializer
    _here.initialized = False


def _work(task: Task) -> list[Any]:
    return _here.reader.read(task)


def _adopt_in_process(*job: Any) -> None:
    _adopt(*job)
    _outlast_one_signal()
    devices.set_default_device(devices.CPU)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _work_in_process(task: Task) -> list[Any]:
    _outlast_one_signal()
    if _here.initializer is None:  # so that the draws do not depend on the number of workers
        global_random.seed(task.seed)
    elif not _here.initialized:  # here, so that its errors reach the reader of the batches
        assert _here.info is not None
        global_random.seed(_here.info.seed)
        with drawing_from(Generator().manual_seed(_here.info.seed)):
            _here.initializer(_here.info.id)
        _here.initialized = True
    return _work(task)


def _outlast_one_signal() -> None:
    """Ctrl-C and pre-emption reach the workers too, but the parent may need a batch to save."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signal.signal(number, signal.SIG_DFL))


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)
