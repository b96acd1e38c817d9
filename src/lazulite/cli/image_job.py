"""`lazulite train` for a folder of photos."""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import lazulite as lz
from lazulite import data, metrics, nn, optim
from lazulite.cli.arguments import DEFAULT_CLASSIFIER, TABLE_OPTIONS, refuse
from lazulite.cli.scores import Trained, class_scores
from lazulite.data import DataLoader, DeepImage, ImageFolder
from lazulite.models.architectures import CLASSIFIERS, CNN, Classifier
from lazulite.models.predictor import Description, Predictor
from lazulite.models.processing import Classes, ImageInputs
from lazulite.nn import functional as F
from lazulite.train import History

SCRATCH = "scratch"  # the --model that needs no weights

_PARTS = {"train", "training", "val", "valid", "validation", "test", "testing"}

Samples = list[tuple[Any, int]]  # photos that have been decoded and shrunk once, and their classes


@dataclass
class _Photos(data.Dataset[Any]):
    samples: Samples
    transform: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image, label = self.samples[index]
        return self.transform(image), label


def train_on_images(args: argparse.Namespace) -> Trained:
    """A pretrained network or a small new CNN, for the name of each photo's folder."""
    for_tables = ("target", "task", "ignore", "categorical", "no_refit", *TABLE_OPTIONS)
    refuse(args, "a folder of images", *for_tables)
    folder = _class_folders(args.data)
    model, inputs = (_small_cnn if args.model == SCRATCH else _pretrained)(folder, args)
    train, validation = _samples(folder, replace(inputs, bits=16), args)
    if any(isinstance(image, DeepImage) for image, _ in train):
        inputs = _scaled_by(train, inputs)
        model.description = replace(model.description, inputs=inputs)
        print("Scaling the 16-bit images by the mean and deviation of the training set")
    size = f"{inputs.size}x{inputs.size}"
    print(f"Predicting one of {len(folder.classes):,} classes, from images of {size} pixels")
    print(f"Training on {len(train):,} samples, and validating on {len(validation):,}")

    shift = data.RandomCrop(inputs.size, padding=inputs.size // 8, padding_mode="edge")
    flip = [data.RandomHorizontalFlip()] if args.flip else []
    varied = _Photos(train, data.Compose([shift, *flip, inputs.to_tensor]))
    plain = _Photos(validation, inputs.to_tensor)
    history = _fit(model.network, varied, plain, args)
    known, labels = (np.array([label for _, label in part]) for part in (train, validation))
    lines = class_scores(lz.predict(model.network, plain), labels, known, folder.classes)
    best = history["val_loss"].index(min(history["val_loss"])) + 1
    return Trained(model, history, f"with the weights of epoch {best}", lines)


def _fit(network: nn.Module, train: _Photos, validation: _Photos, args: Any) -> History:
    large = len(train) >= 1000
    if args.model == SCRATCH:
        epochs, batch_size, lr = 20, 64 if large else 16, 0.005
    else:  # a small folder needs more passes
        epochs, batch_size, lr = min(max(-(-3000 // len(train)), 2), 10), 32 if large else 16, 3e-4
    epochs, lr = args.epochs or epochs, args.lr or lr
    batches = DataLoader(train, args.batch_size or batch_size, shuffle=True)
    optimizer = optim.AdamW(network, lr, weight_decay=0.05)
    return lz.fit(
        network,
        batches,
        F.cross_entropy,
        optimizer,
        epochs,
        validation=validation,
        metrics=metrics.Accuracy(),
        scheduler=optim.lr_scheduler.OneCycleLR(optimizer, lr, epochs * len(batches)),
        early_stopping=epochs,  # which never stops the schedule, but keeps the best weights
        progress=not args.quiet,
        capture=True,
    )


def _scaled_by(samples: Samples, inputs: ImageInputs) -> ImageInputs:
    """With each channel's mean and deviation: a sensor may fill only a little of its 16 bits."""
    moments = []
    for image, _ in samples:
        levels = np.asarray(image, np.float64) / (1 if isinstance(image, DeepImage) else 255)
        moments.append([levels.mean((0, 1)), levels.var((0, 1))])
    means, variances = np.swapaxes(moments, 0, 1)
    std = np.sqrt(variances.mean(0) + means.var(0)).clip(1e-6)
    return replace(inputs, mean=means.mean(0).tolist(), std=std.tolist(), bits=16)


def _small_cnn(folder: ImageFolder, args: argparse.Namespace) -> tuple[Predictor, ImageInputs]:
    refuse(args, f"--model {SCRATCH}", "weights")
    size = args.size or min(max(_usual_size(folder), 16), 64)
    inputs = ImageInputs(size, mean=[0.5] * 3, std=[0.25] * 3)
    description = Description(CNN([32, 64, 64, 128, 128]), inputs, Classes(folder.classes))
    return Predictor(description), inputs


def _pretrained(folder: ImageFolder, args: argparse.Namespace) -> tuple[Predictor, ImageInputs]:
    name = args.model or DEFAULT_CLASSIFIER
    size = args.size or min(max(_usual_size(folder), 128), 224)  # it shrinks an image 32-fold
    try:
        network = CLASSIFIERS[name].load(args.weights or True, len(folder.classes))
    except (ConnectionError, ModuleNotFoundError) as error:
        raise type(error)(f"{error} (or train without weights: --model {SCRATCH})") from None
    # On 1,280 CIFAR images, keeping the norms as they are took the accuracy from 0.61 to 0.76.
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.freeze()
    inputs = ImageInputs(size, list(network.preprocess.mean), list(network.preprocess.std))
    print(f"Fine-tuning {name}")
    description = Description(Classifier(name), inputs, Classes(folder.classes))
    return Predictor(description, network), inputs


def _class_folders(root: Path) -> ImageFolder:
    folder = ImageFolder(root)
    classes = [folder.classes[number] for number in sorted(set(folder.targets))]
    if len(classes) < 2:
        raise ValueError(f"{root} needs a folder for each class, but has only {classes[0]!r}.")
    if sum(name.lower() in _PARTS for name in classes) > len(classes) / 2 and any(
        Path(path).parent.parent != folder.root for path, _ in folder.samples
    ):
        raise ValueError(
            f"the folders in {root} are parts of a data set, and not classes: give the one to"
            " train on, and name another with --validation."
        )
    return folder if classes == folder.classes else ImageFolder(root, classes=classes)


def _usual_size(folder: ImageFolder) -> int:
    """The shorter side of a typical photo."""
    sample = folder.samples[:: -(-len(folder) // 9)]
    return statistics.median_low(min(data.read_image(path).size) for path, _ in sample)


def _samples(folder: ImageFolder, inputs: ImageInputs, args: Any) -> tuple[Samples, Samples]:
    def read(samples: Any) -> Samples:
        shown = tqdm(samples, "Reading", unit="image", leave=False, disable=args.quiet or None)
        return [(inputs.square(data.read_image(path)), label) for path, label in shown]

    if args.validation is None:
        train, validation = data.split(folder.samples, args.holdout)
    else:
        train = folder.samples
        validation = ImageFolder(args.validation, classes=folder.classes).samples
    return read(train), read(validation)
