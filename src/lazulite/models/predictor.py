"""A network with everything that it takes to answer for a user's files, kept in one file."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np

from lazulite import nn
from lazulite.data.encoder import migrated
from lazulite.data.features import Report
from lazulite.files.saving import FilePath, FormatError, load, load_metadata, save
from lazulite.models.architectures import CLASSIFIERS, Architecture, Classifier, Tabular
from lazulite.models.processing import (
    Array,
    Classes,
    ImageInputs,
    Inputs,
    TableInputs,
    Target,
    outputs_of,
)
from lazulite.models.records import check_range, parse
from lazulite.report import summary

VERSION = 2
MAX_DESCRIPTION = 32 << 20  # characters of JSON
MAX_ACTIVATIONS = 1 << 28  # that one sample gives, over all layers
_BATCH_ACTIVATIONS = 1 << 23


@dataclass(frozen=True)
class Description:
    """All of a predictor but its weights."""

    architecture: Architecture
    inputs: Inputs
    target: Target

    def __post_init__(self) -> None:
        size = len(json.dumps(self, default=_fields))
        check_range("the length of a model's names and settings", size, 0, MAX_DESCRIPTION)
        tokens = self.inputs.encoder.vocabulary if isinstance(self.inputs, TableInputs) else 0
        if tokens != getattr(self.architecture, "vocabulary", 0):
            raise ValueError("the network and its inputs have different vocabularies")

    def to_dict(self) -> dict[str, Any]:
        """As plain data for JSON."""
        return json.loads(json.dumps(self, default=_fields))


def _fields(record: Any) -> dict[str, Any]:
    """One level of `dataclasses.asdict`, which is slow to copy a large vocabulary."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


class Predictor:
    """A network between its preprocessing and its class names, as `lazulite train` makes.

        model = lz.models.load_predictor("penguins.safetensors")
        model.predict("new.csv")            # array(["Adelie", "Gentoo", ...])
        model.network                       # an ordinary nn.Module

    For a model of tables, the data is a table's file, a `Table`, a data frame, a dictionary of
    lists, a list of records or one record. For one of images, it is a path, a file's bytes or a
    Pillow image, a list of those, or a folder.
    """

    def __init__(self, description: Description, network: nn.Module | None = None) -> None:
        self.description = description
        outputs = description.target.outputs
        self.network = description.architecture.build(outputs) if network is None else network

    @property
    def classes(self) -> list[Any] | None:
        """Each output's class, in the target's own type, or None if the model predicts a number."""
        target = self.description.target
        return target.labels if isinstance(target, Classes) else None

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
        """The class or the number for each row or image, in order."""
        return self.answers(data)["prediction"]

    def answers(
        self, data: Any, *, probabilities: bool = False, report: Report = warn
    ) -> dict[str, Array]:
        """The "prediction" for each row or image and, for a class, its "probability".

        On request, "probabilities" has a column for each class. A folder also gives each "file".
        `report` is given a sentence on each thing that the user should know: skipped lines, unseen
        categories, new gaps, and a folder's damaged photos, whose prediction is None.
        """
        if probabilities and self.classes is None:
            raise ValueError("this model predicts a number, so it has no probabilities.")
        size, parts = max(_BATCH_ACTIVATIONS // self._activations, 1), []
        with np.errstate(over="ignore"):  # the encoder clips a number that is far out
            for batch in self.description.inputs.batches(data, size, report):
                part = self.description.target.answers(self.scores(batch.arrays))
                if not probabilities:
                    part.pop("probabilities", None)
                for row in batch.damaged:
                    for column in part.values():
                        column[row] = None if column.dtype == object else np.nan
                parts.append(part | ({"file": np.array(batch.files)} if batch.files else {}))
        if not parts:
            raise ValueError("there is no row or image to predict for.")
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def scores(self, arrays: Sequence[Any]) -> Array:
        """The network's output for inputs that are already encoded, as float64."""
        scores = outputs_of(self.network, arrays)
        if not np.isfinite(scores).all():
            raise ValueError("the model gives NaN or infinity: its weights are damaged.")
        return scores.astype(np.float64)

    def save(self, path: FilePath) -> None:
        """Write the description and the weights to one file, for `load_predictor`."""
        save(self.network, path, {"predictor": VERSION, "description": self.description.to_dict()})

    @cached_property
    def _activations(self) -> int:
        """How many numbers a sample takes. This computes nothing, and checks every shape."""
        sample = self.description.inputs.example()
        shapes = [shape for row in summary(self.network, *sample).rows for shape in row.outputs]
        if shapes[0] != (1, outputs := self.description.target.outputs):
            raise ValueError(f"the network gives the shape {shapes[0]} for one sample")
        count = sum(map(math.prod, [*(x.shape for x in sample), *shapes]))
        if isinstance(layers := self.description.architecture, Tabular):  # these are no modules
            count += layers.members * sum(layers.widths) + sample[-1].numel() * outputs
        check_range("the network's activations for one sample", count, 0, MAX_ACTIVATIONS)
        return count


def load_predictor(path: FilePath) -> Predictor:
    """The model that `lazulite train` or `Predictor.save` wrote. It never runs code.

    It also takes a folder from an `ImageClassifier`'s `save`.
    """
    if os.path.isdir(path):
        return _from_classifier(Path(path))
    with open(path, "rb") as file:
        header = int.from_bytes(file.read(8), "little")
    # Quoting can double the description, and the header lists the tensors too.
    if 3 * MAX_DESCRIPTION < header < os.path.getsize(path):
        raise FormatError(f"{path} has a header of {header:,} bytes, too long for a model's.")
    metadata = load_metadata(path)
    if "predictor" not in metadata:
        raise FormatError(f"{path} holds tensors, but no model that `lazulite train` made.")
    if metadata["predictor"] not in (1, VERSION):
        raise FormatError(
            f"{path} is a model of version {metadata['predictor']!r:.20}, and this lazulite reads"
            f" versions 1 to {VERSION}."
        )
    try:
        description = metadata.get("description")
        if metadata["predictor"] == 1:
            description = _from_version_1(description)
        model = Predictor(parse(Description, description, "description"))
        model.network.load_state_dict(load(path))
        _ = model._activations  # which checks the shapes
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise FormatError(f"{path} is a damaged model: {error!s:.300}") from None
    model.network.eval()
    return model


def _from_version_1(description: Any) -> Any:
    """The same model in today's format. Its classes stay text, and its images 8 bits."""
    if not isinstance(description, dict):
        return description
    inputs, target = description["inputs"], description["target"]
    if inputs["kind"] == "table":
        inputs = inputs | {"encoder": migrated(inputs["encoder"]), "unnamed": []}
    else:
        inputs = inputs | {"resize": "fit", "bits": 8}
    target = target | {"values": []} if target["kind"] == "classes" else target
    return description | {"inputs": inputs, "target": target}


def _from_classifier(folder: Path) -> Predictor:
    """The folder does not name its network, so that is known by the names of its weights."""
    path = folder / "model.safetensors"
    if not path.is_file() or "labels" not in load_metadata(path):
        raise FormatError(f"{folder} is a folder, but not one that a classifier's `save` wrote.")
    keys = load(path).keys()
    for name, published in CLASSIFIERS.items():
        candidate = published.build()
        candidate.new_head(1)
        if candidate.state_dict(keep_vars=True).keys() == keys:
            network = published.load(folder, None)
            size, mean, std, squash = astuple(network.preprocess)
            inputs = ImageInputs(size, [*mean], [*std], "squash" if squash else "crop")
            return Predictor(
                Description(Classifier(name), inputs, Classes(network.labels)), network
            )
    raise FormatError(f"{folder} holds none of the networks {', '.join(CLASSIFIERS)}.")
