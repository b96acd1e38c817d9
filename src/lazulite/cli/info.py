"""`lazulite info`: what lazulite finds on this machine."""

import argparse
import platform
from pathlib import Path

import numpy as np

import lazulite as lz

SUMMARY = "Show the devices, vector instructions, threads and kernel cache."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    import llvmlite  # here, so that the other commands load LLVM only if they compile

    from lazulite.backends.cpu import disk_cache
    from lazulite.backends.cpu.host import host_machine

    machine, cache = host_machine(), Path(disk_cache.folder())
    target, levels = machine.target, (machine.l1_bytes, machine.l2_bytes, machine.l3_bytes)
    sizes = [path.stat().st_size for path in cache.glob("*/*") if not path.suffix]  # no drafts
    libraries = f"NumPy {np.__version__}, llvmlite {llvmlite.__version__}"
    facts = {
        "lazulite": f"{lz.__version__}, on Python {platform.python_version()}, {libraries}",
        "devices": ", ".join(_devices()),
        "vectors": f"{target.name}, {target.vector_bytes * 8} bits wide, on {target.cpu}",
        "cores": f"{machine.cores}, with caches of {' + '.join(str(n >> 10) for n in levels)} KiB",
        "threads": lz.get_num_threads(),
        "cache": f"{cache}: {len(sizes):,} kernels, {sum(sizes) / 2**20:.1f} of"
        f" {disk_cache.LIMIT_BYTES >> 20} MiB",
    }
    for name, fact in facts.items():
        print(f"{name:10}{fact}")


def _devices() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(lz.cuda.device_count())]
    return ["cpu", *gpus, *["mps"] * lz.mps.is_available()]
