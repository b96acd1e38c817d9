"""Sums over the GPUs of a job, by NCCL."""

from __future__ import annotations

from functools import cache
from typing import Any

from lazulite.core.extras import require
from lazulite.core.ir import dtypes
from lazulite.core.recording.values import Value
from lazulite.train import ranks


def add_up(value: Value) -> None:
    """Queue the sum of a dense value over the ranks, in place and in turn with the programs."""
    nccl, driver = _nccl(), value.device.backend.gpu.driver  # type: ignore[attr-defined]
    kind = nccl.NCCL_FLOAT64 if value.spec.dtype is dtypes.float64 else nccl.NCCL_FLOAT32
    address, count = value.stored().address, value.spec.size
    with driver.lock, driver.selected:
        communicator = _communicator(value.device)
        communicator.allReduce(address, address, count, kind, nccl.NCCL_SUM, driver.stream.ptr)


def _nccl() -> Any:
    nccl = require("cupy.cuda.nccl", "cuda")
    if not nccl.available:
        raise ImportError("several GPUs need the NCCL library: pip install 'lazulite[cuda]'")
    return nccl


@cache
def _communicator(device: Any) -> Any:
    """NCCL ties it to the GPU that is selected now, so there is one for each device."""
    nccl = _nccl()
    name = ranks.sent_by(0, "the start of NCCL", nccl.get_unique_id)
    return nccl.NcclCommunicator(ranks.world_size(), name, ranks.rank())
