"""`lz.export_onnx`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from lazulite.core.extras import require
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.symbolic import ShapeEnv, expect_users_code, is_symbolic, terms_of, value_at
from lazulite.core.lines import location, users_line
from lazulite.core.tensors.tensor import Tensor, spec_of, sync
from lazulite.export.checking import check_repeats, other_step
from lazulite.export.nodes import ExportError
from lazulite.export.recording import Recorded, record_call
from lazulite.export.translation import Guard, Translated, translate
from lazulite.export.writing import Dimensions, serialized
from lazulite.files.atomic import replacing
from lazulite.files.saving import FilePath
from lazulite.nn.modes import evaluating
from lazulite.nn.module import Module, as_input
from lazulite.report.observe import tensors_in

_MISFITS = (ValueError, RuntimeError, IndexError, AssertionError)  # of a size to a model
_TESTS = {">= 0": operator.ge, "== 0": operator.eq, "!= 0": operator.ne}
_RARE = 37  # the hint for a batch, which is seldom equal to another size by chance
_SMALL, _LARGER = range(1, 5), (*range(5, 70), 1018, 10**6 + 3)


def export_onnx(
    model: Module,
    example: Any,
    path: FilePath,
    *,
    fixed_batch: bool = False,
    free_dims: Mapping[int, str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write what `model(example)` computes in eval mode as an ONNX file, for any batch size.

        lz.export_onnx(model, lz.zeros(1, 3, 32, 32), "model.onnx")

    The example is a tensor or an array, or a tuple of arguments. Only shapes and types count. The
    first dimension is the batch, in each argument where it is as long as in the first. `free_dims`
    frees and names others in the same way, as with `{1: "length"}`. What cannot be exported raises
    an `ExportError` that names the operation, and leaves the path as it was. `metadata` becomes
    the file's `metadata_props`.
    """
    onnx = require("onnx", "onnx")
    if not isinstance(model, Module):
        raise TypeError(f"export_onnx: expected a Module, not {type(model).__name__}.")
    caller = _Caller(model, example, {**({} if fixed_batch else {0: "batch"}), **(free_dims or {})})
    with evaluating(model):
        caller.record()  # which shapes the layers, and fills whatever the model caches
        graph = translate(caller.record())
        check_repeats(graph, translate(caller.record()))
        names: dict[int, str] = {}
        try:
            graph, names = _with_free_sizes(caller) if caller.free else (graph, names)
        finally:
            caller.record()  # so that nothing which the model keeps has a symbolic size
    dimensions = [_dimensions(x.spec.shape, names) for x in (*graph.inputs, *graph.outputs)]
    contents = serialized(onnx, type(model).__name__, graph, dimensions, metadata or {})
    with replacing(path) as draft:
        draft.write_bytes(contents)


class _Caller:
    """Calls a model with stand-ins for its example."""

    def __init__(self, model: Module, example: Any, free: dict[int, str]) -> None:
        self.model, self.free = model, free
        self.args = [as_input(model, x) for x in (example if type(example) is tuple else [example])]
        self.specs = {i: spec_of(x) for i, x in enumerate(self.args) if isinstance(x, Tensor)}
        if not self.specs or len(self.specs) != len(list(tensors_in(self.args))):
            raise TypeError(
                "export_onnx: the example is a tensor or an array, or a tuple of arguments with"
                " those among them, and none inside a list or dict."
            )
        self.shape = next(iter(self.specs.values())).shape
        for dim, name in free.items():
            if dim not in range(len(self.shape)):
                raise ExportError(f"export_onnx: the example has no {name} dimension.{_fix(dim)}")
        sync()

    def record(self, sizes: Sequence[int] = ()) -> Recorded:
        """With other sizes for the free dimensions, if any are given."""
        new = {(dim, self.shape[dim]): size for dim, size in zip(self.free, sizes, strict=False)}
        specs = {
            i: Spec(tuple(new.get(each, each[1]) for each in enumerate(x.shape)), x.dtype)
            for i, x in self.specs.items()
        }
        return record_call(self.model, self.args, specs)


def _fix(dim: int) -> str:
    option = f"leave {dim} out of free_dims" if dim else "pass fixed_batch=True"
    return f"\n  fix: to export for the example's size alone, {option}."


def _with_free_sizes(caller: _Caller) -> tuple[Translated, dict[int, str]]:
    """The translation with a symbol for each free dimension, and their names by their ids."""
    dims, names = list(caller.free), list(caller.free.values())
    hints = [caller.shape[dim] if dim and caller.shape[dim] > 4 else _RARE + dim for dim in dims]
    env = ShapeEnv(hints, range(len(hints)))
    expect_users_code()

    def refusal(position: int, problem: str) -> ExportError:
        return ExportError(f"export_onnx: the model {problem}{_fix(dims[position])}")

    def at(position: int, size: int) -> list[int]:
        return [*hints[:position], size, *hints[position + 1 :]]

    special = set(itertools.product(range(len(dims)), _SMALL))

    def limits() -> list[Guard]:
        """The guards that some larger sizes fail. A batch may have none."""
        found = []
        for (size, test), position in itertools.product(list(env.guards), range(len(dims))):
            tried = (*_LARGER, max(abs(terms_of(size).get((), 0)), _LARGER[0]))
            fails = [n for n in tried if not _TESTS[test](value_at(size, at(position, n)), 0)]
            pinned = not is_symbolic(env.solved(env.given[position]))
            if test == "!= 0":  # a shortcut, perhaps the library's, so these sizes are tried
                special.update((position, n) for n in fails[:4])
            elif fails and (pinned or not dims[position]):
                what = f"{names[position]} of {fails[0]} than for one of {hints[position]}"
                raise refusal(
                    position, f"does other work for a {what}, at {env.guards[size, test]}."
                )
            elif fails:
                found.append((size, test, f"the model was not exported for this {names[position]}"))
        return found

    def attempt(symbols: list[int]) -> tuple[Recorded, Translated, list[int]]:
        recorded = caller.record(symbols)
        return recorded, translate(recorded, dims, limits), symbols

    try:
        env.locate = lambda: location(*users_line())
        general, graph, symbols = env.settled(attempt)
    except ExportError:
        raise
    except _MISFITS as error:
        raise refusal(0, f"fails for a {names[0]} of {hints[0]}: {error}") from error
    for position, size in sorted(special):
        try:
            plain = caller.record(at(position, size))
        except ExportError:
            raise
        except _MISFITS:
            continue  # the model has no result at this size for the file to differ from
        if step := other_step(general, plain, at(position, size)):
            raise refusal(
                position, f"does other work for a {names[position]} of {size}, at {step}."
            )
    return graph, dict(zip(map(id, symbols), names, strict=True))


def _dimensions(shape: Shape, names: dict[int, str]) -> Dimensions:
    return [names.get(id(size)) if is_symbolic(size) else size for size in shape]
