"""The data in tests/fixtures/pytorch-*.pt, which `torch.save(everything(torch), ...)` wrote."""

import argparse
import collections
from pathlib import Path

import numpy as np

TYPES = "bool uint8 int8 int16 int32 int64 uint32 float16 bfloat16 float32 float64"


def everything(lib):
    base = lib.arange(24.0).reshape(2, 3, 4)
    layer = lib.nn.BatchNorm1d(2)
    return {
        "model": layer.state_dict(),
        "types": [lib.tensor([0, 1, 5]).to(getattr(lib, name)) for name in TYPES.split()],
        "views": (base, base.detach(), base[1, :, ::2].T, base[0, 0, 3], base[:1, 1].expand(3, 4)),
        "empty": [lib.zeros(0, 3), lib.zeros(0, dtype=lib.int64)],
        "trained": [layer.weight, lib.ones(1, requires_grad=True)],
        "args": argparse.Namespace(out=Path("a/b"), device=lib.device("cuda:1"), dtype=lib.int8),
        "numpy": [np.float32(0.5), np.arange(6).reshape(2, 3).T, np.array(["é", "bc"]), np.ones(0)],
        "plain": {(1, "a"): {2**70, None}, 1.5: b"\xff", True: base.size(), "": 2j},
        "counts": [collections.Counter("aab"), collections.defaultdict(list, a=[1])],
    }


def described(x):
    """Data of either library, in a form that can be compared."""
    kind = type(x).__name__
    if isinstance(x, dict | argparse.Namespace):
        items = x if isinstance(x, dict) else vars(x)
        return kind, [(key, described(value)) for key, value in items.items()]
    if isinstance(x, list | tuple):
        return kind, list(map(described, x))
    if hasattr(x, "tolist"):
        name = str(x.dtype).rpartition(".")[2]
        return kind, name, tuple(x.shape), x.tolist(), getattr(x, "requires_grad", None)
    return (
        x if isinstance(x, set) else str(x).rpartition(".")[2] if "type" in kind.lower() else str(x)
    )
