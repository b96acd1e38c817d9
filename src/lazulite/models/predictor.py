"""A network with everything that it takes to answer for a user's files, kept in one file."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any
from warnings import warn

import numpy as np

from lazulite.files.saving import FilePath, FormatError, load, load_metadata, save
from lazulite.models.architectures import Architecture
from lazulite.models.processing import Array, Classes, Inputs, TableInputs, Target
from lazulite.models.records import check_range, parse
from lazulite.ops.creation import zeros
from lazulite.report import summary
from lazulite.train import predict

VERSION = 1
MAX_DESCRIPTION = 8 << 20  # characters of JSON
MAX_ACTIVATIONS = 1 << 28  # that one sample gives, over all layers
_BATCH_ACTIVATIONS = 1 << 23


@dataclass(frozen=True)
class Description:
    """All of a predictor but its weights."""

    architecture: Architecture
    inputs: Inputs
    target: Target

    def __post_init__(self) -> None:
        size = len(json.dumps(asdict(self)))
        check_range("the length of a model's names and settings", size, 0, MAX_DESCRIPTION)


class Predictor:
    """A network between its preprocessing and its class names, as `lazulite train` makes.

        model = lz.models.load_predictor("penguins.safetensors")
        model.predict("new.csv")            # array(["Adelie", "Gentoo", ...])
        model.network                       # an ordinary nn.Module

    For a model of tables, the data is a table's file, a `Table`, a data frame or a dictionary of
    lists. For one of images, it is a path or Pillow image, or a list of them.
    """

    def __init__(self, description: Description) -> None:
        self.description = description
        self.network = description.architecture.build(description.target.outputs)

    @property
    def classes(self) -> list[str] | None:
        """The name of each output, or None if the model predicts a number."""
        target = self.description.target
        return target.names if isinstance(target, Classes) else None

    @property
    def columns(self) -> dict[str, str] | None:
        """Whether each column that the model reads is a "number", "date" or "text".

        It is None for a model of images.
        """
        inputs = self.description.inputs
        if not isinstance(inputs, TableInputs):
            return None
        return {column.name: column.kind for column in inputs.encoder.columns}

    def predict(self, data: Any) -> Array:
        """The class name or the number for each row or image, in order."""
        return self.answers(data)["prediction"]

    def answers(
        self, data: Any, *, probabilities: bool = False, report: Callable[[str], object] = warn
    ) -> dict[str, Array]:
        """The "prediction" for each row or image and, for a class, its "probability".

        On request, "probabilities" has a column for each class. `report` is given a sentence
        about each doubtful thing in the data.
        """
        if probabilities and self.classes is None:
            raise ValueError("this model predicts a number, so it has no probabilities.")
        with np.errstate(over="ignore"):  # the encoder clips a number that is far out
            parts = list(map(self.description.target.answers, self._scores(data)))
        if not parts:
            raise ValueError("there is no row or image to predict for.")
        names = [name for name in parts[0] if probabilities or name != "probabilities"]
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    def save(self, path: FilePath) -> None:
        """Write the description and the weights to one file, for `load_predictor`."""
        save(self.network, path, {"predictor": VERSION, "description": asdict(self.description)})

    def _scores(self, data: Any) -> Iterator[Array]:
        size = max(_BATCH_ACTIVATIONS // self._activations, 1)
        for batch in self.description.inputs.batches(data, size):
            scores = predict(self.network, batch, batch_size=size)
            if not np.isfinite(scores).all():
                raise ValueError("the model gives NaN or infinity: its weights are damaged.")
            yield scores.astype(np.float64)

    @cached_property
    def _activations(self) -> int:
        """How many numbers a sample takes. This computes nothing, and checks every shape."""
        sample = zeros(1, *self.description.inputs.shape)
        shapes = [shape for row in summary(self.network, sample).rows for shape in row.outputs]
        if shapes[0] != (1, self.description.target.outputs):
            raise ValueError(f"the network gives the shape {shapes[0]} for one sample")
        count = sum(map(math.prod, [sample.shape, *shapes]))
        check_range("the network's activations for one sample", count, 0, MAX_ACTIVATIONS)
        return count


def load_predictor(path: FilePath) -> Predictor:
    """The model that `lazulite train` or `Predictor.save` wrote. It never runs code."""
    with open(path, "rb") as file:
        header = int.from_bytes(file.read(8), "little")
    # Quoting can double the description, and the header lists the tensors too.
    if 3 * MAX_DESCRIPTION < header < os.path.getsize(path):
        raise FormatError(f"{path} has a header of {header:,} bytes, too long for a model's.")
    metadata = load_metadata(path)
    if "predictor" not in metadata:
        raise FormatError(f"{path} holds tensors, but no model that `lazulite train` made.")
    if metadata["predictor"] != VERSION:
        raise FormatError(
            f"{path} is a model of version {metadata['predictor']!r:.20}, and this lazulite reads"
            f" version {VERSION}."
        )
    try:
        model = Predictor(parse(Description, metadata.get("description"), "description"))
        model.network.load_state_dict(load(path))
        _ = model._activations  # which checks the shapes
    except (ValueError, TypeError, RuntimeError) as error:
        raise FormatError(f"{path} is a damaged model: {error!s:.300}") from None
    model.network.eval()
    return model
