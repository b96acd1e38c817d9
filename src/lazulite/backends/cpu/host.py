"""The description of this machine, from what the operating system says about it."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from lazulite.backends.cpu.cores import usable_cores
from lazulite.compiler.machine import Machine
from lazulite.compiler.target import host_target

Facts = Iterator[tuple[str, int]]  # fields of `Machine`


@cache
def host_machine() -> Machine:
    """This machine, with a thread for each physical core. What the system omits has its default."""
    facts: dict[str, int] = {}
    with suppress(OSError):
        read = {"darwin": _macos_facts, "win32": _windows_facts}.get(sys.platform, linux_facts)
        facts.update((name, value) for name, value in read() if value > 0)
    facts["cores"] = facts["threads"] = min(facts.get("cores", sys.maxsize), usable_cores())
    return Machine(host_target(), **facts)  # type: ignore[arg-type]


def linux_facts(root: Path = Path("/sys/devices/system/cpu")) -> Facts:
    """Caches are read from the first processor, so that results do not depend on the affinity."""

    def read(folder: Path, name: str) -> str:
        return (folder / name).read_text().strip()

    def sharing(folder: Path, name: str) -> int:
        return int(read(folder, name).replace(",", ""), 16).bit_count()

    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    yield "cores", len({read(root, f"cpu{n}/topology/thread_siblings") for n in allowed})
    for folder in root.glob("cpu0/cache/index*"):
        level, size = int(read(folder, "level")), int(read(folder, "size").rstrip("K")) << 10
        if level == 2:  # a cluster of cores may share it
            threads = sharing(root, "cpu0/topology/thread_siblings")
            size //= max(sharing(folder, "shared_cpu_map") // threads, 1)
        if read(folder, "type") != "Instruction" and level <= 3:
            yield f"l{level}_bytes", size
        if read(folder, "type") == "Data" and level == 1:
            yield "l1_ways", int(read(folder, "ways_of_associativity"))
            yield "cache_line", int(read(folder, "coherency_line_size"))


def _macos_facts() -> Facts:
    def read(name: str) -> int:
        value, size = ctypes.c_int64(), ctypes.c_size_t(8)
        arguments = ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t()
        ctypes.CDLL(None).sysctlbyname(f"hw.{name}".encode(), *arguments)
        return value.value

    yield "cores", read("physicalcpu")
    yield "cache_line", read("cachelinesize")
    yield "l1_bytes", read("perflevel0.l1dcachesize")
    yield "l1_ways", 8  # macOS does not say
    yield "l2_bytes", read("perflevel0.l2cachesize") // max(read("perflevel0.cpusperl2"), 1)


def _windows_facts() -> Facts:
    records, size = ctypes.create_string_buffer(1 << 16), ctypes.c_uint32(1 << 16)
    if sys.platform == "win32":
        ctypes.windll.kernel32.GetLogicalProcessorInformation(records, ctypes.byref(size))
    # SYSTEM_LOGICAL_PROCESSOR_INFORMATION: a mask, a relation, and a cache's descriptor.
    entries = [x for x in struct.iter_unpack("<QI4xBBHII4x", records.raw[: size.value]) if x[0]]
    yield "cores", sum(relation == 0 for _, relation, *_ in entries)
    for mask, relation, level, ways, line, nbytes, kind in entries:
        if relation == 2 and mask & 1 and kind != 1 and level <= 3:  # the first core's data caches
            yield f"l{level}_bytes", nbytes
            yield from (("l1_ways", ways), ("cache_line", line)) if level == 1 else ()
