"""Taking a module's state out, and putting it back whole or not at all."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor, sync
from lazulite.nn.parameter import (
    Unshaped,
    UnshapedError,
    describe,
    fits,
    pattern_of,
    snapshot,
)


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def views_of(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    unshaped = [key for key, x in tensors.items() if isinstance(x, Unshaped)]
    if unshaped:
        raise UnshapedError(
            f"state_dict: these parameters have no shape yet: {', '.join(unshaped)}.\n"
            "  fix: call the model once, or give those layers their input sizes."
        )
    return {key: views.detached(x) for key, x in tensors.items()}


def load(
    name: str, targets: Mapping[str, Tensor], saved: Mapping[str, Any], strict: bool
) -> IncompatibleKeys:
    if not isinstance(saved, Mapping):
        raise TypeError(f"load_state_dict: expected a dict of tensors, not {type(saved).__name__}.")
    keys = IncompatibleKeys(
        [key for key in targets if key not in saved], [key for key in saved if key not in targets]
    )
    problems = [f"{key}: missing" for key in keys.missing_keys if strict]
    problems += [f"{key}: not in the model" for key in keys.unexpected_keys if strict]
    # By identity, so that tied parameters are written once.
    writes: dict[int, tuple[str, Tensor, Tensor]] = {}
    for key, target in targets.items():
        if key not in saved:
            continue
        source, pattern = saved[key], pattern_of(target)
        if not isinstance(source, Tensor | np.ndarray | np.generic):
            problems.append(f"{key}: a {type(source).__name__}, not a tensor")
        elif not fits(source.shape, pattern):
            problems.append(f"{key}: shape {source.shape}, but the model has {describe(pattern)}")
        else:
            new = snapshot(source, target.dtype, target.device)
            first, _, kept = writes.setdefault(id(target), (key, target, new))
            if not _same(new, kept):
                problems.append(f"{key}: differs from {first}, to which it is tied")
    if problems:
        raise RuntimeError(
            "\n  ".join(
                [f"load_state_dict: this does not fit {name}, which is unchanged.", *problems]
            )
        )

    sync(*(source for *_, source in writes.values()))  # whatever can fail does so before any write
    with no_grad():
        for _, target, source in writes.values():
            if isinstance(target, Unshaped):
                target.take(source)
            else:
                views.assign(target, source)
    return keys


def _same(a: Tensor, b: Tensor) -> bool:
    if a._current() is b._current():
        return True
    return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())
