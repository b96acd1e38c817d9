"""Which numbers of a kernel are baked in, so that changing sizes do not keep the compiler busy.

The first instance of a structure has them all baked in. One that differs from it gets a variant
that reads the differing numbers at run time, and that then serves all further sizes.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence

from lazulite.backends.cpu import jit
from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.target import Target
from lazulite.core.cache import Cache

Pattern = tuple[int | None, ...]

_MOST_VARIANTS = 64  # of one structure: machine code is never unloaded
_variants: Cache[Kernel, tuple[Kernel, list[Pattern]]] = Cache(20_000)


def _entry(kernel: Kernel) -> tuple[Kernel, list[Pattern]]:
    return _variants.get(kernel) or _variants.put(kernel, (kernel, []))


def shared(kernel: Kernel) -> Kernel:
    """An equal kernel that other programs hold too."""
    return _entry(kernel)[0]


def pattern_for(kernel: Kernel, numbers: Pattern, exact: bool = False) -> Pattern:
    """The numbers, with None for those to read at run time, as the symbolic ones have already.

    `exact` asks for no more of those.
    """
    known = _entry(kernel)[1]
    common = [tuple(a if a == b else None for a, b in zip(p, numbers, strict=True)) for p in known]
    fitting = [pattern for pattern, same in zip(known, common, strict=True) if pattern == same]
    best = min(fitting or common or [numbers], key=lambda pattern: pattern.count(None))
    if exact and len(known) < _MOST_VARIANTS:
        best = numbers
    elif not fitting and len(known) >= _MOST_VARIANTS:
        best = (None,) * len(numbers)
    if best not in known:
        known.append(best)
    return best


def start(kernels: Sequence[tuple[Kernel, Pattern]], target: Target) -> Callable[[], list[int]]:
    """Begin to compile kernels. Returns a function that waits for the address of each."""
    distinct = {
        each: (
            hashlib.blake2b(repr(each).encode(), digest_size=20).hexdigest(),
            functools.partial(_emit, *each),
        )
        for each in dict.fromkeys(kernels)
    }
    requests = [distinct[each] for each in kernels]
    jit.start(requests, target)
    return functools.partial(jit.load_many, requests, target)


def _emit(kernel: Kernel, pattern: Pattern) -> str:
    from lazulite.compiler.codegen.llvm.tiled import emit  # a warm start never needs the emitter

    return emit(kernel, pattern)
