"""`lazulite demo`: train LeNet on the sample of Fashion-MNIST."""

import argparse
import time
from pathlib import Path

import numpy as np

import lazulite as lz
from lazulite import nn, optim
from lazulite.cli.arguments import add_device_option, at_least, check_destination
from lazulite.core.extras import require
from lazulite.data import FASHION_MNIST_SAMPLE, FashionMNIST, read_mnist
from lazulite.metrics import Accuracy
from lazulite.nn import functional as F
from lazulite.report import plot_images

SUMMARY = "Train LeNet on a sample of Fashion-MNIST, and print its test accuracy."
SHOWN = 16  # images in the grid of predictions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=FASHION_MNIST_SAMPLE,
        metavar="FOLDER",
        help="IDX files named as MNIST's are (default: the sample in the package)",
    )
    parser.add_argument(
        "--epochs", type=at_least(1), default=15, help="passes over the images (default: 15)"
    )
    parser.add_argument(
        "--seed", type=at_least(0), default=0, help="for the weights and the order (default: 0)"
    )
    add_device_option(parser)
    parser.add_argument(
        "--pictures",
        type=Path,
        metavar="FOLDER",
        help="save curves.png and predictions.png there; needs lazulite[plot]",
    )


def lenet(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(6, kernel_size=5, activation=F.relu),
        nn.MaxPool2d(2),
        nn.Conv2d(16, kernel_size=3, activation=F.relu),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(120, activation=F.relu),
        nn.Linear(84, activation=F.relu),
        nn.Linear(classes),
    )


def run(args: argparse.Namespace) -> None:
    if args.pictures is not None:
        require("matplotlib", "plot")
        check_destination(args.pictures / "curves.png")
    train, test = read_mnist(args.data), read_mnist(args.data, train=False)

    lz.set_default_device(args.device)
    lz.manual_seed(args.seed)
    classes = int(max(train[1].max(), test[1].max())) + 1
    model = lenet(classes)
    optimizer = optim.Adam(model, lr=0.003)

    print(f"Training LeNet on {len(train[0]):,} images")
    started = time.perf_counter()
    history = lz.fit(
        model,
        train,
        F.cross_entropy,
        optimizer,
        args.epochs,
        validation=test,
        metrics=[Accuracy()],
        scheduler=optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs),
        capture=True,
    )
    seconds, accuracy = time.perf_counter() - started, history["val_accuracy"][-1]
    print(f"Test accuracy: {accuracy:.3f} on {len(test[0]):,} images, after {seconds:.1f} s")

    if args.pictures is not None:
        args.pictures.mkdir(parents=True, exist_ok=True)
        history.plot(args.pictures / "curves.png")
        # IDX files hold no names, so only the sample's are known.
        known = args.data == FASHION_MNIST_SAMPLE
        names = np.array(FashionMNIST.classes if known else range(classes), str)
        images, truths = test[0][:SHOWN], names[test[1][:SHOWN]]
        pairs = list(zip(names[lz.predict(model, images).argmax(1)], truths, strict=True))
        titles = [guess if guess == truth else f"{guess}\n({truth})" for guess, truth in pairs]
        colors = ["black" if guess == truth else "crimson" for guess, truth in pairs]
        plot_images(images, titles, args.pictures / "predictions.png", colors=colors)
        print(f"Saved curves.png and predictions.png in {args.pictures}")
