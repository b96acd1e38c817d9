"""Data sets that are a folder of files for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from lazulite.core.strictness import Difference
from lazulite.data.datasets import Dataset
from lazulite.data.images import IMAGE_SUFFIXES, Transform, entries, files_in, read_image


class VisionDataset(Dataset[Any]):
    """The base of data sets of images: it keeps the folder and the transforms.

    `transforms` takes an image and its target together, in place of the two others.
    """

    def __init__(
        self,
        root: Any = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        if transforms is not None and not (transform is None and target_transform is None):
            raise ValueError("give either transforms, or transform and target_transform.")
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        self.transforms = transforms
        if transform is not None or target_transform is not None:
            self.transforms = self._transformed

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )


class DatasetFolder(VisionDataset):
    """Pairs of `loader(path)` and a class's number, from `root/CLASS/.../FILE`.

    The files are those with one of the `extensions`, or else those that `is_valid_file` accepts.
    The classes are the folders' names, in sorted order, unless `classes` gives the numbering.
    `samples` lists the paths with their numbers, and `targets` the numbers alone.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        loader: Callable[[str], Any],
        extensions: str | Sequence[str] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = True,
        *,
        classes: Sequence[str] | None = None,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        if (extensions is None) == (is_valid_file is None):
            raise ValueError(f"{type(self).__name__}: give either extensions or is_valid_file.")
        self.loader, self.extensions = loader, extensions
        suffixes = (extensions,) if isinstance(extensions, str) else tuple(extensions or ())
        wanted = is_valid_file or (lambda path: path.lower().endswith(suffixes))

        folder = Path(root).expanduser()
        self.classes, self.class_to_idx = self.find_classes(os.fspath(folder))
        found = {
            name: sorted(filter(wanted, files_in(folder / name)), key=os.path.split)
            for name in sorted(self.class_to_idx)
            if (folder / name).is_dir()
        }
        if not any(found.values()):
            raise FileNotFoundError(
                f"{root} has no folders of images: expected paths such as cat/1.jpg in it."
            )
        if not allow_empty and (empty := [name for name in found if not found[name]]):
            raise FileNotFoundError(f"{root} has no valid file for the class {empty[0]!r}.")
        if classes is not None:
            self.classes, self.class_to_idx = list(classes), numbered(classes)
        if unknown := [name for name in found if found[name] and name not in self.class_to_idx]:
            raise ValueError(f"{root} has a folder {unknown[0]!r}, which is not among the classes.")
        self.samples = [(path, self.class_to_idx[name]) for name in found for path in found[name]]
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: str) -> tuple[list[str], dict[str, int]]:
        """The names of the classes, and the number of each. A subclass may choose others."""
        names = [entry.name for entry in entries(Path(directory)) if entry.is_dir()]
        return names, numbered(names)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._transformed(self.loader(path), target)


class ImageFolder(DatasetFolder):
    """A `DatasetFolder` of images: `root/CLASS/.../IMAGE`.

        train = ImageFolder("photos/train", transform)
        validation = ImageFolder("photos/validation", transform, classes=train.classes)

    `imgs` is another name for `samples`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = read_image,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = True,
        *,
        classes: Sequence[str] | None = None,
    ) -> None:
        if loader is read_image and not Difference.UPRIGHT_PHOTOS.holds():
            loader = default_loader
        extensions = IMAGE_SUFFIXES if is_valid_file is None else None
        choice = (is_valid_file, allow_empty)
        super().__init__(
            root, loader, extensions, transform, target_transform, *choice, classes=classes
        )
        self.imgs = self.samples


def numbered(classes: Sequence[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(classes)}


def default_loader(path: str) -> Image.Image:
    """A photo's pixels in the order that the file has them, as torchvision reads it."""
    with Image.open(path) as image:
        return image.convert("RGB")
