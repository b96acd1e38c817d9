"""Reading `.pt` files without PyTorch: real ones, hostile ones, and mangled ones."""

import io
import os
import pickle
import random
import subprocess
import sys
import time
import tracemalloc
import zipfile
from pathlib import Path

import pytest

import lazulite as lz
from files.samples import described, everything
from lazulite.files import FormatError

FIXTURES = Path(__file__).parents[1] / "fixtures"


def archive(pickled, compression=zipfile.ZIP_STORED, **records):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as opened:
        opened.writestr("a/data.pkl", pickled)
        for name, content in records.items():
            opened.writestr(f"a/data/{name}", content)
    file.seek(0)
    return file


def literal(x):
    return pickle.dumps(x, 2)[2:-1]


def tensor(count=2, offset=0, shape=(2,), strides=(1,), kind=b"Float"):
    """The instructions for a tensor on the storage "s"."""
    identity = literal("s") + literal("cpu") + literal(count)
    storage = b"(" + literal("storage") + b"ctorch\n" + kind + b"Storage\n" + identity + b"tQ"
    layout = literal(offset) + literal(shape) + literal(strides)
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + layout + b"\x89NtR"


@pytest.mark.parametrize("name", ["pytorch-zip.pt", "pytorch-older.pt"])
def test_what_pytorch_wrote(name):
    loaded = lz.load(FIXTURES / name, "cpu")
    expected = everything(lz)
    if "older" in name:  # which has no uint32
        del expected["types"][6]
    assert described(loaded) == described(expected)
    lz.nn.BatchNorm1d().load_state_dict(loaded["model"])


def test_a_compressed_archive_and_bytes_that_are_not_one():
    file = archive(tensor(kind=b"Bool") + b".", zipfile.ZIP_DEFLATED, s=b"\2\xff")
    assert lz.load(file).sum().item() == 2


@pytest.mark.cpu
def test_tied_weights_and_one_storage_at_a_time_bound_the_memory(tmp_path):
    size, path = 1 << 20, tmp_path / "tied.pt"
    parts = [
        tensor(size, 0, (size,), kind=b"Byte").replace(b"\0sq", b"\0%dq" % n) for n in range(10)
    ]
    records = {str(n): bytes(size) for n in range(10)}
    path.write_bytes(archive(b"(" + b"".join(parts) * 3 + b"t.", **records).read())
    lz.load(FIXTURES / "pytorch-zip.pt")
    tracemalloc.start()
    try:
        assert len(lz.load(path)) == 30
        assert tracemalloc.get_traced_memory()[1] < 13 * size
    finally:
        tracemalloc.stop()


COLLIDING = b"}(" + b"".join(literal(n * (2**61 - 1)) + b"N" for n in range(200)) + b"u"
HOSTILE = {
    "a call": (b"cos\ngetcwd\n)R", "'os.getcwd'.*could run code"),
    "a call by the stack": (b"\x8c\x02os\x8c\x06getcwd\x93)R", "could run code"),
    "an old call": (b"(ios\ngetcwd\n", "instruction INST"),
    "an extension": (b"\x82\x01", "instruction EXT1"),
    "a class's attributes": (b"ccollections\nOrderedDict\n}b", "state that is unknown"),
    "a tensor's attributes": (tensor() + b"}b", "state that is unknown"),
    "a bare class": (b"]ctorch\nTensor\na", "bare storage, class"),
    "an array of objects": (b"cnumpy\ndtype\n" + literal(("O8",)) + b"R", "not of numbers"),
    "a codec": (b"c_codecs\nencode\n" + literal(("a", "bz2")) + b"R", "encoding"),
    "a deep key": (b"}N" + b"\x85" * 200_000 + b"Ns", "has a key"),
    "colliding keys": (COLLIDING, "same hash"),
    "a huge string": (b"\x8d" + (2**60).to_bytes(8, "little"), "expected"),
    "a huge integer": (literal(2**5000), "over 1024 bits"),
    "a huge storage": (tensor(2**60), "wrong size"),
    "a huge view": (tensor(shape=(2**20, 2**20), strides=(0, 0)), "expands to over 256 MB"),
    "an offset past the end": (tensor(offset=1), "past its storage"),
    "a stride past the end": (tensor(strides=(2,)), "past its storage"),
    "a negative stride": (tensor(offset=1, strides=(-1,)), "negative"),
    "a type that tensors lack": (tensor(kind=b"QInt8"), "QInt8Storage"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_pickles(name):
    instructions, cause = HOSTILE[name]
    with pytest.raises(FormatError, match=cause):
        lz.load(archive(instructions + b".", s=bytes(8)))


def test_a_huge_memo_index_costs_nothing():
    assert lz.load(archive(b"K\7r\xff\xff\xff\x7f.")) == 7


def test_a_pickle_that_inflates_is_refused_unread():
    with pytest.raises(FormatError, match="expands to over"):
        lz.load(archive(b"]" * 40_000_000, zipfile.ZIP_DEFLATED))


def test_a_flipped_bit_in_a_weight_is_noticed():
    content = archive(tensor() + b".", s=b"abcdefgh").read()
    with pytest.raises(FormatError, match="CRC"):
        lz.load(io.BytesIO(content.replace(b"abcdefgh", b"abcdefgi")))


def mangled(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, other, length = *rng.sample(range(len(content)), 2), rng.choice([1, 1, 2, 8, 40])
        choices = [rng.randbytes(length), b"\xff" * length, b"", content[other : other + length]]
        content[at : at + rng.choice([0, length])] = rng.choice(choices)
    return bytes(content)


def fuzz(seeds, path):
    """Each file loads or raises `FormatError`, within a second and a gigabyte."""
    import resource

    zipped, older = ((FIXTURES / f"pytorch-{kind}.pt").read_bytes() for kind in ("zip", "older"))
    with zipfile.ZipFile(io.BytesIO(zipped)) as opened:
        records = {name.partition("/")[2]: opened.read(name) for name in opened.namelist()}
    storages = {name[5:]: content for name, content in records.items() if name.startswith("data/")}
    lz.load(io.BytesIO(zipped))
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
    refused = 0
    for seed in seeds:
        rng = random.Random(seed)
        if seed % 3:
            path.write_bytes(mangled((zipped, older)[seed % 3 - 1], rng))
        else:  # with checksums that fit
            path.write_bytes(archive(mangled(records["data.pkl"], rng), **storages).read())
        start = time.process_time()
        try:
            lz.load(path, "cpu")
        except FormatError:
            refused += 1
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
        assert time.process_time() - start < 1, seed
    assert len(seeds) / 2 < refused < len(seeds)


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_mangled_files_load_or_raise_a_format_error(tmp_path):
    """For a longer search, set LAZULITE_FILES=0:100000."""
    seeds = os.environ.get("LAZULITE_FILES", "0:450").replace(":", ",")
    code = f"from files.test_pytorch_files import *; fuzz(range({seeds}), Path(sys.argv[1]))"
    paths = os.pathsep.join(sys.path)
    command = [sys.executable, "-c", code, tmp_path / "mangled.pt"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": paths})
