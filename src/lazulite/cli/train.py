"""`lazulite train`: from a table or a folder of photos to a saved model."""

import argparse
from pathlib import Path
from typing import Any

import lazulite as lz
from lazulite.cli.arguments import (
    add_classifier_options,
    add_device_option,
    add_table_options,
    at_least,
    between,
    check_destination,
    utf8,
)
from lazulite.cli.image_job import SCRATCH, train_on_images
from lazulite.cli.table_job import train_on_table
from lazulite.core.extras import require

SUMMARY = "Train a model on a table or on folders of images, and save it."
EXAMPLES = """
  lazulite train penguins.csv --target species --out penguins.safetensors
  lazulite train photos --flip --out photos.safetensors --curves curves.png
"""
_PICTURES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a table's file, or DATA/CLASS/IMAGE")
    add("--out", type=Path, required=True, metavar="MODEL", help="the file to write")
    add("--curves", type=Path, metavar="FILE", help="draw the loss by epoch, as PNG, SVG or PDF")
    add("--epochs", type=at_least(1), metavar="N", help="(default: by the size of the data)")
    add("--batch-size", type=at_least(1), metavar="N", help="(default: by the size of the data)")
    add("--lr", type=between(0), metavar="RATE", help="the peak learning rate")
    add("--seed", type=at_least(0), default=0, metavar="N", help="random seed (default: 0)")
    add_device_option(parser)
    add("--quiet", action="store_true", help="show no progress")

    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--holdout",
        type=between(0, 1),
        default=0.2,
        metavar="SHARE",
        help="of the data to keep for validation (default: 0.2)",
    )
    add("--validation", type=Path, metavar="DATA", help="validate on this, and hold nothing out")

    add = add_table_options(parser).add_argument
    add("--target", action="append", type=utf8, metavar="COLUMN", help="what to predict")
    add(
        "--task",
        choices=["classify", "regress"],
        help="(default: classify text, and up to 20 different whole numbers)",
    )
    columns: dict[str, Any] = {"action": "append", "type": utf8, "metavar": "COLUMN"}
    add("--ignore", **columns, default=[], help="leave it out; may repeat")
    add("--categorical", **columns, default=[], help="take its values as categories; may repeat")
    add("--no-refit", action="store_true", help="do not train again with the held-out rows")

    add = parser.add_argument_group("images").add_argument
    add_classifier_options(add, SCRATCH)
    add("--size", type=at_least(8), metavar="PIXELS", help="(default: their own, within limits)")
    add("--flip", action="store_true", help="also learn from mirror images: not for writing")


def run(args: argparse.Namespace) -> None:
    check_destination(args.out, args.data, args.validation)
    if args.curves is not None:
        check_destination(args.curves, args.data, args.validation, args.out)
        if args.curves.suffix.lower() not in _PICTURES:
            raise ValueError(f"the name for --curves must end in {', '.join(_PICTURES)}.")
        require("matplotlib", "plot")
    lz.set_default_device(args.device)
    lz.manual_seed(args.seed)

    try:
        trained = train_on_images(args) if args.data.is_dir() else train_on_table(args)
    except FloatingPointError:
        rate = f"below {args.lr}" if args.lr else "below the default"
        raise ValueError(f"the loss became NaN or infinite: try an --lr {rate}.") from None
    trained.model.save(args.out)
    print(f"Saved {utf8(str(args.out))}, {trained.origin}", *trained.scores, sep="\n")
    if args.curves is not None:
        args.curves.parent.mkdir(parents=True, exist_ok=True)
        trained.history.plot(args.curves)
