"""`torch.multiprocessing.spawn`, and `torch.distributed` for a group of one process."""

from __future__ import annotations

import enum
import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.connection import wait
from types import SimpleNamespace
from typing import Any

from lazulite import Tensor, no_grad
from lazulite.compat.inert import always, ignored


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: list[Any]) -> None:
        self.processes = processes
        self._running = {process.sentinel: process for process in processes}

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for one to end, and say whether all have. If it failed, end the others and raise."""
        for sentinel in wait(list(self._running), timeout) if self._running else ():
            (ended := self._running.pop(sentinel)).join()
            if ended.exitcode:
                for process in self._running.values():
                    process.terminate()
                    process.join()
                index = self.processes.index(ended)
                raise ProcessException(f"process {index} ended with exit code {ended.exitcode}.")
        return not self._running


class ProcessException(Exception):
    """A process that `spawn` started has failed. It has printed its own traceback."""


ProcessExitedException = ProcessRaisedException = ProcessException


def spawn(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(i, *args)` in each of `nprocs` new processes."""
    make = multiprocessing.get_context(start_method).Process  # type: ignore[attr-defined]
    processes = [make(target=fn, args=(i, *args), daemon=daemon) for i in range(nprocs)]
    for process in processes:
        process.start()
    context = ProcessContext(processes)
    while join and not context.join():
        pass
    return None if join else context


start_processes = spawn

_group = SimpleNamespace(backend=None)


def need_group() -> None:
    if _group.backend is None:
        raise ValueError("there is no process group: call `init_process_group` first.")


def _answering(answer: Any) -> Callable[..., Any]:
    def ask(*args: Any, **kwargs: Any) -> Any:
        need_group()
        return answer

    return ask


def _collective(work: Callable[..., Any] = ignored) -> Callable[..., Any]:
    def call(*args: Any, async_op: bool = False, **kwargs: Any) -> Any:
        need_group()
        no_grad(work)(*args, **kwargs)
        return SimpleNamespace(wait=always(True), is_completed=always(True)) if async_op else None

    return call


def _gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None) -> None:
    (only,) = tensor_list
    only.copy_(tensor)


def _gather_into(output_tensor: Tensor, input_tensor: Tensor, group: Any = None) -> None:
    output_tensor.copy_(input_tensor.reshape(output_tensor.shape))


def _gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    object_list[0] = obj


class Distributed:
    """`torch.distributed`. With one rank, every reduction and broadcast leaves its tensor alone."""

    ReduceOp = enum.Enum("ReduceOp", "SUM AVG PRODUCT MIN MAX BAND BOR BXOR")
    group = SimpleNamespace(WORLD=None)
    is_available = is_gloo_available = always(True)
    is_mpi_available = is_nccl_available = always(False)
    get_rank, get_world_size, new_group = map(_answering, (0, 1, None))
    all_reduce = barrier = broadcast = broadcast_object_list = reduce = _collective()
    all_gather, all_gather_object = _collective(_gather), _collective(_gather_object)
    all_gather_into_tensor = _collective(_gather_into)

    @staticmethod
    def init_process_group(
        backend: str | None = None,
        init_method: Any = None,
        timeout: Any = None,
        world_size: int = -1,
        *args: Any,
        **options: Any,
    ) -> None:
        if (world_size if world_size > 0 else int(os.environ.get("WORLD_SIZE", "1"))) != 1:
            raise NotImplementedError(
                "lazulite lacks torch.distributed over several processes.\n"
                "  fix: use a world size of 1, or train with `lz.fit` under mpiexec."
            )
        _group.backend = backend or "gloo"

    @staticmethod
    def destroy_process_group(group: Any = None) -> None:
        _group.backend = None

    @staticmethod
    def is_initialized() -> bool:
        return _group.backend is not None

    @staticmethod
    def get_backend(group: Any = None) -> str:
        need_group()
        return str(_group.backend)
