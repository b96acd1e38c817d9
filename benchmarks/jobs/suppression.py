"""Non-maximum suppression of 200 boxes."""

import numpy as np

from benchmarks.jobs.framework import lib


def job(rng):
    while True:
        corners = lib.tensor(rng.random((200, 2), dtype=np.float32))
        boxes, kept = lib.cat([corners, corners + 0.15], 1), []
        left = lib.tensor(rng.random(200, dtype=np.float32)).argsort(descending=True)
        while left.numel():
            best, rest = left[0].item(), left[1:]
            kept.append(best)
            low = lib.maximum(boxes[best, :2], boxes[rest, :2])
            high = lib.minimum(boxes[best, 2:], boxes[rest, 2:])
            shared = (high - low).clamp(min=0).prod(1)
            left = rest[shared / (2 * 0.15**2 - shared) < 0.3]
        yield len(kept)
