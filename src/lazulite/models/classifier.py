"""What the image classifiers share: published weights, a head, labels and `classify`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lazulite import nn
from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.files.saving import FilePath, FormatError, load_metadata, save
from lazulite.models.hub import Repository
from lazulite.models.photos import Preprocess, is_one
from lazulite.models.records import check_range, parse
from lazulite.nn import functional as F
from lazulite.ops.creation import zeros
from lazulite.report.observe import observe
from lazulite.train import predict

IMAGENET_CLASSES = 1000
_BATCH = 8  # photos that `classify` holds at a time


@dataclass(frozen=True)
class Prediction:
    label: str
    index: int
    probability: float


class ImageClassifier(nn.Module):
    """From (batch, 3, height, width) to logits: `features`, their mean over the image, and a head.

        model = lz.models.efficientnet_v2("s")
        model.classify(["panda.jpg"])[0][0].label     # "giant panda"
        model(model.preprocess(["panda.jpg"]))        # logits, (1, 1000)

    Layers take their input sizes from the weights, so none are drawn only to be replaced.
    """

    head_name: ClassVar[str]  # the attribute that holds the last layer
    preprocess: Preprocess
    labels: list[str]

    def features(self, x: Tensor) -> Tensor:
        """The last feature map, (batch, channels, height / 32, width / 32)."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        """A single image, (3, height, width), is taken as a batch of one."""
        pooled = F.adaptive_avg_pool2d(self.features(x[None] if x.ndim == 3 else x), 1)
        return getattr(self, self.head_name)(pooled.flatten(1))

    def classify(self, images: Any, k: int = 5) -> list[list[Prediction]]:
        """For each photo, its `k` likeliest classes, or all if there are fewer, best first.

        It takes what `preprocess` takes, and runs in eval mode without history.
        """
        if k < 1:
            raise ValueError(f"classify: k must be at least 1, not {k}.")
        photos = iter([images] if is_one(images) else images)
        results: list[list[Prediction]] = []
        while batch := list(islice(photos, _BATCH)):
            results += (self._likeliest(row, k) for row in predict(self, self.preprocess(batch)))
        return results

    def _likeliest(self, logits: np.ndarray[Any, Any], k: int) -> list[Prediction]:
        if len(logits) != len(self.labels):
            raise ShapeError(
                f"classify: the model has {len(logits)} outputs, but {len(self.labels)} labels.\n"
                "  fix: set model.labels to a name for each output."
            )
        odds = np.exp(logits.astype(np.float64) - logits.max())
        best = np.argsort(-odds, kind="stable")[:k].tolist()
        return [Prediction(self.labels[i], i, float(odds[i] / odds.sum())) for i in best]

    def save(self, folder: FilePath) -> None:
        """Write the weights, the labels and the input size, for `pretrained=folder` to read."""
        metadata = {"labels": list(map(str, self.labels)), "size": self.preprocess.size}
        save(self, Path(folder, "model.safetensors"), metadata)

    def new_head(self, classes: int) -> None:
        """Replace the last layer. Its labels are ImageNet's for 1,000 classes, and else numbers."""
        old = getattr(self, self.head_name, None)
        setattr(self, self.head_name, nn.Linear(None if old is None else old.in_features, classes))
        names = imagenet_labels() if classes == IMAGENET_CLASSES else range(classes)
        self.labels = list(map(str, names))


class Published(NamedTuple):
    """A network, and the name of its weights on the hub."""

    name: str
    build: Callable[[], ImageClassifier]

    def load(self, pretrained: bool | FilePath, num_classes: int | None) -> ImageClassifier:
        """The saved head is kept, unless `num_classes` asks for another size."""
        if num_classes is not None and num_classes < 1:
            raise ValueError(f"num_classes must be at least 1, not {num_classes}.")
        model = self.build()
        if pretrained is False:
            model.new_head(num_classes or IMAGENET_CLASSES)
            observe(model, zeros(1, 3, 32, 32))  # which shapes every layer, and computes nothing
            return model
        source = self.name if pretrained is True else pretrained
        repository = Repository(source, needs=())
        weights = dict(repository.weights())
        saved = weights.get(f"{model.head_name}.bias", np.empty(IMAGENET_CLASSES)).size
        model.new_head(saved)
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise FormatError(f"{source} holds another model's weights. {error!s:.200}") from None
        if path := repository.find("model.safetensors"):
            _take_up(model, load_metadata(path), path)
        if num_classes is not None and num_classes != saved:
            model.new_head(num_classes)
        return model.eval()


def _take_up(model: ImageClassifier, metadata: dict[str, Any], path: Path) -> None:
    """The labels and input size that `save` wrote, if it wrote this file."""
    if not {"labels", "size"} <= metadata.keys():
        return
    try:
        model.labels = parse(list[str], metadata["labels"], "labels")
        size = parse(int, metadata["size"], "size")
        check_range("the size of an image", size, 1, 4096)
    except (ValueError, TypeError) as error:
        raise FormatError(f"{path} is a damaged model: {error!s:.300}") from None
    model.preprocess = replace(model.preprocess, size=size)


@cache
def imagenet_labels() -> tuple[str, ...]:
    """The classes of ImageNet (ILSVRC 2012), each by its first name in Princeton's WordNet 3.0."""
    text = resources.files(__package__).joinpath("imagenet.txt").read_text("utf-8")
    return tuple(text.splitlines())
