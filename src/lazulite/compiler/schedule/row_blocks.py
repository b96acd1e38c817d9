"""When a large intermediate matrix is computed a block of rows at a time, and in what blocks."""

from typing import NamedTuple

from lazulite.compiler.machine import Machine

LEAST_COLUMNS = 16  # that a block computes, so that any register tile fits
_LEAST_ROWS = 32  # two of the widest vectors, as a block's rows run in the lanes


class BlockSchedule(NamedTuple):
    rows: int  # in a block
    row: int  # the room that they take for each column, so as to use every set of the cache
    run: int  # columns that are summed at a time, while their part of each operand is in L1
    parts: int  # tasks that share one sum over the rows, each with a partial result


def is_worth_blocking(rows: int, columns: int, depth: int, machine: Machine) -> bool:
    """Whether a contraction's result overflows the cache, and is far larger than its operands."""
    shorter = min(rows, columns)
    expands = shorter > machine.costs.expansion * depth and shorter >= 2 * _LEAST_ROWS
    return expands and 4 * rows * columns > machine.slice_bytes


def choose_blocks(rows: int, columns: int, independent: int, machine: Machine) -> BlockSchedule:
    """`independent` counts the separate sums over the rows, and is 0 if there are none."""
    # Fewer rows keep a long block nearer the core, but read the other operands more often.
    cached = 2 * _LEAST_ROWS * columns * 4 <= 4 * machine.l2_bytes
    size = 2 * _LEAST_ROWS if cached else _LEAST_ROWS
    parts, most = 1, min(machine.threads, -(-rows // size))
    while independent and parts < most and _idle(independent * parts, machine.threads) > 1 / 8:
        parts += 1
    line = min(machine.cache_line // 4, size // 2)
    return BlockSchedule(size, size + line, machine.l1_bytes // 512, parts)


def _idle(tasks: int, threads: int) -> float:
    return 1 - tasks / (-(-tasks // threads) * threads)
