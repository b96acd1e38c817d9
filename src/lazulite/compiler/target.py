"""The processors that kernels are compiled for."""

import os
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import NamedTuple


class DotProduct(NamedTuple):
    """An instruction that multiplies several narrow elements in each 32-bit lane, and sums them."""

    name: str  # the emitter's, in `codegen.llvm.dot_products`
    operands: str  # the type of the narrow elements
    feature: str  # LLVM's name for the extension that has it
    vector_bytes: int
    run: int = 0  # words whose products share a 16-bit sum, if the input must be scaled to fit it


# For each type of operand, the fastest comes first.
DOT_PRODUCTS = (
    DotProduct("vdpbf16ps", "bfloat16", "+avx512bf16", 64),
    *(
        DotProduct(name, operands, feature, size)
        for name, feature, size in (
            ("vpdpbusd", "+avx512vnni", 64),
            ("vpdpbusd", "+avxvnni", 32),
            ("sdot", "+dotprod", 16),
        )
        for operands in ("int8", "int4")
    ),
    *(
        DotProduct("pmaddubsw", operands, feature, size, run)
        for operands, run in (("int8", 2), ("int4", 0))
        for feature, size in (("+avx512bw", 64), ("+avx2", 32), ("+ssse3", 16))
    ),
)


@dataclass(frozen=True)
class Target:
    """An instruction set, as LLVM names it, and the vector registers that tiles must fit."""

    name: str
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    def dot_product(self, operands: str) -> DotProduct | None:
        """The best of its dot-product instructions for this type of operand, if it has one."""
        features = self.features.split(",")
        usable = (x for x in DOT_PRODUCTS if x.feature in features and x.operands == operands)
        return next((x for x in usable if x.vector_bytes == self.vector_bytes), None)


_X86 = "x86_64-unknown-linux-gnu"
_ARM = "aarch64-unknown-linux-gnu"
_SSE = "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
_AVX2 = _SSE + ",+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
_AVX512 = _AVX2 + ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"

# Widest first: the host takes the first that it can execute.
_LEVELS = {
    level.name: level
    for level in (
        Target("avx512", _X86, "x86-64-v4", _AVX512, vector_bytes=64, registers=32),
        Target("avx2", _X86, "x86-64-v3", _AVX2, vector_bytes=32, registers=16),
        Target("sse", _X86, "x86-64-v2", _SSE, vector_bytes=16, registers=16),
        Target("neon", _ARM, "generic", "+neon", vector_bytes=16, registers=32),
    )
}


def target_named(name: str) -> Target:
    """The generic processor of one level: "avx512", "avx2", "sse" or "neon".

    A level of the host's architecture takes the host's system, so that its code can be loaded.
    """
    import llvmlite.binding as llvm

    if name not in _LEVELS:
        raise ValueError(f"unknown target {name!r}; the targets are {', '.join(_LEVELS)}")
    level, triple = _LEVELS[name], llvm.get_process_triple()
    if _architecture(triple) == _architecture(level.triple):
        return replace(level, triple=triple)
    return level


@cache
def host_target() -> Target:
    """This machine's processor, or the level that the variable LAZULITE_TARGET names."""
    import llvmlite.binding as llvm

    runnable = runnable_levels()
    if not runnable:
        raise RuntimeError(
            "compiled kernels need x86-64 with SSE 4.2, or 64-bit Arm, "
            f"but this processor is {llvm.get_host_cpu_name()} ({llvm.get_process_triple()})"
        )
    if name := os.environ.get("LAZULITE_TARGET"):
        if name not in runnable:
            raise ValueError(
                f"LAZULITE_TARGET is {name!r}, but this processor can only execute "
                f"{', '.join(runnable)}"
            )
        return target_named(name)
    level = target_named(runnable[0])
    features = (_host_features() or level.features) + ",+dotprod" * _has_arm_dot_products()
    return replace(level, cpu=llvm.get_host_cpu_name(), features=features)


@cache
def runnable_levels() -> tuple[str, ...]:
    """The names of the levels that this machine can execute, widest first."""
    import llvmlite.binding as llvm

    architecture = _architecture(llvm.get_process_triple())
    present = {*_host_features().split(","), "+neon"}  # every 64-bit Arm has NEON, listed or not
    return tuple(
        level.name
        for level in _LEVELS.values()
        if _architecture(level.triple) == architecture
        and present.issuperset(level.features.split(","))
    )


def _architecture(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")


def _has_arm_dot_products() -> bool:
    """LLVM leaves this extension out of the features that it finds, but NumPy looks for it."""
    native = import_module("numpy._core._multiarray_umath")
    return bool(getattr(native, "__cpu_features__", {}).get("ASIMDDP"))


def _host_features() -> str:
    import llvmlite.binding as llvm

    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
        return ""
