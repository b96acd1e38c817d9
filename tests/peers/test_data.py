"""The loader, samplers and data sets against PyTorch's and torchvision's."""

import inspect
import pickle
import shutil
from gzip import decompress

import numpy as np
import pytest
import torch.utils.data as theirs
from numpy.testing import assert_array_equal
from PIL import Image
from torchvision import datasets

from lazulite import data as ours

Y = list(range(11))


@pytest.mark.parametrize(
    "name",
    [
        *("DataLoader", "BatchSampler", "DistributedSampler", "RandomSampler", "SequentialSampler"),
        *("SubsetRandomSampler", "WeightedRandomSampler", "Subset", "ConcatDataset", "MNIST"),
        *("CIFAR10", "CIFAR100", "FakeData", "ImageFolder", "DatasetFolder", "VisionDataset"),
    ],
)
def test_the_same_arguments(name):
    peer = getattr(theirs, name, None) or getattr(datasets, name)
    got, expected = (
        list(inspect.signature(x.__init__).parameters) for x in (getattr(ours, name), peer)
    )
    assert got[: len(expected)] == expected


def stream(data):
    class Stream(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            return iter(Y[: 3 + 8 * info.id])

    return Stream()


@pytest.mark.parametrize(
    "make",
    [
        lambda d: d.DataLoader(Y, 4, False, Y[::-2], None, 2, None, False, True),
        lambda d: d.DataLoader(Y, batch_sampler=d.BatchSampler(d.SequentialSampler(Y), 3, False)),
        lambda d: d.DataLoader(np.arange(11), None, sampler=d.BatchSampler(Y, 4, True)),
        lambda d: d.DataLoader(Y, 2, sampler=d.DistributedSampler(Y, 3, 2, False)),
        lambda d: d.DataLoader(Y, 2, sampler=d.DistributedSampler(Y, 3, 1, False, drop_last=True)),
        lambda d: d.DataLoader(d.ConcatDataset([Y, [], d.Subset(Y, [7, 2])]), 5),
        lambda d: d.DataLoader(stream(d), 2, num_workers=2, multiprocessing_context="fork"),
    ],
)
def test_the_same_batches(make):
    got, expected = ([batch.tolist() for batch in make(data)] for data in (ours, theirs))
    assert got == expected


def assert_alike(got, expected):
    assert (len(got), got.classes) == (len(expected), expected.classes)
    assert got.class_to_idx == expected.class_to_idx
    for name in ("data", "targets"):
        a, b = getattr(got, name, None), getattr(expected, name, None)
        assert type(a).__name__ == type(b).__name__
        assert_array_equal(np.asarray(a), np.asarray(b), strict=True)
    for i in (0, len(got) - 1):
        assert (got[i][0].mode, got[i][1]) == (expected[i][0].mode, expected[i][1])
        assert_array_equal(got[i][0], expected[i][0])


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST", "KMNIST"])
def test_mnist(name, tmp_path):
    raw = shutil.copytree(ours.FASHION_MNIST_SAMPLE, tmp_path / name / "raw")
    for path in list(raw.glob("*.gz")):
        path.with_suffix("").write_bytes(decompress(path.read_bytes()))
    assert_alike(*(getattr(x, name)(tmp_path, False, None, abs) for x in (ours, datasets)))
    assert getattr(ours, name).checksums == dict(getattr(datasets, name).resources)


@pytest.mark.parametrize("name", ["CIFAR10", "CIFAR100"])
def test_cifar(name, tmp_path, monkeypatch):
    peer, rng = getattr(datasets, name), np.random.default_rng(0)
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    (folder := tmp_path / peer.base_folder).mkdir()
    key = "labels" if name == "CIFAR10" else "fine_labels"
    for file, _ in peer.train_list + peer.test_list:
        batch = {"data": rng.integers(256, size=(3, 3072), dtype=np.uint8), key: [2, 0, 1]}
        (folder / file).write_bytes(pickle.dumps(batch, 2))
    (folder / peer.meta["filename"]).write_bytes(pickle.dumps({peer.meta["key"]: list("abc")}))
    for train in (True, False):
        assert_alike(getattr(ours, name)(tmp_path, train), peer(tmp_path, train))
    assert getattr(ours, name).checksums[peer.filename] == peer.tgz_md5


def test_an_image_folder(tmp_path):
    for n, name in enumerate(["b/z.png", "b/m/a.png", "b/m-2/a.png", "b/a.png", "B/1.png"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 2), n).save(tmp_path / name)
    got, expected = ours.ImageFolder(tmp_path), datasets.ImageFolder(tmp_path)
    assert_alike(got, expected)
    assert got.imgs == expected.imgs
