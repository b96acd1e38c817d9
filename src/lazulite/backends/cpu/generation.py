"""LLVM's work on a module, from IR to object code, shared between the caller and other threads."""

import _thread
import atexit
import ctypes
import sys
import threading
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache

import llvmlite.binding as llvm

from lazulite.backends.cpu.cores import usable_cores
from lazulite.compiler.target import Target
from lazulite.core import forking

# JITLink keeps an object's sections together, so constants can be addressed relative to the
# code, which spares a register. Windows has the older linker, which needs absolute addresses.
JIT_LINK = sys.platform != "win32"
# Each thread that generates code holds a module in memory, and one thread feeds them all.
_MAX_THREADS = 8

_idle_machines: defaultdict[Target, list[llvm.TargetMachine]] = defaultdict(list)
_waiting: deque["Generation"] = deque()
_workers: set[threading.Event] = set()  # each is set when its thread has run out of work


class Generation:
    """A parsed module. It shares no LLVM state with others, so any thread may finish it.

    A worker has to win back the GIL after each call, so all the short calls are left to the owner.
    """

    def __init__(self, ir_text: str, target: Target) -> None:
        idle = _idle_machines[target]  # one that has been used compiles a small kernel sooner
        self.target, self.machine = target, idle.pop() if idle else machine_for(target)
        # The emitter has tiled and vectorised already, and the code generator hoists invariants.
        self.passes = llvm.create_new_module_pass_manager()
        self.passes.add_always_inliner_pass()
        self.passes.add_sroa_pass()
        self.passes.add_instruction_combine_pass()
        self.passes.add_simplify_cfg_pass()
        options = llvm.create_pipeline_tuning_options(1)
        self.builder = llvm.create_pass_builder(self.machine, options)
        self.error, self.buffer, self.over = llvm.ffi.OutputString(), None, threading.Event()
        self.module = module = llvm.parse_assembly(ir_text, llvm.create_context())
        try:
            module.triple = self.machine.triple
            module.data_layout = str(self.machine.target_data)
            module.verify()  # the code generator aborts the process on a malformed module
        except BaseException:
            module.close()  # left to a traceback's cycle, it could be freed after its context
            raise

    def offer(self) -> None:
        """Let another thread do the work, if one gets to it before `result` is called."""
        _waiting.append(self)
        _workers.difference_update([done for done in _workers if done.is_set()])
        if len(_workers) < thread_count() - 1:
            done = threading.Event()
            # `Thread.start` would wait for the thread. None can start while Python shuts down.
            with suppress(RuntimeError):
                _thread.start_new_thread(_work, (done,))
                _workers.add(done)

    def run(self) -> None:
        """`machine.emit_object` would hold llvmlite's one lock, for nearly all of a compile."""
        emit = llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        try:
            self.passes.run(self.module, self.builder)
            self.buffer = emit(self.machine, self.module, 1, self.error)
        finally:
            self.over.set()

    def result(self) -> bytes:
        """The object code of an offered module. Until that is ready, the caller works too."""
        while not self.over.is_set() and _run_next():
            pass
        self.over.wait()
        library = llvm.ffi.lib
        with self.module, self.passes, self.builder, self.error:
            if not self.buffer:
                raise RuntimeError(str(self.error))
        start = library.LLVMPY_GetBufferStart(self.buffer)
        code = ctypes.string_at(start, library.LLVMPY_GetBufferSize(self.buffer))
        library.LLVMPY_DisposeMemoryBuffer(self.buffer)
        _idle_machines[self.target].append(self.machine)
        return code


def _run_next() -> bool:
    try:
        generation = _waiting.popleft()
    except IndexError:
        return False
    generation.run()
    return True


def _work(done: threading.Event) -> None:
    try:
        while _run_next():
            pass
    finally:
        done.set()


@cache
def thread_count() -> int:
    """How many threads generate code, with the caller."""
    return min(usable_cores(), _MAX_THREADS)


def machine_for(target: Target) -> llvm.TargetMachine:
    initialize()
    addressing = {"reloc": "pic", "codemodel": "small"} if JIT_LINK else {"jit": True}
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, **addressing
    )


@cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _wait_for_workers() -> None:
    """Neither a forked child nor a process that is exiting may find a thread inside LLVM."""
    for done in _workers.copy():
        done.wait()


atexit.register(_wait_for_workers)
with forking.compiling:
    forking.pauses.append((_wait_for_workers, lambda: None))
