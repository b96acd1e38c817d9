"""`vmap`: a function of one sample, as a function of a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.record import Composite, record_on
from lazulite.core.recording.grad_mode import is_grad_enabled
from lazulite.core.tensors.history import Custom, GradNode, output_of
from lazulite.core.tensors.tensor import Tensor, current_value, history_of
from lazulite.ops.arguments import axis
from lazulite.ops.batching import batched
from lazulite.ops.complex_tensor import ComplexTensor, as_real
from lazulite.ops.generators import remapping_keys
from lazulite.ops.joining import cat
from lazulite.ops.promotion import cast
from lazulite.ops.random import bits_from
from lazulite.ops.tracer import Tracer
from lazulite.ops.trees import leaves, refilled, spread_over


@Composite
def _keys(key: Tensor, *, shape: Shape) -> Tensor:
    return cast(bits_from(key, shape, 63), dtypes.weak_int)


def _refuse_gradient(node: GradNode, grads: Any) -> NoReturn:
    raise RuntimeError(
        "backward: cannot pass through an autograd.Function or a checkpoint inside vmap.\n"
        "  fix: take the gradient inside vmap, or give a `@composite` the rule."
    )


class _Mapping:
    """One call of a function on a batch."""

    def __init__(self, tracer: Tracer, size: int, randomness: str) -> None:
        self.tracer, self.size, self.randomness = tracer, size, randomness
        self.batches: dict[int, Tensor] = {}  # by position among the tracer's sources
        self.arguments: list[tuple[Tensor, Any, Tensor]] = []

    def member(self, batch: Tensor) -> Tensor:
        """The placeholder for one of a batch, along its first dimension."""
        if isinstance(batch, ComplexTensor):
            return ComplexTensor(self.member(batch.parts))
        self.batches[len(self.tracer.sources)] = batch.clone()  # as it is now
        x = self.tracer.placeholder(Spec(tuple(batch.shape)[1:], batch.dtype), batch.requires_grad)
        self.arguments.append((x, current_value(x), batch))
        return x

    def key(self, key: Any) -> Any:
        if self.randomness == "error":
            raise RuntimeError(
                "vmap: the function draws random numbers, as dropout does in training.\n"
                '  fix: pass randomness="different" for each sample to get its own, or "same".'
            )
        if self.randomness == "same":
            return key
        return self.member(record_on(self.tracer.device, _keys, (key,), {"shape": (self.size,)}))

    def results(self, outputs: list[Tensor]) -> list[Tensor]:
        """The batch for each output. Writes to the arguments reach their batches too."""
        written = [
            (x, batch) for x, value, batch in self.arguments if current_value(x) is not value
        ]
        wanted = [*outputs, *(x for x, _ in written)]
        traced = [y for y in wanted if self.tracer.owns(y)]
        found = iter(self._computed(traced) if traced else ())
        results = [
            next(found) if self.tracer.owns(y) else y.expand(self.size, *y.shape) for y in wanted
        ]
        for (_, batch), new in zip(written, results[len(outputs) :], strict=True):
            batch.copy_(new)
        return results[: len(outputs)]

    def _computed(self, outputs: list[Tensor]) -> list[Tensor]:
        op, operands = self.tracer.operation(outputs)
        mapped = tuple([i in self.batches for i in range(len(operands))])
        results = batched(op, mapped, self.size)(
            *map(self.batches.get, range(len(operands)), operands)
        )
        origins = [history_of(result) for result in results]
        if self.tracer.opaque and is_grad_enabled():
            parents = [*self.tracer.opaque, *filter(None, map(history_of, self.batches.values()))]
            refusal = GradNode(
                Custom(_refuse_gradient, len(results)), [*parents, *filter(None, origins)]
            )
            origins = [output_of(refusal, i) for i in range(len(results))]
        return [
            Tensor(current_value(result), origin if y.requires_grad else None)
            for y, result, origin in zip(outputs, results, origins, strict=True)
        ]


def _run(
    function: Callable[..., Any], args: Any, items: list[Any], dims: list[Any], randomness: str
) -> tuple[Any, list[Any]]:
    """The nest of the outputs, and each one's batch. Each of `items` that has a dim is a batch."""
    first = next(x for x, dim in zip(items, dims, strict=True) if dim is not None)
    with Tracer("vmap", first.device) as tracer:
        mapping = _Mapping(tracer, len(first), randomness)
        members = [x if d is None else mapping.member(x) for x, d in zip(items, dims, strict=True)]
        with remapping_keys(mapping.key):
            output = function(*refilled(args, members))
        if not all(isinstance(y, Tensor) for y in leaves(output)):
            raise TypeError("vmap: the function must return tensors, or nests of them.")
        nest = refilled(output, [tracer.owns(as_real(y)) for y in leaves(output)])
        parts = mapping.results([*map(as_real, leaves(output))])
        pairs = zip(parts, [y.dtype.is_complex for y in leaves(output)], strict=True)
        results = [ComplexTensor(y) if is_complex else y for y, is_complex in pairs]
        del output  # or the function's own tensors would seem to outlive it
    return nest, results


def _batch_first(x: Any, dim: Any) -> Any:
    if dim is None:
        return x
    if not isinstance(x, Tensor) or not x.ndim:
        found = "a 0-d tensor" if isinstance(x, Tensor) else f"a {type(x).__name__}"
        raise ValueError(f"vmap: cannot map over {found}.\n  fix: give it None in `in_dims`.")
    return x.movedim(dim, 0) if axis("vmap", dim, x.shape) else x


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that applies `func` to each slice of its arguments, and stacks the results.

    `in_dims` and `out_dims` give the dimension for each tensor, or None for one that is shared.
    The Python runs once, and becomes one batched operation; or one for each `chunk_size` slices.

    >>> vmap(lz.dot, in_dims=(0, None))(lz.ones(4, 3), lz.ones(3))
    tensor([3., 3., 3., 3.])
    """
    if randomness not in ("error", "different", "same"):
        raise ValueError(f'vmap: randomness is "error", "different" or "same", not {randomness!r}.')
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size must be positive, not {chunk_size}.")

    @functools.wraps(func, updated=())
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        dims = spread_over("vmap: in_dims", in_dims, args)
        items = list(map(_batch_first, leaves(args), dims))
        sizes = {len(x) for x, dim in zip(items, dims, strict=True) if dim is not None}
        if len(sizes) != 1:
            raise ShapeError(f"vmap: needs batches of one size to map over, not {sorted(sizes)}.")
        (size,), function = sizes, functools.partial(func, **kwargs)
        if chunk_size is None or size <= chunk_size or randomness == "same":
            nest, results = _run(function, args, items, dims, randomness)
        else:
            chunks = [
                _run(function, args, _chunk(items, dims, start, chunk_size), dims, randomness)
                for start in range(0, size, chunk_size)
            ]
            nest = chunks[0][0]
            results = [cat(parts) for parts in zip(*(found for _, found in chunks), strict=True)]
        alone = isinstance(nest, bool) and isinstance(out_dims, tuple) and len(out_dims) == 1
        places = spread_over("vmap: out_dims", out_dims[0] if alone else out_dims, nest)
        return refilled(nest, map(_placed, results, places, leaves(nest)))

    return vectorized


def _chunk(items: Sequence[Any], dims: Sequence[Any], start: int, size: int) -> list[Any]:
    return [x if d is None else x[start : start + size] for x, d in zip(items, dims, strict=True)]


def _placed(batch: Tensor, dim: int | None, varies: bool) -> Tensor:
    if dim is None and varies:
        raise ValueError("vmap: out_dims is None for a result that differs from slice to slice.")
    return batch[0] if dim is None else batch.movedim(0, dim) if dim else batch
