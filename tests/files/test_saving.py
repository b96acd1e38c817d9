"""`lz.save` and `lz.load`: round trips, atomic writes, and files that are damaged or foreign."""

import argparse
import io
import json
import math
import os
import pickle
import struct
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import lazulite as lz
from lazulite import nn, optim
from lazulite.core.ir import dtypes
from lazulite.files import FormatError

FIXTURES = Path(__file__).parents[1] / "fixtures"
posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX limits and permissions")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def write_raw(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def test_a_model_loads_into_one_that_has_seen_no_input(path):
    model, twin = (nn.Sequential(nn.Linear(5), nn.ReLU(), nn.Linear(2)) for _ in range(2))
    x = lz.randn(3, 4)
    expected = model(x).numpy()
    lz.save(model, path)
    twin.load_state_dict(lz.load(path))
    assert_array_equal(twin(x).numpy(), expected)
    assert sorted(load_file(path)) == ["0.bias", "0.weight", "2.bias", "2.weight"]


def test_weights_that_kernels_have_repacked_are_saved_in_c_order(path, engine):
    model = nn.Linear(40, 70)
    weight = model.weight.numpy()
    lz.sync(model(lz.ones(16, 40)))
    array = np.arange(6.0).reshape(2, 3)
    lz.save({"weight": model.weight, "view": model.weight.t()[::2], "array": array.T}, path)
    saved = load_file(path)
    assert_array_equal(saved["weight"], weight)
    assert_array_equal(saved["view"], weight.T[::2])
    assert_array_equal(saved["array"], array.T)


def test_tied_weights_are_saved_under_each_name(path):
    def tied():
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        model[1].weight = model[0].weight
        return model

    model, twin = tied(), tied()
    lz.save(model, path)
    twin.load_state_dict(lz.load(path))
    assert twin[1].weight is twin[0].weight
    assert_array_equal(twin[1].weight.numpy(), model[0].weight.numpy())


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_type_keeps_its_values(path, shape):
    array = np.arange(1, 1 + math.prod(shape)).reshape(shape)
    tensors = {dtype.name: lz.tensor(array, dtype) for dtype in dtypes.ALL}
    lz.save(tensors, path)
    loaded = lz.load(path)
    for name, x in tensors.items():
        assert_array_equal(loaded[name].numpy(), x.numpy(), strict=True)


def test_nested_data_keeps_its_types(path):
    plain = {1: (0.1, None, [True, "é\ud800"]), "1": {}, 2.5: math.inf, "big": 2**80, None: ()}
    ones, twos, threes = (lz.full((2,), n) for n in (1, 2, 3))
    lz.save({**plain, "a.b": ones, "a": {"b": twos}, "__metadata__": threes}, path)
    loaded = lz.load(path)
    tensors = loaded.pop("a.b"), loaded.pop("a")["b"], loaded.pop("__metadata__")
    assert [x.tolist() for x in tensors] == [[1, 1], [2, 2], [3, 3]]
    assert repr(loaded) == repr(plain)
    lz.save(ones, path)
    assert lz.load(path).tolist() == [1, 1]


def test_an_optimizer_is_saved_as_its_state(path):
    model = nn.Linear(2, 1)
    opt, fresh = optim.Adam(model, betas=(0.5, 0.6)), optim.Adam(model)
    model(lz.ones(1, 2)).sum().backward()
    opt.step()
    lz.save(opt, path)
    fresh.load_state_dict(lz.load(path))
    assert fresh.group["betas"] == (0.5, 0.6)
    assert fresh.state[model.bias]["step"] == 1
    assert fresh.state[model.bias]["exp_avg"].item() == 0.5


def test_metadata_comes_back_and_the_bytes_repeat(path):
    metadata = {"classes": ["cat", "Éclair"], "scale": {"mean": 0.1}}
    lz.save({"w": lz.ones(2)}, path, metadata)
    first = path.read_bytes()
    lz.save({"w": lz.ones(2)}, path, metadata)
    assert path.read_bytes() == first
    assert lz.load_metadata(path) == metadata
    assert list(lz.load(path)) == ["w"]


def test_another_programs_file_loads(path):
    save_file({"w": np.array([1, 65535], np.uint16)}, path, {"format": "pt"})
    assert lz.load(path)["w"].tolist() == [1, 65535]
    assert lz.load_metadata(path) == {"format": "pt"}


def test_a_file_of_version_1_still_loads():
    path = FIXTURES / "weights-v1.safetensors"
    model = nn.Linear(2)
    model.load_state_dict(lz.load(path))
    assert model(lz.tensor([1.0, 10, 100])).tolist() == [209.5, 543.5]
    assert lz.load_metadata(path) == {"classes": ["no", "yes"]}


SETTINGS = argparse.Namespace(lr=0.1, out=Path("a/b"), device=lz.device("cuda:1"), dtype=lz.half)


def test_a_file_of_version_2_still_loads():
    loaded = lz.load(FIXTURES / "weights-v2.safetensors")
    assert (loaded["args"], loaded["weight"].tolist()) == (SETTINGS, [1, 2])


def test_open_files_namespaces_and_pytorchs_keywords():
    file = io.BytesIO()
    file.write(b"before")
    lz.save({"args": SETTINGS, "w": lz.ones(1)}, f=file, pickle_protocol=4)
    file.seek(6)
    loaded = lz.load(f=file, map_location=lambda storage, location: storage, weights_only=False)
    assert (loaded["args"], loaded["w"].device) == (SETTINGS, "cpu")
    with pytest.raises(TypeError, match="open it with 'wb'"):
        lz.save([], io.StringIO())
    with pytest.raises(TypeError, match="unexpected keyword argument 'weight_only'"):
        lz.load(file, weight_only=True)


def test_a_dict_keeps_its_order(path):
    lz.save({name: lz.ones(1) for name in "cab"}, path)
    assert list(lz.load(path)) == list("cab")


def test_numpy_values_and_tensors_in_metadata_become_plain(path):
    lz.save([], path, {"mean": np.float32(2), "names": np.unique(["b", "a"]), "loss": lz.ones(())})
    assert lz.load_metadata(path) == {"mean": 2, "names": ["a", "b"], "loss": 1}


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path):
    lz.save([1], path)
    loop = []
    loop.append(loop)
    with pytest.raises(TypeError, match="the set at a.0"):
        lz.save({"a": [{1}]}, path)
    with pytest.raises(ValueError, match="holds itself"):
        lz.save(loop, path)
    with pytest.raises(TypeError, match="metadata holds JSON values only"):
        lz.save([2], path, {"x": object()})
    with pytest.raises(TypeError, match="second argument is the file's path"):
        lz.save(path, nn.Linear(1, 1))
    with pytest.raises(lz.ShapeError, match="no shape yet"):
        lz.save(nn.Linear(3), path)
    with pytest.raises(OSError, match="not a regular file"):
        lz.save([2], path.parent)
    assert lz.load(path) == [1]


@posix
def test_a_full_disk_keeps_the_old_file(path):
    import resource

    lz.save([1], path)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        with pytest.raises(OSError, match="which is unchanged"):
            lz.save(np.zeros(1 << 18), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert lz.load(path) == [1]
    assert os.listdir(path.parent) == [path.name]


@posix
def test_permissions_and_links_act_as_for_any_file(tmp_path):
    path, link, other = tmp_path / "new" / "model", tmp_path / "link", tmp_path / "other"
    other.touch()
    lz.save([1], path)
    assert path.stat().st_mode == other.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    lz.save([2], link)
    assert link.is_symlink()
    assert lz.load(path) == [2]
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.cpu
def test_saving_and_loading_do_not_double_memory(path):
    size = 20 * 2**20
    tensors = {str(i): lz.tensor(np.ones(2**20, np.uint8)) for i in range(20)}
    lz.save([], path)
    tracemalloc.start()
    try:
        lz.save(tensors, path)
        assert tracemalloc.get_traced_memory()[1] < 0.1 * size
        assert len(lz.load(path)) == 20
        assert tracemalloc.get_traced_memory()[1] < 1.2 * size
    finally:
        tracemalloc.stop()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_is_never_unpickled(tmp_path):
    payload = pickle.dumps(Trap(tmp_path / "ran"))
    (tmp_path / "model.pkl").write_bytes(payload)
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", payload)
    for name in ("model.pkl", "model.pt"):
        with pytest.raises(FormatError, match="only tensors and plain data are loaded"):
            lz.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def ours(**header):
    return {"__metadata__": {"lazulite": json.dumps({"version": 1, **header})}}


def entry(dtype="U8", shape=(1,), offsets=(0, 1)):
    return {"w": {"dtype": dtype, "shape": shape, "data_offsets": offsets}}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (entry(shape=(2**40,), offsets=(0, 2**40)), "not fully covered"),
        (entry(shape=(1,) * 100), "dimension"),
        (entry("F8_E4M3"), "w has the type F8_E4M3"),
        (entry() | ours(version=4), "format version 4"),
        (entry() | ours(metadata=[1]), "damaged"),
        (entry() | ours(structure=[{"tensor": "w"}, {"tensor": "w"}]), "fits nothing"),
        (entry() | ours(structure={"dict": [[[], 1]]}), "fits nothing"),
        (entry() | ours(structure=json.loads("[" * 99 + "]" * 99)), "nested more than"),
        (entry() | {"__metadata__": {"lazulite": "[" * 100_000}}, "recursion|overflow"),
    ],
)
def test_a_damaged_header_names_the_file_and_the_cause(path, header, cause):
    write_raw(path, header, b"\1")
    with pytest.raises(FormatError, match=f"model.safetensors.*({cause})"):
        lz.load(path)


def test_an_oversized_header_is_refused_unread(path):
    path.write_bytes(struct.pack("<Q", 2**40) + b"{}")
    with pytest.raises(FormatError, match="header too large"):
        lz.load(path)


def test_any_nonzero_byte_is_true(path, engine):
    write_raw(path, entry("BOOL", (3,), (0, 3)), b"\0\2\xff")
    assert lz.load(path)["w"].sum().item() == 2


def test_mangled_files_load_or_raise_a_format_error(path):
    data = {"a": [lz.ones(2, 3), (1, None)], 2: {"b": lz.tensor([True])}}
    lz.save(data, path, {"names": ["x"], "n": 1.5})
    whole = path.read_bytes()
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(1500):
        mangled = bytearray(whole)
        for place in rng.integers(len(whole), size=rng.integers(1, 3)):
            mangled[place] = rng.choice([*b'0129-e"[]{},:\\', rng.integers(256)])
        path.write_bytes(mangled[: rng.integers(len(whole))] if rng.random() < 0.1 else mangled)
        for read in (lz.load, lz.load_metadata):
            try:
                outcomes.add(type(read(path)))
            except FormatError:
                outcomes.add(FormatError)
    assert outcomes == {dict, FormatError}
