"""The driver and its threads, against a plain Python reading of the table."""

import ctypes
import dataclasses
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lazulite.backends.cpu import driver, jit, pool
from lazulite.backends.cpu.cores import cgroup_quotas
from lazulite.backends.cpu.table import Launch, Pointer, Stage, Table
from lazulite.compiler.target import host_target, target_named

# out[i] = 3 * out[i] + x[numbers[0] - i] for i in start..stop; returns numbers[1].
MIX = """
define i32 @kernel(ptr %pointers, ptr %numbers, i64 %start, i64 %stop) {
entry:
  %out = load ptr, ptr %pointers
  %x.at = getelementptr ptr, ptr %pointers, i64 1
  %x = load ptr, ptr %x.at
  %top = load i64, ptr %numbers
  br label %test
test:
  %i = phi i64 [%start, %entry], [%next, %body]
  %more = icmp slt i64 %i, %stop
  br i1 %more, label %body, label %done
body:
  %j = sub i64 %top, %i
  %from = getelementptr i64, ptr %x, i64 %j
  %to = getelementptr i64, ptr %out, i64 %i
  %a = load i64, ptr %from
  %b = load i64, ptr %to
  %triple = mul i64 %b, 3
  %sum = add i64 %a, %triple
  store i64 %sum, ptr %to
  %next = add i64 %i, 1
  br label %test
done:
  %result.at = getelementptr i64, ptr %numbers, i64 1
  %wide = load i64, ptr %result.at
  %result = trunc i64 %wide to i32
  ret i32 %result
}
"""
WORDS = ctypes.POINTER(ctypes.c_int64)
Kernel = ctypes.CFUNCTYPE(ctypes.c_int32, WORDS, WORDS, ctypes.c_int64, ctypes.c_int64)
KEPT = []
ROOT = Path(__file__).parents[2]
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(autouse=True)
def four_threads():
    before = pool.thread_count()
    pool.set_thread_count(4)
    yield
    pool.set_thread_count(before)


def run(stages, *addresses, rest=(), meanwhile=None):
    """With something to do `meanwhile`, the caller leaves the `rest` to the workers."""
    table, frame = Table(stages, rest=rest), np.array([0, *addresses], np.int64)
    start, join = pool.runner()
    start(table.address, frame.ctypes.data, meanwhile is not None)
    try:
        if meanwhile is not None:
            meanwhile()
    finally:
        join()
    return frame[0]


def python_launch(function, pointers=(), numbers=(), slice_size=1, extent=1 << 40):
    kernel = Kernel(lambda *arguments: function(*arguments) or 0)
    KEPT.append(kernel)
    return Launch(ctypes.cast(kernel, ctypes.c_void_p).value, pointers, numbers, slice_size, extent)


def run_python(function, slices, slices_per_task=1, *arguments, **keywords):
    launch = python_launch(function, *arguments, **keywords)
    assert run([Stage((launch,), slices, slices_per_task)], 1000, 2000) == 1


def mix(out, x, size, slice_size=1, result=0):
    function = jit.load("test mix", lambda: MIX, host_target())
    return Launch(function, (Pointer(out), Pointer(x)), (size - 1, result), slice_size, size)


def check_random_program(seed):
    """Each stage reads the other array backwards, so a task lost, repeated or early shows."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 20_000))
    arrays = rng.integers(0, 100, (2, size))
    expected, stages = arrays.copy(), []
    for step in range(40):
        out, slice_size, repeats = step % 2, int(rng.integers(1, 200)), int(rng.integers(1, 4))
        launches = (mix(1 + out, 2 - out, size, slice_size),) * repeats
        stages.append(Stage(launches, -(-size // slice_size), int(rng.integers(1, 50))))
        for _ in launches:
            expected[out] = 3 * expected[out] + expected[1 - out, ::-1]
    cut, away = rng.integers(41), rng.random() * 1e-3
    meanwhile = [None, lambda: None, lambda: time.sleep(away)][seed % 3]
    addresses = arrays[0].ctypes.data, arrays[1].ctypes.data
    assert run(stages[:cut], *addresses, rest=stages[cut:], meanwhile=meanwhile) == 1
    np.testing.assert_array_equal(arrays, expected)


def check_threads_meet(count):
    meeting = threading.Barrier(count, timeout=20)
    workers = []

    def meet(pointers, *_):
        meeting.wait()
        workers.append(pointers[0] - 1000)

    run_python(meet, count, pointers=(Pointer(1, per_worker=1),))
    assert sorted(workers) == list(range(count))


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_random_programs(threads):
    pool.set_thread_count(threads)
    for seed in range(20):
        check_random_program(seed)


def test_arguments_of_each_task():
    calls = []
    pointers = (Pointer(2, 8, per_slice=16), *(Pointer(1, i) for i in range(255)))

    def note(pointers, numbers, start, stop):
        calls.append((start, stop, pointers[0], pointers[255], numbers[:2]))

    run_python(note, 7, 3, pointers, (-5, 1 << 50), slice_size=10, extent=64)
    assert sorted(calls) == [
        (10 * n, min(10 * n + 10, 64), 2008 - 16 * n, 1254, [-5, 1 << 50]) for n in range(7)
    ]


def test_workers_run_at_once_and_wake_from_sleep():
    for _ in range(3):
        check_threads_meet(4)
        time.sleep(0.01)


def check_waking(count):
    """Count each thread's calls to wake another, when a stage finds all the workers asleep."""
    pool.set_thread_count(count)
    pool.runner()
    shared, wakers = pool._shared, Counter()
    Acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int)
    Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    acquire, release, sleepers = Acquire(shared.acquire_lock), Release(shared.release_lock), set()

    def blocking(lock, timeout, interruptible):
        if timeout < 0 and threading.get_ident() != threading.main_thread().ident:
            sleepers.add(lock)
        return acquire(lock, timeout, interruptible)

    def waking(lock):
        if lock in sleepers:
            sleepers.remove(lock)
            wakers[threading.get_ident()] += 1
        release(lock)

    KEPT.extend([Acquire(blocking), Release(waking)])
    shared.acquire_lock, shared.release_lock = map(pool._address, KEPT[-2:])
    check_threads_meet(count)
    while len(sleepers) < count - 1:
        time.sleep(0.01)
    wakers.clear()
    check_threads_meet(count)
    assert wakers.total() > count // 2 and max(wakers.values()) <= driver.CHILDREN
    for seed in range(6):
        check_random_program(seed)


def test_no_thread_wakes_more_than_a_few_of_64_workers():
    script = "import os, tests.cpu.test_pool as t; t.check_waking(64); os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, cwd=ROOT)


@pytest.mark.parametrize(("threads", "tasks"), [(4, 1), (4, 2), (2, 30), (1, 30)])
def test_workers_stay_below_threads_and_tasks(threads, tasks):
    check_threads_meet(4)
    pool.set_thread_count(threads)
    owners = set()

    def note(pointers, *_):
        owners.add((pointers[0] - 1000, threading.get_ident()))
        time.sleep(0.001)

    run_python(note, tasks, pointers=(Pointer(1, per_worker=1),))
    assert len(dict(owners)) == len(owners)
    assert set(dict(owners)) <= set(range(min(threads, tasks)))
    assert dict(owners).get(0, threading.get_ident()) == threading.get_ident()


@pytest.mark.parametrize("tasks", [1, 2, 9])
def test_workers_finish_a_program_that_its_caller_has_left(tasks):
    left, done = threading.Event(), threading.Semaphore(0)

    def task(*_):
        if left.wait(timeout=20):
            done.release()

    def meanwhile():
        left.set()
        assert all(done.acquire(timeout=20) for _ in range(3 * tasks))

    assert run([], rest=[Stage((python_launch(task),), tasks, 1)] * 3, meanwhile=meanwhile) == 1


def test_a_caller_that_joins_takes_a_share():
    meeting, met = threading.Barrier(4, timeout=20), set()

    def meet(*_):
        meeting.wait()
        met.add(threading.get_ident())

    run([], rest=[Stage((python_launch(meet),), 4, 1)], meanwhile=lambda: time.sleep(0.01))
    assert len(met) == 4
    assert threading.get_ident() in met


def test_every_thread_that_joins_waits_for_the_end():
    ended = []
    slow = python_launch(lambda *_: time.sleep(0.05) or ended.append(True))

    def after_joining(_):
        pool.runner()[1]()
        return ended[:]

    def meanwhile():
        with ThreadPoolExecutor(3) as executor:
            assert list(executor.map(after_joining, range(3))) == [[True]] * 3

    run([], rest=[Stage((slow,), 1, 1)], meanwhile=meanwhile)


def test_a_stuck_thread_loses_its_other_tasks():
    others = threading.Semaphore(0)
    waited = []

    def task(_pointers, _numbers, start, _stop):
        if start == 0:
            waited.extend(others.acquire(timeout=5) for _ in range(15))
        others.release()

    run_python(task, 16)
    assert waited == [True] * 15


@pytest.mark.parametrize("slices_per_task", [1, 8])
def test_failure_finishes_its_stage_and_skips_the_rest(slices_per_task):
    out, ones = np.zeros(8, np.int64), np.ones(8, np.int64)
    good, bad = mix(1, 2, 8), mix(1, 2, 8, result=7)
    stages = [Stage((bad, good), 8, slices_per_task), Stage((good,), 8, slices_per_task)]
    addresses = out.ctypes.data, ones.ctypes.data
    assert run(stages, *addresses, rest=stages[1:], meanwhile=lambda: None) == 2
    assert out.tolist() == [4] * 8
    check_random_program(0)


def test_empty_work_is_skipped():
    assert run([]) == run([Stage((), 4, 1), Stage((Launch(0, (), (), 1, 0),), 0, 1)]) == 1


def test_bad_tables_and_counts_are_refused():
    with pytest.raises(ValueError, match="tasks of 0"):
        Table([Stage((), 4, 0)])
    with pytest.raises(ValueError, match="at most 256 pointers"):
        Table([Stage((Launch(0, (Pointer(1),) * 257, (), 1, 1),), 1, 1)])
    for count in (0, 257):
        with pytest.raises(ValueError, match="between 1 and 256"):
            pool.set_thread_count(count)


def test_several_python_threads_share_the_pool():
    with ThreadPoolExecutor(4) as executor:
        assert len(list(executor.map(check_random_program, range(40)))) == 40


def test_idle_workers_use_no_cpu():
    check_threads_meet(4)

    def busy_seconds():
        start = time.process_time()
        time.sleep(0.05)
        return time.process_time() - start

    assert any(busy_seconds() < 0.002 for _ in range(20))


@forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers():
    check_threads_meet(4)
    if (child := os.fork()) == 0:
        status = 1
        try:
            check_threads_meet(4)
            check_random_program(1)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_exit_is_clean_while_workers_spin():
    script = """
import array
from lazulite.backends.cpu import jit, pool
from lazulite.backends.cpu.table import Launch, Stage, Table
from lazulite.compiler.target import host_target
nothing = jit.load("test nothing", lambda: "define i32 @kernel() { ret i32 0 }", host_target())
table = Table([Stage((Launch(nothing, (), (), 1, 9),), 9, 1)] * 99)
frame = array.array("q", [0])
pool.runner()[0](table.address, frame.buffer_info()[0], False)
print(pool.thread_count(), frame[0])
"""
    environment = {**os.environ, "LAZULITE_THREADS": "3"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, [b"3", b"1"], b"")


@pytest.mark.parametrize("setting", ["0", "many", "-1", "1000"])
def test_a_bad_thread_setting_is_named(setting, monkeypatch):
    monkeypatch.setattr(pool, "_threads", None)
    monkeypatch.setenv("LAZULITE_THREADS", setting)
    with pytest.raises(ValueError, match="LAZULITE_THREADS"):
        pool.thread_count()


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"}, [8, 2]),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, [3]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
        ("3:cpuset:/", {"cpu.max": "100 100"}, []),
    ],
)
def test_cgroup_quotas(membership, files, quotas, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_quotas(tmp_path)) == quotas


@pytest.mark.parametrize("name", ["avx512", "avx2", "sse", "neon"])
def test_the_driver_compiles_for_every_target(name):
    target = target_named(name)
    assert b"kernel" in jit.object_code(driver.source(target), target)


def test_the_driver_compiles_for_apple_silicon():
    target = dataclasses.replace(target_named("neon"), triple="arm64-apple-darwin", cpu="apple-m1")
    # On Windows, llvmlite makes every JIT's objects ELF, whose names have no leading underscore.
    name = b"kernel" if sys.platform == "win32" else b"_kernel"
    assert name in jit.object_code(driver.source(target), target)
