"""The one thread that runs the model. Jobs that wait at the same time share a batch."""

from __future__ import annotations

import asyncio
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from starlette.requests import Request

from lazulite.models import LanguageModel
from lazulite.models.language.cache import Cache
from lazulite.models.language.generation import Batch, Generation
from lazulite.serve.protocol import Refusal

KEPT_CACHES = 4  # of finished generations, for the next turns of their conversations

_log = logging.getLogger("lazulite.serve")


class Mailbox:
    """Carries results from the worker to one request."""

    def __init__(self, request: Request) -> None:
        self.over: threading.Event = request.state.over
        self._loop, self._results = asyncio.get_running_loop(), asyncio.Queue[Any]()

    def put(self, result: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._results.put_nowait, result)

    async def get(self) -> Any:
        # A result that is waiting is taken without a turn of the loop, which would then not see a
        # client leave until the whole backlog had been written to its closed socket.
        await asyncio.sleep(0)
        if isinstance(result := await self._results.get(), Refusal):
            raise result
        return result


Job = tuple[Any, Mailbox]


class Worker:
    """Runs from the start of a `with` block to its end."""

    def __init__(self) -> None:
        self._arriving: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._waiting: deque[Job] = deque()
        self._thread = threading.Thread(target=self._run, name="lazulite-serve", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._arriving.put(None)
        self._thread.join()

    def submit(self, work: Any, mailbox: Mailbox) -> None:
        self._arriving.put((work, mailbox))

    def _run(self) -> None:
        while True:
            while not (self._busy() and self._arriving.empty()):
                if (job := self._arriving.get()) is None:
                    return
                self._waiting.append(job)
            self._waiting = deque(job for job in self._waiting if not job[1].over.is_set())
            self._step()

    def _busy(self) -> bool:
        return bool(self._waiting)

    def _step(self) -> None:
        raise NotImplementedError


def _failure(error: Exception) -> Refusal:
    _log.error("The model failed.", exc_info=error)
    return Refusal(500, "the model failed on this request; the server's log has the cause.")


class Grouping(Worker):
    """Answers `(function, items)` with a call for up to `most` items of several jobs.

    `function(lists)` gives a result for each list. If it raises, each job is tried alone, so one
    request's bad input fails no other.
    """

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most

    async def answer(self, request: Request, function: Callable[..., Any], items: list[Any]) -> Any:
        self.submit((function, items), mailbox := Mailbox(request))
        return await mailbox.get()

    def _step(self) -> None:
        jobs: list[Job] = []
        count = 0
        while self._waiting:
            function, items = self._waiting[0][0]
            if jobs and (function != jobs[0][0][0] or count + len(items) > self._most):
                break
            jobs.append(self._waiting.popleft())
            count += len(items)
        if jobs:
            self._answer(jobs)

    def _answer(self, jobs: list[Job]) -> None:
        function = jobs[0][0][0]
        try:
            results = function([items for (_, items), _ in jobs])
        except Exception as error:
            if len(jobs) > 1:
                for job in jobs:
                    self._answer([job])
                return
            results = [error if isinstance(error, Refusal) else _failure(error)]
        for (_, mailbox), result in zip(jobs, results, strict=True):
            mailbox.put(result)


class Generating(Worker):
    """Decodes up to `most` generations together, and starts another as soon as one ends.

    A job's mailbox gets `(generation, text)` for each piece, and `(generation, None)` at its end.
    """

    def __init__(self, model: LanguageModel, most: int) -> None:
        super().__init__()
        self._model, self._most = model, most
        self._batch = Batch(model, keeps_caches=True)
        self._running: dict[Generation, Mailbox] = {}
        self._caches: deque[Cache] = deque(maxlen=KEPT_CACHES)

    def _busy(self) -> bool:
        return bool(self._waiting or self._running)

    def _step(self) -> None:
        try:
            self._admit()
            for generation, piece in self._batch.step():
                self._running[generation].put((generation, piece))
        except Exception as error:
            failure = _failure(error)
            for mailbox in self._running.values():
                mailbox.put(failure)
            self._running, self._batch = {}, Batch(self._model, keeps_caches=True)
        for generation in [generation for generation in self._running if generation.ending]:
            if generation.cache is not None:
                self._caches.append(generation.cache)
                generation.cache = None
            self._running.pop(generation).put((generation, None))

    def _admit(self) -> None:
        for generation, mailbox in self._running.items():
            if mailbox.over.is_set():
                generation.ending = "cancelled"
        while self._waiting and len(self._running) < self._most:
            generation, mailbox = self._waiting.popleft()
            self._running[generation] = mailbox
            generation.cache = self._cache_for(generation.ids)
            self._batch.add(generation)

    def _cache_for(self, ids: list[int]) -> Cache | None:
        """A kept cache that is mostly this prompt's start. Taking another would spoil it."""
        best = max(self._caches, key=lambda cache: cache.shared(ids), default=None)
        if best is None or 2 * best.shared(ids) < best.length:
            return None
        self._caches.remove(best)
        return best
