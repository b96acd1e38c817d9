"""`lz.export_onnx`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lazulite.core.extras import require
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.tensors.tensor import Tensor, spec_of, sync
from lazulite.export.batch import FIX, SIZES, check_same, check_same_steps, merged
from lazulite.export.nodes import ExportError
from lazulite.export.recording import Recorded, record_call
from lazulite.export.translation import Translated, translate
from lazulite.export.writing import Dimensions, serialized
from lazulite.files.atomic import replacing
from lazulite.files.saving import FilePath
from lazulite.nn.modes import evaluating
from lazulite.nn.module import Module, as_input
from lazulite.report.observe import tensors_in

_MISFITS = (ValueError, RuntimeError, IndexError, AssertionError)  # of a batch's size to a model


def export_onnx(
    model: Module,
    example: Any,
    path: FilePath,
    *,
    fixed_batch: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write what `model(example)` computes in eval mode as an ONNX file, for any batch size.

        lz.export_onnx(model, lz.zeros(1, 3, 32, 32), "model.onnx")

    The example is a tensor or an array, or a tuple of arguments. Only shapes and types count. The
    first dimension is the batch, in each argument where it is as long as in the first. What cannot
    be exported raises an `ExportError` that names the operation, and leaves the path as it was.
    `metadata` becomes the file's `metadata_props`.
    """
    onnx = require("onnx", "onnx")
    if not isinstance(model, Module):
        raise TypeError(f"export_onnx: expected a Module, not {type(model).__name__}.")
    caller = _Caller(model, example)
    with evaluating(model):
        caller.record()  # which shapes the layers, and fills whatever the model caches
        graphs = [translate(caller.record())]
        check_same(graphs[0], translate(caller.record()), sizes=None)
        if not fixed_batch:
            graphs = _at_each_size(caller)
    shapes = [[x.spec.shape for x in (*graph.inputs, *graph.outputs)] for graph in graphs]
    dimensions = list(map(_dimensions, zip(*shapes, strict=True)))
    graph = graphs[0] if fixed_batch else merged(graphs)
    contents = serialized(onnx, type(model).__name__, graph, dimensions, metadata or {})
    with replacing(path) as draft:
        draft.write_bytes(contents)


class _Caller:
    """Calls a model with stand-ins for its example."""

    def __init__(self, model: Module, example: Any) -> None:
        self.model = model
        self.args = [as_input(model, x) for x in (example if type(example) is tuple else [example])]
        self.specs = {i: spec_of(x) for i, x in enumerate(self.args) if isinstance(x, Tensor)}
        if not self.specs or len(self.specs) != len(list(tensors_in(self.args))):
            raise TypeError(
                "export_onnx: the example is a tensor or an array, or a tuple of arguments with"
                " those among them, and none inside a list or dict."
            )
        self.batch = next(iter(self.specs.values())).shape[:1]
        sync()

    def record(self, size: int | None = None) -> Recorded:
        specs = {
            i: Spec((size, *x.shape[1:]), x.dtype) if size and x.shape[:1] == self.batch else x
            for i, x in self.specs.items()
        }
        return record_call(self.model, self.args, specs)


def _at_each_size(caller: _Caller) -> list[Translated]:
    if not caller.batch:
        raise ExportError(f"export_onnx: the example has no batch dimension.\n{FIX}")
    recordings: list[Recorded] = []
    graphs: list[Translated] = []
    for size in SIZES:
        try:
            recordings.append(caller.record(size))
        except _MISFITS as error:
            message = f"export_onnx: the model fails for a batch of {size}: {error}\n{FIX}"
            raise ExportError(message) from error
        graphs.append(translate(recordings[-1]))
        if size != SIZES[0]:
            check_same(graphs[0], graphs[-1], (SIZES[0], size))
    for size in {*range(SIZES[0]), *caller.batch} - {0, *SIZES}:
        try:
            check_same_steps(recordings, caller.record(size), size)
        except ExportError:
            raise
        except _MISFITS:
            continue  # the model has no result at this size for the file to differ from
    return graphs


def _dimensions(shapes: Sequence[Shape]) -> Dimensions:
    """One shape, from what it is for each batch size."""
    return [
        sizes[0] if len(set(sizes)) == 1 else "batch" if sizes == SIZES else None
        for sizes in zip(*shapes, strict=True)
    ]
