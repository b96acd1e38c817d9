"""The loader: its order, its randomness, replays and shares, on every kind of data set."""

import random
import sys
import threading
from collections import namedtuple
from itertools import count, islice

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import lazulite as lz
from lazulite.core.recording.tape import local
from lazulite.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    StackDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    columns,
    default_collate,
    get_worker_info,
)
from support import recorded

pytestmark = pytest.mark.usefixtures("interpreter")

X = np.arange(66, dtype=np.float32).reshape(11, 2, 3)
Y = np.arange(11)


class Noisy(Dataset):
    def __init__(self):
        self.read = []

    def __len__(self):
        return 11

    def __getitem__(self, index):
        self.read.append(index)
        return lz.rand(2), index


class Stream(IterableDataset):
    def __iter__(self):
        return ((lz.rand(2), i) for i in range(11))


def plain(batches):
    return [tuple(x.tolist() for x in batch) for batch in batches]


def labels(batches):
    return [label for _, y in batches for label in y.tolist()]


@pytest.fixture(params=["arrays", "tensors", "mapped", "pairs", "subset"])
def dataset(request, tmp_path):
    np.save(tmp_path / "x.npy", X)
    return {
        "arrays": lambda: (X, Y),
        "tensors": lambda: TensorDataset(lz.tensor(X), lz.arange(12)[:11]),
        "mapped": lambda: (np.load(tmp_path / "x.npy", mmap_mode="r"), Y),
        "pairs": lambda: list(zip(X, Y, strict=True)),
        "subset": lambda: Subset(Subset(TensorDataset(X, Y), Y[::-1]), range(-1, -12, -1)),
    }[request.param]()


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_pass_has_each_sample_once(dataset, shuffle, drop_last):
    loader = DataLoader(dataset, 4, shuffle, drop_last=drop_last)
    batches = list(loader)
    assert [len(y) for _, y in batches] == [4, 4, 3][: len(loader)]
    assert len(loader) == 3 - drop_last
    for x, y in batches:
        assert_array_equal(x.numpy(), X[y.numpy()], strict=True)
    seen = labels(batches)
    assert len(set(seen)) == len(seen)
    assert (seen == sorted(seen)) != shuffle
    assert (labels(loader) == seen) != shuffle
    assert labels(loader.in_order()) == list(Y)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_batch_of_arrays_is_one_operation_and_one_program(engine, shuffle):
    loader = DataLoader((X, Y, Y > 4), 2, shuffle)
    batches = iter(loader)
    assert recorded(lambda: next(batches)) == ["batch"]
    for x, y, large in batches:
        assert_array_equal(x.numpy(), X[y.numpy()])
        assert_array_equal(large.numpy(), y.numpy() > 4)
    assert [x.numpy().shape for x, _, _ in loader.batches(share=(0, 3))] == [(0, 2, 3)] * 6


ODD = {
    "reversed": lambda a: a[::-1].copy()[::-1],
    "strided": lambda a: a.repeat(2, 1)[:, ::2],
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(">f4"),
    "frame": lambda a: pd.DataFrame(a, index=Y[::-1]),
}


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("limit", [0, 2**30], ids=["in place", "copied"])
def test_any_array_gives_the_values_of_a_plain_one(odd, limit, monkeypatch):
    monkeypatch.setattr(columns, "COPIED_BYTES", limit)
    flat = X.reshape(11, 6)
    for x, y in DataLoader((ODD[odd](flat), pd.Series(Y, index=Y[::-1])), 4, shuffle=True):
        assert_array_equal(x.numpy(), flat[y.numpy()], strict=True)


def test_an_array_is_copied_and_a_tensor_is_not():
    array, kept = Y.copy(), lz.tensor(Y)
    loader = DataLoader((array, kept), 11)
    _, early = next(iter(loader))
    early += 100
    array += 1
    kept += 1
    assert plain(loader) == [(list(Y), list(Y + 1))]
    assert early.tolist() == list(Y + 100)


def test_one_array_gives_bare_tensors():
    assert [x.shape for x in DataLoader(X, 8)] == [(8, 2, 3), (3, 2, 3)]
    assert list(DataLoader(Y, 8, collate_fn=lambda rows: int(sum(rows)))) == [28, 27]
    assert list(DataLoader(X[:0], 8, shuffle=True)) == []


def test_a_subclass_is_asked_for_its_samples():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return tuple(2 * x for x in super().__getitem__(index))

    assert labels(DataLoader(Subset(Doubled(X, Y), [3, 1]), 2)) == [6, 2]


@pytest.mark.parametrize("kind", [Noisy, Stream])
def test_randomness_differs_by_sample_and_pass_but_not_by_workers(kind):
    def two_passes(workers):
        lz.manual_seed(1)
        loader = DataLoader(kind(), 4, kind is Noisy, num_workers=workers)
        return plain(loader) + plain(loader), lz.rand(1).item()

    batches, after = two_passes(0)
    assert len({tuple(row) for x, _ in batches for row in x}) == 22
    assert two_passes(1) == two_passes(3) == (batches, after)


def test_a_generator_of_its_own_leaves_the_default_one_alone():
    state = lz.get_rng_state().tolist()
    loaders = [DataLoader(Noisy(), 4, True, generator=lz.Generator().manual_seed(3)) for _ in "ab"]
    assert plain(loaders[0]) == plain(loaders[1])
    assert lz.get_rng_state().tolist() == state


@pytest.mark.parametrize("make", [lambda: (X, Y), Noisy, Stream], ids=["arrays", "noisy", "stream"])
def test_a_pass_can_be_replayed_and_shared_out(make):
    loader = DataLoader(make(), 5, make is not Stream)
    whole = plain(loader.batches(7))
    assert plain(loader.batches(7, start=1)) == whole[1:]
    assert plain(loader.batches(7, start=3)) == []
    shares = [list(loader.batches(7, share=(rank, 3))) for rank in range(3)]
    assert [len(share[-1][1]) for share in shares] == [0, 0, 1]
    joined = [tuple(map(lz.cat, zip(*parts, strict=True))) for parts in zip(*shares, strict=True)]
    assert plain(joined) == whole


def test_a_replay_loads_only_what_it_gives():
    data = Noisy()
    list(DataLoader(data, 4).batches(0, start=1, share=(1, 2)))
    assert data.read == [6, 7, 9, 10]


def test_samplers(dataset):
    part = DataLoader(dataset, 2, sampler=SubsetRandomSampler([9, 1, 5, 3, 7]))
    assert len(part) == 3
    assert labels(part.batches(1)) == labels(part.batches(1)) != labels(part.batches(2))
    assert labels(part.in_order()) == [1, 3, 5, 7, 9]

    weighted = DataLoader(dataset, 200, sampler=WeightedRandomSampler([3, 1] + [0] * 9, 200))
    assert np.bincount(labels(weighted)) == pytest.approx([150, 50], abs=20)
    assert labels(weighted.in_order()) == list(Y)
    with pytest.raises(IndexError, match="out of range"):
        list(DataLoader(dataset, sampler=[0, 11]))


def test_a_fixed_order_is_kept_and_a_random_one_is_undone(dataset):
    class Backwards:
        def __iter__(self):
            return reversed(range(4))

    class Shuffled:
        def __iter__(self):
            return iter(random.sample([[9, 4], [2], [7, 0]], 3))

    def settled(*args, **options):
        return [y.tolist() for _, y in DataLoader(dataset, *args, **options).in_order()]

    state = random.getstate()
    for order in ([5, 1, 5], np.array([5, 1, 5]), lz.tensor([5, 1, 5]), iter([5, 1, 5])):
        assert settled(2, sampler=order, drop_last=True) == [[5, 1], [5]]
    assert settled(4, sampler=Backwards()) == [[3, 2, 1, 0]]
    assert settled(4, sampler=DistributedSampler(Y[:4], 1, 0)) == [[0, 1, 2, 3]]
    assert settled(batch_sampler=[[3, 1], [0]]) == [[3, 1], [0]]
    assert settled(batch_sampler=Shuffled()) == [[0, 2], [4, 7], [9]]
    assert settled(batch_sampler=BatchSampler(RandomSampler(Y[:3]), 2, True)) == [[0, 1], [2]]
    assert random.getstate() == state


def test_a_sampler_may_be_endless(dataset):
    loader = DataLoader(dataset, 4, sampler=(n % 11 for n in count()), num_workers=2)
    assert labels(islice(loader, 4)) == [n % 11 for n in range(16)]
    loader = DataLoader(dataset, 11, sampler=RandomSampler(Y, num_samples=10**15))
    assert sorted(labels(islice(loader, 1))) == list(Y)


def test_a_batch_sampler_can_be_resumed_and_shared_out(dataset):
    loader = DataLoader(dataset, batch_sampler=[[0, 1], [4, 3, 2], [9]])
    assert len(loader) == 3
    assert [y.tolist() for _, y in loader.batches(0, 1, (0, 2))] == [[4], []]


def test_samples_by_key_without_batches_and_from_joined_data_sets():
    by_name = DataLoader({"a": (X[0], "first"), "b": (X[1], "second")}, None, sampler=["b"])
    assert [(x.tolist(), name) for x, name in by_name] == [(X[1].tolist(), "second")]
    assert labels(DataLoader(Subset(Noisy(), [4]) + Noisy(), 5)) == [4, *Y]
    assert labels(DataLoader(Stream() + Stream(), 5)) == [*Y, *Y]
    assert StackDataset(a=Y, b=-Y)[3] == {"a": 3, "b": -3}
    assert Subset(TensorDataset(X, Y), [3, 1])[:][1].tolist() == [3, 1]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("size", "expected"), [(2, [[1, 2], [3]]), (3, [[1, 2, 3]])])
def test_a_pass_ends_although_its_iterator_rewinds(size, expected, workers):
    class Rewinding(IterableDataset):
        place = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.place = (self.place + 1) % 4
            return self.place or next(iter(()))

    loader = DataLoader(Rewinding(), size, num_workers=workers)
    assert [[x.tolist() for x in islice(loader, 9)] for _ in range(2)] == [expected] * 2


class Drawing(Dataset):
    """Seeds the global generators, as is done to crop an image and its mask alike."""

    def __len__(self):
        return 8

    def __getitem__(self, index):
        seed, draws = np.random.randint(2**30), []  # noqa: NPY002
        for _ in range(2):
            random.seed(seed)
            threading.Event().wait(0.001)
            draws.append(random.random())
        return draws


forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@forks
@pytest.mark.filterwarnings("ignore:.*one at a time")
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"multiprocessing_context": "fork"}, {"worker_init_fn": abs}]
)
def test_global_generators_differ_by_worker_and_pass_and_repeat_by_seed(options, persistent):
    if "fork" in options.values() and sys.platform == "win32":
        pytest.skip("Windows has no fork")

    def draws():
        lz.manual_seed(0)
        np.random.seed(0)  # noqa: NPY002
        loader = DataLoader(Drawing(), 2, num_workers=2, persistent_workers=persistent, **options)
        return np.hstack([batch for _ in range(3) for batch in plain(loader)]).tolist()

    first, second = found = draws()
    assert first == second
    assert len(set(first)) == 24
    assert draws() == found


class Split(IterableDataset):
    offset = 0

    def __iter__(self):
        info = get_worker_info()
        return iter(range(self.offset + info.id, self.offset + 5, info.num_workers))


def set_offset(worker):
    get_worker_info().dataset.offset = 100 * (worker + 1)


@forks
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_each_process_reads_its_own_part_of_a_stream():
    def batches(**options):
        loader = DataLoader(Split(), 2, num_workers=2, persistent_workers=True, **options)
        first, second = ([x.tolist() for x in loader] for _ in range(2))
        assert first == second
        return first

    assert batches() == [[0, 1], [2, 3], [4]]
    assert batches(worker_init_fn=set_offset) == [[100, 101], [102, 103], [104]]
    options = {"worker_init_fn": set_offset, "multiprocessing_context": "fork"}
    assert batches(**options) == [[100, 102], [201, 203], [104]]
    assert get_worker_info() is None


def test_workers_pass_errors_on_and_end_with_the_pass():
    class Broken(Noisy):
        def __getitem__(self, index):
            return 1 // (index - 5), index

    before = threading.active_count()
    batches = iter(DataLoader(Broken(), 4, num_workers=2))
    assert labels([next(batches)]) == [0, 1, 2, 3]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    for data in (Noisy(), Stream()):
        next(iter(DataLoader(data, num_workers=2)))
        list(DataLoader(data, num_workers=2))
    assert threading.active_count() <= before


def test_an_iterator_gives_one_pass_and_then_says_so():
    loader = DataLoader(zip(X, Y, strict=True), 4, drop_last=True)
    assert labels(loader) == list(range(8))
    with pytest.raises(RuntimeError, match="only one pass"):
        iter(loader.in_order())


def test_collating_keeps_the_structure():
    Pair = namedtuple("Pair", "name size")
    batch = default_collate([{"x": X[i], "pair": Pair(f"n{i}", i)} for i in range(2)])
    assert_array_equal(batch["x"].numpy(), X[:2], strict=True)
    assert (batch["pair"].name, batch["pair"].size.tolist()) == (["n0", "n1"], [0, 1])
    leaf = lz.ones(2, requires_grad=True)
    default_collate([leaf, leaf]).sum().backward()
    assert leaf.grad.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DataLoader((X, Y[:3])), r"same number of rows, not \(11, 2, 3\), \(3,\)"),
        (lambda: DataLoader(()), "same number of rows"),
        (lambda: DataLoader((X, Y), 0), "batch_size must be an integer of 1 or more"),
        (lambda: DataLoader(X, 2, batch_sampler=[[0]]), "takes the place of batch_size"),
        (lambda: DataLoader("photos"), "cannot read samples from str"),
        (lambda: DataLoader(Stream(), shuffle=True), "cannot be reordered"),
        (lambda: DataLoader(X, shuffle=True, sampler=[0]), "not both"),
        (lambda: DataLoader(X, multiprocessing_context="spawn"), "processes need"),
        (lambda: DataLoader(X).batches(share=(2, 2)), "share must be"),
        (lambda: list(DataLoader([X[0], X[0, 0]], 2)), r"one shape, not \(2, 3\) and \(3,\)"),
        (lambda: list(DataLoader([[1], [1, 2]], 2)), "one length"),
        (lambda: list(DataLoader([None])), "batch of NoneType"),
        (lambda: Subset(X, [True, False]), "list of integers"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError, lz.ShapeError), match=message):
        make()


def test_collating_with_tensors_is_no_part_of_the_step():
    texts = [lz.tensor(np.ones(length)) for length in (3, 5, 2, 4)]
    for batch in DataLoader(texts, 2, collate_fn=lz.nn.utils.rnn.pad_sequence):
        assert not local.tape.calls
        assert batch.numpy().sum() in (8, 6)
