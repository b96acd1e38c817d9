"""Turn LLVM IR into callable machine code, through caches in memory and on disk."""

import ctypes
import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from lazulite.backends.cpu import disk_cache
from lazulite.backends.cpu.cores import usable_cores
from lazulite.compiler.target import Target, runnable_levels
from lazulite.core import forking

Build = Callable[[], str]


@dataclass
class Statistics:
    """How many kernels this process has compiled, and how many it has loaded from disk."""

    compiled: int = 0
    loaded: int = 0


statistics = Statistics()

# JITLink keeps an object's sections together, so constants can be addressed relative to the
# code, which spares a register. Windows has the older linker, which needs absolute addresses.
_JIT_LINK = sys.platform != "win32"
# Each thread that generates code holds a module in memory, and one thread feeds them all.
_MAX_THREADS = 8

_addresses: dict[tuple[str, Target], int] = {}
_library_numbers = itertools.count()


def object_code(ir_text: str, target: Target) -> bytes:
    """Compile a module to an object file, for this machine or another."""
    with forking.compiling:
        return _generate(*_optimize(ir_text, target))


def load(key: str, build: Build, target: Target) -> int:
    """The address of the function "kernel" in the IR that `build` returns.

    `key` must determine that IR: `build` is called only if no cache knows the key.
    The address is valid for the life of the process.
    """
    return _addresses.get((key, target)) or load_many([(key, build)], target)[0]


def load_many(kernels: Sequence[tuple[str, Build]], target: Target) -> list[int]:
    """`load` for several kernels, generating their machine code in parallel."""
    with forking.compiling:
        missing = {}
        for key, build in dict(kernels).items():
            if (key, target) in _addresses:
                continue
            if target.name not in runnable_levels():
                raise ValueError(f"this processor cannot execute {target.name} kernels")
            code = disk_cache.read(disk_cache.entry_name(key, target))
            if code is None:
                missing[key] = build
            else:
                _addresses[key, target] = _link(code)
                statistics.loaded += 1
        if missing:
            _compile(missing, target)
        return [_addresses[key, target] for key, _ in kernels]


def _compile(builds: dict[str, Build], target: Target) -> None:
    def install(key: str, code: bytes) -> None:
        _addresses[key, target] = _link(code)
        statistics.compiled += 1
        disk_cache.write(disk_cache.entry_name(key, target), code)

    threads = min(len(builds), usable_cores(), _MAX_THREADS)
    # Once the interpreter is shutting down, as in an atexit hook, no thread can start.
    if threads == 1 or not threading.main_thread().is_alive():
        for key, build in builds.items():
            install(key, object_code(build(), target))
        return

    running: deque[tuple[str, _Generation]] = deque()
    for key, build in builds.items():
        running.append((key, _Generation(*_optimize(build(), target))))
        if len(running) > 2 * threads:
            oldest, generation = running.popleft()
            install(oldest, generation.result())
    for key, generation in running:
        install(key, generation.result())


class _Generation(threading.Thread):
    """An executor would need a lock of its own, which a fork takes before it waits for ours."""

    def __init__(self, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
        super().__init__(name="lazulite-compile")
        self.module, self.machine = module, machine
        self.start()

    def run(self) -> None:
        try:
            self.outcome: bytes | Exception = _generate(self.module, self.machine)
        except Exception as error:
            self.outcome = error

    def result(self) -> bytes:
        self.join()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def _optimize(ir_text: str, target: Target) -> tuple[llvm.ModuleRef, llvm.TargetMachine]:
    """Parse and tidy a module. It shares no LLVM state with others, so any thread may finish it."""
    machine = _machine(target)
    # The emitter has tiled and vectorised already, and the code generator hoists invariants.
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
    module = llvm.parse_assembly(ir_text, llvm.create_context())
    try:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()  # the code generator aborts the process on a malformed module
        passes.run(module, builder)
    except BaseException:
        module.close()  # left to a traceback's cycle, it could be freed after its context
        raise
    return module, machine


def _generate(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> bytes:
    """`machine.emit_object(module)`, outside the lock that llvmlite holds around every call.

    Nearly all of a compile is spent here, and LLVM is thread-safe across separate contexts.
    """
    library = llvm.ffi.lib
    with module, machine, llvm.ffi.OutputString() as error:
        buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    start, size = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
    code = ctypes.string_at(start, size)
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def _machine(target: Target) -> llvm.TargetMachine:
    _initialize()
    addressing = {"reloc": "pic", "codemodel": "small"} if _JIT_LINK else {"jit": True}
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, **addressing
    )


def _link(code: bytes) -> int:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    library = builder.export_symbol("kernel").link(_linker(), f"kernel{next(_library_numbers)}")
    library.detach()  # never unload: a native thread may run this code even as Python exits
    return int(library["kernel"])


@cache
def _linker() -> llvm.LLJIT:
    _initialize()
    linker = llvm.create_lljit_compiler(use_jit_link=_JIT_LINK)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))  # it owns the code, so it must never die
    return linker


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
