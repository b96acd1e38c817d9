"""Turn LLVM IR into callable machine code, through caches in memory and on disk."""

import ctypes
import itertools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from lazulite.backends.cpu import disk_cache
from lazulite.backends.cpu.cores import usable_cores
from lazulite.compiler.target import Target, runnable_levels
from lazulite.core import forking
from lazulite.core.compiling import compiling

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
_started: dict[tuple[str, Target], "_Generation"] = {}  # oldest first
_idle_machines: defaultdict[Target, list[llvm.TargetMachine]] = defaultdict(list)
_library_numbers = itertools.count()


def object_code(ir_text: str, target: Target) -> bytes:
    """Compile a module to an object file, for this machine or another."""
    with compiling():
        return _generate(*_optimize(ir_text, target))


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
    threads = 0
    with compiling():
        for key, build in kernels:
            if (key, target) in _addresses or (key, target) in _started:
                continue
            if target.name not in runnable_levels():
                raise ValueError(f"this processor cannot execute {target.name} kernels")
            code = disk_cache.read(disk_cache.entry_name(key, target))
            if code is not None:
                _addresses[key, target] = _link(code)
                statistics.loaded += 1
                continue
            threads = threads or min(usable_cores(), _MAX_THREADS)
            _started[key, target] = _Generation(*_optimize(build(), target), threads > 1)
            if len(_started) > 2 * threads:
                _install(*next(iter(_started)))


def _install(key: str, target: Target) -> None:
    _started[key, target].over.wait()
    generation = _started.pop((key, target))
    if isinstance(code := generation.outcome, Exception):
        raise code
    _idle_machines[target].append(generation.machine)
    _addresses[key, target] = _link(code)
    statistics.compiled += 1
    disk_cache.write(disk_cache.entry_name(key, target), code)


def _wait() -> None:
    for generation in _started.values():
        generation.over.wait()


with forking.compiling:
    forking.pauses.append((_wait, lambda: None))  # a child would lack the threads


class _Generation(threading.Thread):
    """An executor would need a lock of its own, which a fork takes before it waits for ours."""

    def __init__(self, module: llvm.ModuleRef, machine: llvm.TargetMachine, apart: bool) -> None:
        super().__init__(name="lazulite-compile")
        self.module, self.machine = module, machine
        self.over = threading.Event()  # Ctrl-C in `join` may leave a live thread marked as stopped
        # Once the interpreter is shutting down, as in an atexit hook, no thread can start.
        if apart and threading.main_thread().is_alive():
            self.start()
        else:
            self.run()

    def run(self) -> None:
        try:
            self.outcome: bytes | Exception = _generate(self.module, self.machine)
        except Exception as error:
            self.outcome = error
        self.over.set()


def _optimize(ir_text: str, target: Target) -> tuple[llvm.ModuleRef, llvm.TargetMachine]:
    """Parse and tidy a module. It shares no LLVM state with others, so any thread may finish it."""
    idle = _idle_machines[target]  # one that has been used compiles a small kernel a tenth sooner
    machine = idle.pop() if idle else _machine(target)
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
    with module, llvm.ffi.OutputString() as error:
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
