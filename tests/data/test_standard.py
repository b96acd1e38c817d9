"""MNIST and CIFAR-10: reading them from folders, and downloading them from a local server."""

import hashlib
import io
import pickle
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lazulite.data import (
    CIFAR10,
    CIFAR100,
    FASHION_MNIST_SAMPLE,
    KMNIST,
    MNIST,
    Compose,
    DataLoader,
    FakeData,
    FashionMNIST,
    Normalize,
    Subset,
    ToTensor,
    default_collate,
    downloads,
    read_mnist,
)

RECORDS = np.random.default_rng(0).integers(0, 256, (6, 2, 3073), np.uint8)
RECORDS[..., 0] %= 10
CIFAR_FILES = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]
IMAGES = "t10k-images-idx3-ubyte.gz"


def archived(files):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return file.getvalue()


def pickled(records, key="labels", protocol=2):
    return pickle.dumps({"data": records[:, 1:].copy(), key: records[:, 0].tolist()}, protocol)


BINARY = dict(zip(CIFAR_FILES, map(np.ndarray.tobytes, RECORDS), strict=True))
PYTHON = {name[:-4]: pickled(x) for name, x in zip(CIFAR_FILES, RECORDS, strict=True)}
ARCHIVES = {
    "cifar-10-binary.tar.gz": archived(BINARY),
    "cifar-10-python.tar.gz": archived(
        PYTHON | {"batches.meta": pickle.dumps({"label_names": CIFAR10.classes})}
    ),
    "cifar-100-python.tar.gz": archived(
        {
            "train": pickled(RECORDS[0], "fine_labels", 4),
            "test": pickled(RECORDS[5], "fine_labels", 5),
            "meta": pickle.dumps({"fine_label_names": ["apple", "bed"]}),
        }
    ),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path[1:])
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: self.server.sent])

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Stands in for every data set's home, so that no test can reach the real one."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        idx = {path.name: path.read_bytes() for path in FASHION_MNIST_SAMPLE.glob("*.gz")}
        server.files = idx | ARCHIVES
        server.asked, server.sent = [], None
        monkeypatch.setenv("no_proxy", "*")
        for cls in (MNIST, FashionMNIST, KMNIST, CIFAR10, CIFAR100):
            sums = {name: hashlib.md5(server.files[name]).hexdigest() for name in cls.checksums}
            monkeypatch.setattr(cls, "checksums", sums)
            monkeypatch.setattr(cls, "url", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def files_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def test_mnist_is_downloaded_once(server, tmp_path):
    for _ in range(2):
        data = FashionMNIST(tmp_path, False, ToTensor(), download=True)
    assert len(FashionMNIST(tmp_path)) == 5000
    assert len(server.asked) == 4
    assert (tmp_path / "FashionMNIST/raw" / IMAGES).exists()
    images, labels = read_mnist(FASHION_MNIST_SAMPLE, train=False)
    assert_array_equal(data[7][0].numpy(), images[7], strict=True)
    assert (len(data), data[7][1]) == (1000, labels[7])


def test_cifar_is_downloaded_once(server, tmp_path):
    train, test = (CIFAR10(tmp_path, train, download=True) for train in (True, False))
    assert len(server.asked) == 1
    assert train.targets == RECORDS[:5, :, 0].ravel().tolist()
    image, label = test[1]
    assert (image.getpixel((3, 2)), label) == (tuple(RECORDS[5, 1, 68::1024]), RECORDS[5, 1, 0])


def test_cifar_100_and_pickles_that_name_code(tmp_path):
    for train, records in ((True, RECORDS[0]), (False, RECORDS[5])):
        data = CIFAR100(tmp_path, train, download=True)
        assert (data.classes, data.targets) == (["apple", "bed"], records[:, 0].tolist())
        assert_array_equal(data.data.transpose(0, 3, 1, 2).reshape(2, -1), records[:, 1:])
    for contents, cause in [(pickle.dumps(print), "names builtins.print"), (b"", "damaged")]:
        (tmp_path / "cifar-100-python/train").write_bytes(contents)
        with pytest.raises(ValueError, match=cause):
            CIFAR100(tmp_path)


def test_mnists_data_and_targets_are_tensors_that_can_be_replaced():
    data = MNIST(FASHION_MNIST_SAMPLE, transform=ToTensor())
    assert data[0][1] == 9
    data.targets[0] = 7
    assert data[0][1] == pickle.loads(pickle.dumps(data))[0][1] == 7
    sevens = data.targets == 7
    data.data, data.targets = data.data[sevens], data.targets[sevens]
    ((x, y),) = DataLoader(data, 5000)
    assert y.tolist() == [7] * len(data) == [label for _, label in data]
    assert_allclose(x[:, 0].numpy(), data.data.float().numpy() / 255, 1e-6)


def test_fake_data_repeats_its_samples():
    first, second = FakeData(3, (1, 4, 5), 2), FakeData(3, (1, 4, 5), 2, random_offset=1)
    assert list(first)[1:] == list(second)[:2]
    assert (first[0][0].mode, first[0][0].size) == ("L", (5, 4))


def test_files_are_read_from_a_folder(server, tmp_path):
    assert len(FashionMNIST(FASHION_MNIST_SAMPLE)) == 5000
    (tmp_path / "test_batch.bin").write_bytes(RECORDS[5].tobytes())
    assert len(CIFAR10(tmp_path, train=False)) == 2
    for cls in (MNIST, CIFAR10):
        with pytest.raises(FileNotFoundError, match="pass `download=True`"):
            cls(tmp_path)
    (tmp_path / "cifar-10-binary.tar.gz").write_bytes(ARCHIVES["cifar-10-binary.tar.gz"][:-9])
    with pytest.raises(ValueError, match="truncated or altered"):
        CIFAR10(tmp_path)
    (tmp_path / "cifar-10-binary.tar.gz").write_bytes(ARCHIVES["cifar-10-binary.tar.gz"])
    assert CIFAR10(tmp_path, download=True).targets == RECORDS[:5, :, 0].ravel().tolist()
    assert not server.asked


def test_the_other_data_sets_files_are_not_taken_for_a_download(server, tmp_path):
    shutil.copytree(FASHION_MNIST_SAMPLE, tmp_path, dirs_exist_ok=True)
    MNIST(tmp_path, train=False, download=True)
    assert len(server.asked) == 4


@pytest.mark.parametrize(
    ("fault", "message"),
    [("cut", "cut short"), ("altered", "checksum"), ("absent", "404"), ("large", "limit")],
)
def test_a_bad_download_leaves_no_file(server, tmp_path, monkeypatch, fault, message):
    with monkeypatch.context() as patch:
        if fault == "cut":
            patch.setattr(server, "sent", 1000)
        elif fault == "large":
            patch.setattr(downloads, "MAX_BYTES", 1000)
        else:
            patch.setitem(server.files, IMAGES, b"<html>" if fault == "altered" else None)
        with pytest.raises(OSError, match=f"cannot download .*{IMAGES}.*{message}"):
            MNIST(tmp_path, train=False, download=True)
    assert not files_in(tmp_path)
    assert len(MNIST(tmp_path, train=False, download=True)) == 1000


def test_a_terminal_shows_progress(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    CIFAR10(tmp_path, download=True)
    assert "cifar-10-python.tar.gz: 100%" in terminal.getvalue()


@pytest.mark.parametrize(
    ("cls", "transform"),
    [
        (MNIST, ToTensor()),
        (MNIST, Compose([ToTensor(), Normalize((0.1,), (0.3,))])),
        (CIFAR10, Compose([ToTensor(), Normalize((0.1, 0.2, 0.3), (0.5, 0.6, 0.7))])),
    ],
)
def test_whole_batches_equal_their_samples(tmp_path, engine, monkeypatch, cls, transform):
    data = cls(tmp_path, transform=transform, download=True)
    data.targets[4] = 99
    rows = [4, 9, 1]
    expected = default_collate([data[row] for row in rows])
    monkeypatch.setattr(ToTensor, "__call__", None)
    ((x, y),) = DataLoader(Subset(data, rows), 3)
    assert_allclose(x.numpy(), expected[0].numpy(), atol=1e-6, strict=True)
    assert y.tolist() == expected[1].tolist()
