"""Turn LLVM IR into callable machine code, through caches in memory and on disk."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from lazulite.backends.cpu import disk_cache
from lazulite.backends.cpu.generation import JIT_LINK, Generation, initialize, thread_count
from lazulite.compiler.target import Target, runnable_levels
from lazulite.core.compiling import compiling, uninterrupted

Build = Callable[[], str]


@dataclass
class Statistics:
    """How many kernels this process has compiled, and how many it has loaded from disk."""

    compiled: int = 0
    loaded: int = 0


statistics = Statistics()

_addresses: dict[tuple[str, Target], int] = {}
_started: dict[tuple[str, Target], Generation] = {}  # oldest first
_library_numbers = itertools.count()


def object_code(ir_text: str, target: Target) -> bytes:
    """Compile a module to an object file, for this machine or another."""
    with compiling(), uninterrupted():
        generation = Generation(ir_text, target)
        generation.run()
        return generation.result()


def load(key: str, build: Build, target: Target) -> int:
    """The address of the function "kernel" in the IR that `build` returns.

    `key` must determine that IR: `build` is called only if no cache knows the key.
    The address is valid for the life of the process.
    """
    return _addresses.get((key, target)) or load_many([(key, build)], target)[0]


def load_many(kernels: Sequence[tuple[str, Build]], target: Target) -> list[int]:
    """`load` for several kernels, generating their machine code in parallel."""
    with compiling():
        start(kernels, target)
        for key, _ in kernels:
            if (key, target) in _started:
                _install(key, target)
        return [_addresses[key, target] for key, _ in kernels]


def start(kernels: Sequence[tuple[str, Build]], target: Target) -> None:
    """Let other threads generate the code for a later `load`, while the caller goes on."""
    with compiling():
        for key, build in kernels:
            if (key, target) in _addresses or (key, target) in _started:
                continue
            if target.name not in runnable_levels():
                raise ValueError(f"this processor cannot execute {target.name} kernels")
            code = disk_cache.read(disk_cache.entry_name(key, target))
            if code is not None:
                with uninterrupted():
                    _addresses[key, target] = _link(code)
                statistics.loaded += 1
                continue
            ir_text = build()
            with uninterrupted():
                _started[key, target] = Generation(ir_text, target)
                _started[key, target].offer()
            if len(_started) > 4 * thread_count():
                _install(*next(iter(_started)))


@uninterrupted()
def _install(key: str, target: Target) -> None:
    try:
        code = _started.pop((key, target)).result()
    except BaseException:  # Ctrl-C may have stopped this thread's work on any of them
        _started.clear()
        raise
    _addresses[key, target] = _link(code)
    statistics.compiled += 1
    disk_cache.write(disk_cache.entry_name(key, target), code)


def _link(code: bytes) -> int:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    library = builder.export_symbol("kernel").link(_linker(), f"kernel{next(_library_numbers)}")
    library.detach()  # never unload: a native thread may run this code even as Python exits
    return int(library["kernel"])


@cache
def _linker() -> llvm.LLJIT:
    initialize()
    linker = llvm.create_lljit_compiler(use_jit_link=JIT_LINK)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))  # it owns the code, so it must never die
    return linker
