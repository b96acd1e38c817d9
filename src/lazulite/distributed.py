"""`lz.distributed`: for scripts that run as several ranks, under `mpiexec -n 4 python train.py`.

`lz.fit`, `evaluate` and `predict` need none of this. It all works in a single process too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from lazulite.core.errors import DTypeError
from lazulite.core.ir import dtypes
from lazulite.core.recording.tape import local
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.reducing import Note, listener
from lazulite.nn.module import Module
from lazulite.train import randomness, ranks
from lazulite.train.batches import holds_samples, size_of
from lazulite.train.objective import weight_of_labels
from lazulite.train.ranks import OutOfStep, alone, rank, world_size
from lazulite.train.replicas import Replicas, copy_from, write
from lazulite.train.shares import check_same, shares

__all__ = [
    "OutOfStep", "all_reduce", "alone", "barrier", "broadcast", "parallel", "rank", "world_size",
]  # fmt: skip

_COMBINE = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}


def barrier() -> None:
    """Wait until all ranks have come here."""
    ranks.meet("barrier()")


def all_reduce(x: Any, op: Literal["sum", "mean", "max", "min"] = "sum") -> Any:
    """The elementwise result over all ranks' tensors, arrays or numbers. It has no gradient.

    A tensor is also overwritten with it, as in PyTorch.
    """
    if op not in _COMBINE:
        raise ValueError(f"all_reduce: op is one of {', '.join(_COMBINE)}, not {op!r}.")
    own = np.asarray(x)
    whole = not dtypes.as_dtype(own.dtype).is_floating_point
    if isinstance(x, Tensor) and ((whole and op == "mean") or (own.dtype == bool and op == "sum")):
        raise DTypeError(f"all_reduce: a tensor of {x.dtype} cannot hold a {op}.")
    wide = own.astype(np.int64 if whole else np.float64)
    result = ranks.reduced(f"all_reduce({op!r}) of shape {own.shape}", wide, _COMBINE[op])
    result = np.asarray(result / world_size() if op == "mean" else result)
    if isinstance(x, Tensor):
        write(x, result)
        return x
    return result if isinstance(x, np.ndarray) or result.ndim else result.item()


def broadcast(x: Any, src: int = 0) -> Any:
    """The `x` of rank `src`: any object that can be pickled. A tensor is overwritten with it."""
    if src not in range(world_size()):
        raise ValueError(f"broadcast: src is a rank from 0 to {world_size() - 1}, not {src!r}.")
    if not isinstance(x, Tensor):
        return ranks.sent_by(src, f"the broadcast of an object from rank {src}", lambda: x)
    copy_from(src, x)
    return x


def parallel(
    data: Iterable[Any], *models: Module | Tensor, reduction: Literal["mean", "sum"] = "mean"
) -> Iterable[Any]:
    """This rank's share of each batch. In a loop over it, `backward()` covers the whole batch.

        for x, y in lz.distributed.parallel(loader, model):
            ...

    The models, and any loose parameters, start with rank 0's values. `reduction` says whether the
    loss is a mean or a sum over the samples.
    """
    if holds_samples(data) or not isinstance(data, Iterable) or isinstance(data, Module):
        raise TypeError("parallel: the first argument is a DataLoader or an iterable of batches.")
    if not models or not all(isinstance(model, Module | Tensor) for model in models):
        raise TypeError("parallel: after the data come the modules or parameters that it trains.")
    if reduction not in ("mean", "sum"):
        raise ValueError(f"parallel: reduction is 'mean' or 'sum', not {reduction!r}.")
    if world_size() == 1:
        return data
    check_same(data)
    kind = _SizedLoop if isinstance(data, Sized) else _Loop
    return kind(data, Replicas(models), reduction == "mean")


class _Loop:
    def __init__(self, data: Any, replicas: Replicas, mean: bool) -> None:
        self.data, self._replicas, self._mean = data, replicas, mean

    def __iter__(self) -> Iterator[Any]:
        if local.tape.on_gradients is not None:
            raise RuntimeError(
                "parallel: another parallel loop has not ended.\n"
                "  fix: make one of both, as in parallel(zip(first, second), model)."
            )
        randomness.agree(self.data)
        for step, batch in enumerate(shares(self.data)):
            count = size_of(batch)
            with self._averaging(count), randomness.apart(step):
                yield _or_stand_in(batch, count)

    @contextmanager
    def _averaging(self, count: int) -> Iterator[None]:
        """Come between a backward pass and `grad`, so that even clipping sees the whole batch."""

        def average(grads: dict[Any, Tensor], create_graph: bool) -> None:
            if world_size() > 1:
                if create_graph:
                    raise RuntimeError("parallel: for create_graph=True, use lz.autograd.grad.")
                self._replicas.average(grads, count, self._mean, weight())

        def weight() -> Tensor | None:
            """That of this share's labels, if the only loss so far was a mean over those."""
            losses = [note for note in notes if note.loss.requires_grad]
            notes.clear()
            return weight_of_labels(losses[0]) if count and len(losses) == 1 else None

        notes: list[Note] = []
        tape, own = local.tape, vars(listener)  # an abandoned loop may be closed by another thread
        try:
            tape.on_gradients, own["notes"] = average, notes
            yield
        finally:
            tape.on_gradients = own["notes"] = None


class _SizedLoop(_Loop):
    def __len__(self) -> int:
        return len(self.data)


def _or_stand_in(batch: Any, count: int) -> Any:
    """Few models take an empty batch. The last rank's share is never empty, so it stands in."""
    if not ranks.anyone("the next batch", count == 0):
        return batch
    stand_in = ranks.sent_by(world_size() - 1, "the next batch", lambda: batch)
    return batch if count else stand_in
