"""Compiling and loading kernels, and the targets they are compiled for."""

import ctypes
import math
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from lazulite.backends.cpu import disk_cache, generation, jit
from lazulite.compiler import target as targets
from lazulite.compiler.target import host_target, runnable_levels, target_named


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZULITE_CACHE", str(tmp_path))
    monkeypatch.setattr(jit, "_addresses", {})
    monkeypatch.setattr(jit, "_started", {})
    monkeypatch.setattr(jit, "statistics", jit.Statistics())


def constant(value):
    return f"constant {value}", lambda: f"define i64 @kernel() {{ ret i64 {value} }}"


def call(address):
    return ctypes.CFUNCTYPE(ctypes.c_int64)(address)()


def test_memory_then_disk_then_build():
    key, build = constant(7)
    address = jit.load(key, build, host_target())
    assert jit.load(key, pytest.fail, host_target()) == address
    assert jit.statistics == jit.Statistics(compiled=1, loaded=0)
    jit._addresses.clear()
    assert call(jit.load(key, pytest.fail, host_target())) == call(address) == 7
    assert jit.statistics == jit.Statistics(compiled=1, loaded=1)


def test_a_truncated_entry_is_compiled_again():
    key, build = constant(7)
    jit.load(key, build, host_target())
    os.truncate(disk_cache._path(disk_cache.entry_name(key, host_target())), 100)
    for _ in range(2):
        jit._addresses.clear()
        assert call(jit.load(key, build, host_target())) == 7
    assert jit.statistics == jit.Statistics(compiled=2, loaded=1)


def test_many_kernels_keep_their_order_and_compile_once():
    values = [*range(40), 3, 0]
    addresses = jit.load_many([constant(value) for value in values], host_target())
    assert [call(address) for address in addresses] == values
    assert jit.statistics.compiled == 40


def test_threads_compile_each_kernel_once():
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(
            lambda i: call(jit.load(*constant(i // 4), host_target())), range(32)
        )
    assert list(results) == [i // 4 for i in range(32)]
    assert jit.statistics.compiled == 8


@pytest.mark.parametrize("name", runnable_levels())
def test_kernels_reach_the_c_library_and_their_constants(name):
    text = """
    declare double @llvm.sin.f64(double)
    declare double @llvm.pow.f64(double, double)
    declare ptr @memset(ptr, i32, i64)
    define double @kernel(double %x, ptr %bytes, i64 %count) {
      call ptr @memset(ptr %bytes, i32 65, i64 %count)
      %sine = call double @llvm.sin.f64(double %x)
      %power = call double @llvm.pow.f64(double %x, double %sine)
      %rest = frem double %power, 0.75
      ret double %rest
    }"""
    signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_char_p, ctypes.c_int64)
    kernel = signature(jit.load("libm", lambda: text, target_named(name)))
    buffer = ctypes.create_string_buffer(8)
    assert kernel(2.0, buffer, 3) == pytest.approx(math.fmod(2 ** math.sin(2), 0.75))
    assert buffer.value == b"AAA"


@pytest.mark.parametrize("cpu", ["x86-64-v4", "skylake-avx512", "sapphirerapids"])
def test_wide_vectors_stay_wide_and_unfused(cpu):
    text = """
    define void @kernel(ptr %p) {
      %x = load <16 x float>, ptr %p
      %square = fmul <16 x float> %x, %x
      %sum = fadd <16 x float> %square, %x
      store <16 x float> %sum, ptr %p
      ret void
    }"""
    parsed = generation.Generation(text, replace(target_named("avx512"), cpu=cpu))
    parsed.passes.run(parsed.module, parsed.builder)
    assembly = parsed.machine.emit_assembly(parsed.module)
    assert "zmm" in assembly
    assert "ymm" not in assembly
    assert "vfmadd" not in assembly


@pytest.mark.parametrize(
    "text",
    [
        "not IR",
        "define i64 @kernel() { %a = add i64 %b, 1  %b = add i64 %a, 1  ret i64 %b }",
        "define i64 @other() { ret i64 0 }",
        "declare i64 @nowhere() define i64 @kernel() { %a = call i64 @nowhere()  ret i64 %a }",
    ],
)
def test_bad_ir_raises_and_spoils_nothing(text):
    key, build = constant(1)
    with pytest.raises(RuntimeError):
        jit.load_many([constant(2), (key, lambda: text)], host_target())
    assert call(jit.load(key, build, host_target())) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_during_another_threads_compile():
    building = threading.Event()
    key, build = constant(1)

    def slow_build():
        building.set()
        time.sleep(0.05)
        return build()

    thread = threading.Thread(target=jit.load, args=(key, slow_build, host_target()))
    thread.start()
    building.wait()
    if (child := os.fork()) == 0:
        status = 0
        try:
            status = sum(map(call, jit.load_many([constant(i) for i in (1, 2, 3)], host_target())))
        finally:
            os._exit(status)
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


def test_a_foreign_target_is_refused(monkeypatch):
    foreign = "avx2" if "neon" in runnable_levels() else "neon"
    with pytest.raises(ValueError, match=f"cannot execute {foreign}"):
        jit.load(*constant(1), target_named(foreign))
    monkeypatch.setenv("LAZULITE_TARGET", foreign)
    with pytest.raises(ValueError, match="can only execute"):
        targets.host_target.__wrapped__()


@pytest.mark.parametrize("name", runnable_levels())
def test_the_setting_chooses_the_target(name, monkeypatch):
    monkeypatch.setenv("LAZULITE_TARGET", name)
    assert targets.host_target.__wrapped__() == target_named(name)


def test_kernels_that_were_started_survive_an_interrupted_load(monkeypatch):
    kernels = [constant(value) for value in range(3)]
    generation._wait_for_workers()
    monkeypatch.setattr(generation, "thread_count", lambda: 1)  # so that the caller runs them all
    jit.start(kernels, host_target())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(generation.Generation, "run", lambda _: signal.default_int_handler(2, None))
        jit.load(*kernels[2], host_target())
    assert list(map(call, jit.load_many(kernels, host_target()))) == [0, 1, 2]


def test_ctrl_c_waits_until_llvm_has_been_left(monkeypatch):
    result, finished = generation.Generation.result, []

    def interrupted(self):
        signal.raise_signal(signal.SIGINT)
        finished.append(result(self))
        return finished[0]

    monkeypatch.setattr(generation.Generation, "result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jit.load(*constant(1), host_target())
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert finished
