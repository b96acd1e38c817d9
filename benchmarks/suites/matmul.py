"""Matrix products beside NumPy's, in float32 and under autocast."""

import math

import numpy as np

from benchmarks.harness import Candidates, Options, Turns
from benchmarks.report import print_table

SQUARE = [(n, n, n) for n in (256, 512, 1000, 1024, 2048, 4096)]
SKINNY = [
    (4096, 4096, 256),
    (256, 4096, 4096),
    (4096, 256, 4096),
    (32, 4096, 4096),
    (4096, 4096, 32),
]
SHAPES = SQUARE + SKINNY


def run(options: Options) -> None:
    rows = []
    with Turns(("float32", "numpy", "bfloat16"), options.quick) as turns:
        for shape in SHAPES:
            times = turns.seconds(prepared, *shape).values()
            ours, numpy, narrow = (2e-9 * math.prod(shape) / each[None] for each in times)
            ratios = f"{ours / numpy:.2f}x", f"{narrow / ours:.2f}x"
            rows.append(["x".join(map(str, shape)), f"{ours:.0f}", f"{numpy:.0f}", *ratios])
    header = ["m x k x n", "lazulite", "NumPy", "ratio", "bfloat16 over float32"]
    print_table("Matrix products", "GFLOP/s.", header, rows)


def prepared(kind: str, m: int, k: int, n: int) -> Candidates:
    rng = np.random.default_rng(0)
    a, b = rng.random((m, k), np.float32), rng.random((k, n), np.float32)
    if kind == "numpy":
        return [(None, lambda: a @ b)]

    import lazulite as lz

    lz.manual_seed(0)  # or the earlier shapes would make these sizes symbolic
    x, y = lz.tensor(a), lz.tensor(b)

    @lz.autocast(kind)
    def multiply() -> None:
        lz.sync(x @ y)

    for _ in range(2):  # the first may be interpreted, and the second compiles
        multiply()
    return [(None, multiply)]
