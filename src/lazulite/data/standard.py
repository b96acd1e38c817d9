"""The standard data sets of small images, in torchvision's form and from its folders."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from lazulite.core.ir import dtypes
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor, contents
from lazulite.data import downloads
from lazulite.data.cifar import read_cifar, read_pickled
from lazulite.data.columns import Columns
from lazulite.data.datasets import common_length
from lazulite.data.folders import VisionDataset, numbered
from lazulite.data.idx import find_idx, mnist_names, read_mnist_bytes
from lazulite.data.images import Transform
from lazulite.data.transforms.converting import for_batches
from lazulite.data.transforms.functional import to_pil_image
from lazulite.ops.creation import tensor


class _Arrays(dict[str, Any]):
    """A data set's tensors as arrays, whose rows are cheap to read. Each lasts until a change."""

    def of(self, dataset: Any) -> tuple[Any, Any]:
        return self._array("data", dataset.data), self._array("targets", dataset.targets)

    def _array(self, name: str, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if views.mirror_of(x) is not None:  # it has an array already, whose memory it shares
            return x.numpy()
        value, kept = views.storage_of(x).value, self.get(name)
        if kept is None or kept[0] is not x or kept[1] is not value:
            kept = self[name] = x, value, contents(x)
        return kept[2]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Arrays, ()


class _Standard(VisionDataset):
    classes: list[str]
    url: ClassVar[str]
    checksums: ClassVar[dict[str, str]]

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.train, self._arrays = train, _Arrays()
        self.data, self.targets = self._read(Path(root).expanduser(), download)
        self.class_to_idx = numbered(self.classes)

    def _read(self, root: Path, download: bool) -> tuple[Any, Any]:
        raise NotImplementedError

    def _fetch(self, path: Path, download: bool) -> None:
        if not download:
            raise FileNotFoundError(
                f"{type(self).__name__}: {path} is missing.\n"
                f"  fix: pass `download=True`, or save {self.url + path.name} there."
            )
        downloads.download(self.url + path.name, path, self.checksums[path.name])

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        images, labels = self._arrays.of(self)
        return self._transformed(Image.fromarray(images[index]), int(labels[index]))

    def _columns(self) -> Columns | None:
        scale = for_batches(self.transform)
        if scale is None or self.target_transform is not None:
            return None
        images, labels = map(np.asarray, self._arrays.of(self))
        if images.dtype != np.uint8:
            return None
        common_length((images, labels))
        planes = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
        return Columns(
            (planes, labels.astype(np.int64)), finish=lambda batch: (scale(batch[0]), batch[1])
        )


class MNIST(_Standard):
    """Handwritten digits, as pairs of a grey 28x28 image and a label.

        MNIST("data", train=True, transform=ToTensor(), download=True)

    The IDX files, gzipped or not, are in `root/MNIST/raw`; without `download`, they may also be in
    `root` itself. `data` is a (N, 28, 28) tensor of bytes, and `targets` a tensor of labels.
    """

    classes = [  # noqa: RUF012
        "0 - zero", "1 - one", "2 - two", "3 - three", "4 - four", "5 - five", "6 - six",
        "7 - seven", "8 - eight", "9 - nine",
    ]  # fmt: skip
    url = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    }
    _folder = "MNIST"

    train_data = test_data = property(lambda self: self.data, doc="An older name of `data`.")
    train_labels = test_labels = property(
        lambda self: self.targets, doc="An older name of `targets`."
    )

    @property
    def raw_folder(self) -> str:
        """Where the files are kept."""
        return os.path.join(os.path.expanduser(self.root), self._folder, "raw")

    def _read(self, root: Path, download: bool) -> tuple[Any, Any]:
        folder, names = Path(self.raw_folder), mnist_names(self.train)
        # These data sets' files have the same names, so those in `root` could be another's.
        if not (download or folder.exists()) and find_idx(root, names[0]):
            folder = root
        # Scripts download once, and then ask for the other half without `download`.
        for name in (*names, *mnist_names(not self.train)) if download else names:
            if not find_idx(folder, name):
                self._fetch(folder / f"{name}.gz", download)
        images, labels = read_mnist_bytes(folder, self.train)
        return tensor(images, device="cpu"), tensor(labels, dtypes.int64, "cpu")


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, in the form of `MNIST`, from `root/FashionMNIST/raw`."""

    classes = [  # noqa: RUF012
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag",
        "Ankle boot",
    ]  # fmt: skip
    url = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
    }
    _folder = "FashionMNIST"


class KMNIST(MNIST):
    """Cursive Japanese characters, in the form of `MNIST`, from `root/KMNIST/raw`."""

    classes = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]  # noqa: RUF012
    url = "http://codh.rois.ac.jp/kmnist/dataset/kmnist/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "bdb82020997e1d708af4cf47b453dcf7",
        "train-labels-idx1-ubyte.gz": "e144d726b3acfaa3e44228e80efcd344",
        "t10k-images-idx3-ubyte.gz": "5c965bf0a639b31b8f53240b1b52f4d7",
        "t10k-labels-idx1-ubyte.gz": "7320c461ea6c1c855c0b718fb2a4b134",
    }
    _folder = "KMNIST"


class _CIFAR(_Standard):
    base_folder: ClassVar[str]
    _archive: ClassVar[str]
    _files: ClassVar[tuple[str, ...]]  # those for training, that for testing, and the class names
    _keys: ClassVar[tuple[str, str]]  # of the labels, and of the class names

    def _read(self, root: Path, download: bool) -> tuple[Any, Any]:
        names = [*(self._files[:-2] if self.train else self._files[-2:-1]), self._files[-1]]
        paths = [root / self.base_folder / name for name in names]
        if not all(path.is_file() for path in paths):
            self._unpack(root / self._archive, paths[0].parent, self._files, download)
        *parts, meta = map(read_pickled, paths)
        try:
            self.classes = list(meta[self._keys[1]])
            images = np.concatenate([part["data"].reshape(-1, 3, 32, 32) for part in parts])
            labels = [int(label) for part in parts for label in part[self._keys[0]]]
            common_length((images, labels))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            kind = type(self).__name__
            raise ValueError(f"{paths[0].parent} does not hold {kind}: {error!r}") from None
        return images.transpose(0, 2, 3, 1), labels

    def _unpack(self, archive: Path, folder: Path, names: tuple[str, ...], download: bool) -> None:
        import tarfile

        if not archive.is_file():
            self._fetch(archive, download)
        with archive.open("rb") as file:
            if not downloads.has_checksum(file, self.checksums[archive.name]):
                raise ValueError(
                    f"{archive} is truncated or altered: delete it, and download it again."
                )
            file.seek(0)
            with tarfile.open(fileobj=file, mode="r:gz") as members:
                for member in members:
                    path = folder / Path(member.name).name
                    if path.name in names and not path.exists():
                        with downloads.whole_or_absent(path) as out:
                            out.write(members.extractfile(member).read())  # type: ignore[union-attr]


class CIFAR10(_CIFAR):
    """Pairs of a 32x32 colour photo and a label.

        CIFAR10("data", train=True, transform=ToTensor(), download=True)

    The files are in `root/cifar-10-batches-py`, or are unpacked from the archive in `root`. The
    binary version serves too, in `root/cifar-10-batches-bin` or `root`. `data` is a (N, 32, 32, 3)
    array of bytes, and `targets` a list of labels.
    """

    classes = [  # noqa: RUF012
        "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
    ]  # fmt: skip
    url = "https://www.cs.toronto.edu/~kriz/"
    checksums: ClassVar[dict[str, str]] = {
        "cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a",
        "cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530",
    }
    base_folder = "cifar-10-batches-py"
    _archive = "cifar-10-python.tar.gz"
    _files = (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch", "batches.meta")
    _keys = ("labels", "label_names")

    def _read(self, root: Path, download: bool) -> tuple[Any, Any]:
        files = tuple(f"{name}.bin" for name in self._files[:-1])
        names = files[:-1] if self.train else files[-1:]
        folder = root if (root / names[0]).is_file() else root / "cifar-10-batches-bin"
        if not all((folder / name).is_file() for name in names):
            archive = root / "cifar-10-binary.tar.gz"
            if (root / self.base_folder).is_dir() or not archive.is_file():
                return super()._read(root, download)
            self._unpack(archive, folder, files, download)
        images, labels = zip(*(read_cifar(folder / name) for name in names), strict=True)
        return np.concatenate(images).transpose(0, 2, 3, 1), np.concatenate(labels).tolist()


class CIFAR100(_CIFAR):
    """Photos of a hundred classes, in the form of `CIFAR10`, from `root/cifar-100-python`."""

    url = CIFAR10.url
    checksums: ClassVar[dict[str, str]] = {
        "cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"
    }
    base_folder = "cifar-100-python"
    _archive = "cifar-100-python.tar.gz"
    _files = ("train", "test", "meta")
    _keys = ("fine_labels", "fine_label_names")


class FakeData(VisionDataset):
    """Images of noise with random labels, to try a script out. A sample is the same each time."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(None, None, transform, target_transform)
        self.size, self.image_size, self.num_classes = size, image_size, num_classes
        self.random_offset = random_offset

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        rng = np.random.default_rng((range(self.size)[index] + self.random_offset) % 2**64)
        channels, height, width = self.image_size
        image = to_pil_image(rng.integers(256, size=(height, width, channels), dtype=np.uint8))
        return self._transformed(image, int(rng.integers(self.num_classes)))
