"""How a user's rows or photos become a network's input, and how its output becomes an answer."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps

from lazulite.core.ir.graph import Shape
from lazulite.data import (
    Compose,
    Normalize,
    TableEncoder,
    ToTensor,
    default_collate,
    find_images,
    read_image,
    read_table,
)
from lazulite.data.table import as_table
from lazulite.models.records import check_range

Array = np.ndarray[Any, Any]

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class TableInputs:
    """The rows of a table's file, a `Table`, a data frame or a dictionary of lists."""

    encoder: TableEncoder
    kind: Literal["table"] = "table"

    def __post_init__(self) -> None:
        check_range("the number of features", *self.shape, 1, 1_000_000)
        if any(getattr(column, "scale", 1) <= 0 for column in self.encoder.columns):
            raise ValueError("a column's scale must be above 0")

    @property
    def shape(self) -> tuple[int]:
        return (len(self.encoder.features),)

    def batches(self, data: Any, size: int) -> Iterator[Any]:
        data = read_table(data) if isinstance(data, str | os.PathLike) else as_table(data)
        for start in range(0, len(data), size):
            yield self.encoder.transform(data.take(slice(start, start + size)))


@dataclass(frozen=True)
class ImageInputs:
    """The central square of each photo, at `size` pixels a side, normalised by channel."""

    size: int
    mean: list[float]
    std: list[float]
    kind: Literal["image"] = "image"

    def __post_init__(self) -> None:
        check_range("the size of an image", self.size, 8, 1024)
        if len(self.mean) != 3 or len(self.std) != 3:
            raise ValueError("images need three means and three deviations")
        for mean, std in zip(self.mean, self.std, strict=True):
            check_range("a channel's mean", mean, 0, 1)
            check_range("a channel's deviation", std, 0.001, 1)

    @property
    def shape(self) -> Shape:
        return (3, self.size, self.size)

    @property
    def to_tensor(self) -> Compose:
        return Compose([ToTensor(), Normalize(self.mean, self.std)])

    def square(self, source: Any) -> Image.Image:
        source = io.BytesIO(source) if isinstance(source, bytes | bytearray) else source
        return ImageOps.fit(read_image(source), (self.size, self.size))

    def batches(self, data: Any, size: int) -> Iterator[Any]:
        if isinstance(data, str | os.PathLike) and os.path.isdir(data):
            data = find_images(data)
        one = isinstance(data, str | os.PathLike | Image.Image | bytes | bytearray)
        images = [data] if one else list(data)
        to_tensor = self.to_tensor
        for start in range(0, len(images), size):
            yield default_collate([to_tensor(self.square(x)) for x in images[start : start + size]])


@dataclass(frozen=True)
class Classes:
    """An output for each class. The answer is the name of the highest."""

    names: list[str]
    kind: Literal["classes"] = "classes"

    def __post_init__(self) -> None:
        check_range("the number of classes", len(self.names), 2, MAX_CLASSES)

    @property
    def outputs(self) -> int:
        return len(self.names)

    def answers(self, scores: Array) -> dict[str, Array]:
        odds = np.exp(scores - scores.max(1, keepdims=True))
        names = np.array(self.names, object)
        shares = odds / odds.sum(1, keepdims=True)
        best = {"prediction": names[scores.argmax(1)], "probability": shares.max(1)}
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
