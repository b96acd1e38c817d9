"""How a user's rows or photos become a network's input, and how its output becomes an answer."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

import lazulite as lz
from lazulite import nn
from lazulite.data import (
    Compose,
    DeepImage,
    Normalize,
    Table,
    TableEncoder,
    ToTensor,
    default_collate,
    find_images,
    read_table,
)
from lazulite.data.features import Hashed, Report
from lazulite.data.table import as_table
from lazulite.models.photos import Preprocess, is_one, read_photo
from lazulite.models.records import check_range
from lazulite.nn.modes import evaluating

Array = np.ndarray[Any, Any]

MAX_CLASSES = 100_000


class Batch(NamedTuple):
    arrays: tuple[Any, ...]  # the network's arguments
    files: Sequence[str] = ()  # if the data is a folder
    damaged: Sequence[int] = ()  # the rows whose files could not be read


def outputs_of(network: nn.Module, arrays: Sequence[Any], batch_size: int = 4096) -> Array:
    """What a network gives in eval mode, for arguments that have a row for each sample."""
    starts = range(0, len(arrays[0]), batch_size)
    with evaluating(network), lz.no_grad():
        batches = ([x[start : start + batch_size] for x in arrays] for start in starts)
        return np.concatenate([network(*batch).numpy() for batch in batches])


@dataclass(frozen=True)
class TableInputs:
    """The rows of a table's file, or of anything that `TableEncoder` takes."""

    encoder: TableEncoder
    # If the training file had no header, the names that its columns got, without the target's.
    unnamed: list[str] = field(default_factory=list)
    kind: Literal["table"] = "table"

    def __post_init__(self) -> None:
        check_range("the number of features", len(self.encoder.dense_features), 1, 1_000_000)

    def example(self) -> list[lz.Tensor]:
        """Arguments for the network that have the shapes and types of one row's."""
        sparse = [column for column in self.encoder.columns if column.vocabulary]
        length = sum(column.length if isinstance(column, Hashed) else 1 for column in sparse)
        tokens = [lz.zeros(1, length, dtype=lz.int32), lz.zeros(1, length)] if length else []
        return [lz.zeros(1, len(self.encoder.dense_features)), *tokens]

    def read(self, path: str | os.PathLike[str], **options: Any) -> Table:
        """A file's table. The model's own column names settle whether it has a header."""
        table = read_table(path, **options)
        if "header" not in options and not self._fits(table):
            with suppress(ValueError):
                other = read_table(path, **options, header=not table.named)
                table = other if self._fits(other) else table
        if table.named or not self.unnamed or len(table.names) == len(self.unnamed) + 1:
            return table
        if len(table.names) != len(self.unnamed):
            raise ValueError(
                f"{path} has {len(table.names)} columns and no header, but the model was trained"
                f" on {len(self.unnamed)} and a target."
            )
        return table.renamed(self.unnamed)

    def batches(self, data: Any, size: int, report: Report) -> Iterator[Batch]:
        table = self.read(data) if isinstance(data, str | os.PathLike) else as_table(data)
        for note in table.notes:
            report(note)
        table = table.with_missing(self.encoder.missing)
        self.encoder.check(table, report)
        for start in range(0, len(table), size):
            yield Batch(self.encoder.encode(table.take(slice(start, start + size))))

    def _fits(self, table: Table) -> bool:
        if self.unnamed and not table.named:
            return True
        return all(column.name in table for column in self.encoder.columns)


@dataclass(frozen=True)
class ImageInputs:
    """Each photo at `size` pixels a side, normalised by channel.

    "fit" cuts out the central square and then resizes it. "crop" and "squash" are the two ways of
    `Preprocess`. `bits` is the depth of the training images.
    """

    size: int
    mean: list[float]
    std: list[float]
    resize: Literal["fit", "crop", "squash"] = "fit"
    bits: Literal[8, 16] = 8
    kind: Literal["image"] = "image"

    def __post_init__(self) -> None:
        check_range("the size of an image", self.size, 8, 1024)
        if len(self.mean) != 3 or len(self.std) != 3:
            raise ValueError("images need three means and three deviations")
        for mean, std in zip(self.mean, self.std, strict=True):
            check_range("a channel's mean", mean, 0, 1)
            check_range("a channel's deviation", std, 1e-6, 1)

    @property
    def to_tensor(self) -> Compose:
        return Compose([ToTensor(), Normalize(self.mean, self.std)])

    def example(self) -> list[lz.Tensor]:
        """Arguments for the network that have the shapes and types of one photo's."""
        return [lz.zeros(1, 3, self.size, self.size)]

    def square(self, image: Any) -> Any:
        if self.resize != "fit":
            return Preprocess(self.size, (), (), self.resize == "squash").square(image)
        if self.bits == 8 and isinstance(image, DeepImage):
            image = image.in_8_bits()
        return ImageOps.fit(image, (self.size, self.size))

    def batches(self, data: Any, size: int, report: Report) -> Iterator[Batch]:
        is_folder = isinstance(data, str | os.PathLike) and os.path.isdir(data)
        photos = find_images(data) if is_folder else [data] if is_one(data) else list(data)
        to_tensor, unlike = self.to_tensor, 0
        for start in range(0, len(photos), size):
            chosen, tensors, damaged = photos[start : start + size], [], []
            for row, photo in enumerate(chosen):
                try:
                    image = read_photo(photo)
                    unlike += isinstance(image, DeepImage) != (self.bits == 16)
                except (ValueError, OSError) as error:
                    if not is_folder:
                        raise
                    report(str(error))
                    damaged.append(row)
                    image = Image.new("RGB", (self.size, self.size))
                tensors.append(to_tensor(self.square(image)))
            yield Batch((default_collate(tensors),), chosen if is_folder else (), damaged)
        if unlike and self.resize == "fit":
            report(
                f"The model learnt from images of {self.bits} bits, but {unlike:,} of these"
                f" {len(photos):,} have {24 - self.bits}"
            )


@dataclass(frozen=True)
class Classes:
    """An output for each class. The answer is the class of the highest."""

    names: list[str]  # as the training data wrote them
    values: list[bool | int | float] = field(default_factory=list)  # unless they are text
    kind: Literal["classes"] = "classes"

    def __post_init__(self) -> None:
        check_range("the number of classes", len(self.names), 2, MAX_CLASSES)
        if len(self.values) not in (0, len(self.names)):
            raise ValueError("each class needs a value, or none does")

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def labels(self) -> list[Any]:
        return self.values or self.names

    def answers(self, scores: Array) -> dict[str, Array]:
        odds = np.exp(scores - scores.max(1, keepdims=True))
        shares = odds / odds.sum(1, keepdims=True)
        labels = np.array(self.values) if self.values else np.array(self.names, object)
        best = {"prediction": labels[scores.argmax(1)], "probability": shares.max(1)}
        return best | {"probabilities": shares}


@dataclass(frozen=True)
class Quantity:
    """One output: a number's distance from `mean`, in units of `scale`."""

    mean: float
    scale: float
    kind: Literal["quantity"] = "quantity"
    outputs = 1

    def answers(self, scores: Array) -> dict[str, Array]:
        return {"prediction": scores[:, 0] * self.scale + self.mean}


Inputs = TableInputs | ImageInputs
Target = Classes | Quantity
