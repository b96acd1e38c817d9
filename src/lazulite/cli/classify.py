"""`lazulite classify`: what a pretrained network sees in photos."""

import argparse
import sys
from pathlib import Path

import lazulite as lz
from lazulite.cli.arguments import (
    DEFAULT_CLASSIFIER,
    add_classifier_options,
    add_device_option,
    at_least,
    one_line,
    utf8,
)
from lazulite.data import find_images
from lazulite.models.architectures import CLASSIFIERS

SUMMARY = "Name what is in photos, among the 1,000 classes of ImageNet."
EXAMPLES = """
  lazulite classify panda.jpg
  lazulite classify holiday --top 1 --model resnet18
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photos", type=Path, nargs="+", metavar="PHOTO", help="an image, or a folder with images")
    add("--top", type=at_least(1), default=5, metavar="K", help="labels to show (default: 5)")
    add_classifier_options(add)
    add_device_option(parser)


def run(args: argparse.Namespace) -> None:
    photos = [photo for path in args.photos for photo in _photos_at(path)]
    lz.set_default_device(args.device)
    model = CLASSIFIERS[args.model or DEFAULT_CLASSIFIER].load(args.weights or True, None)
    failures = 0
    for photo in photos:
        try:
            [results] = model.classify(photo, args.top)
        except (ValueError, OSError) as error:
            if len(photos) == 1:
                raise
            print(one_line(str(error)), file=sys.stderr)
            failures += 1
            continue
        print(one_line(utf8(photo)))
        for result in results:
            print(f"{result.probability:8.1%}  {result.label}")
    if failures:
        raise ValueError(f"{failures:,} of {len(photos):,} images could not be read.")


def _photos_at(path: Path) -> list[str]:
    path.stat()  # so that a wrong name is reported before any download
    photos = find_images(path) if path.is_dir() else [str(path)]
    if not photos:
        raise FileNotFoundError(f"{path} has no images.")
    return photos
