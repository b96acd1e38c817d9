"""The description of a machine, which is all that the compiler knows about where its code runs."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lazulite.compiler.target import Target


class Costs(NamedTuple):
    """The cost model's numbers, measured on Zen 5. They are in cycles, or else count something."""

    multiply_add: float = 0.5  # for a vector, as two can start in each cycle
    load: float = 0.55  # of a vector from L1
    block_word: int = 4  # multiply-adds that take as long as a vector of quantised words
    latency: int = 5  # of a multiply-add, and one to spare, or any delay would leave a unit idle
    store: float = 2  # of a contraction's result vector, and its later load
    launch: float = 100  # of a kernel on one slice
    row: float = 20  # to start on a piece of a row, before the prefetcher follows it
    extra_kernel: float = 500  # such as one that copies an operand
    repack: float = 0.5  # an element of an operand that fits in L2
    repack_uncached: float = 2.5  # and of one that does not
    transpose: float = 0.7  # an element of a result that is not in its reader's layout
    sliding: float = 2.5  # times slower, for a contraction whose vectors move overlapping windows
    ragged_windows: float = 1.7  # times slower, if each tile of windows has a masked vector
    widening: float = 1.6  # times slower, if a narrow operand is broadcast and so widened often
    recompute: int = 4  # operations that cost less to repeat than a trip through memory
    transform: float = 5  # a vector at one point of a tile of Winograd's method
    filter_transform: float = 6  # a vector at one point of its filter
    filter_transform_uncached: float = 24  # and if the transformed filter overflows L3
    guard: float = 0.4  # an element that its guard reads, when nothing is redone
    sort_key: float = 1  # to scan one
    sort_entry: float = 40  # to put one in order
    lane_sum: float = 3  # to add up the lanes of one vector
    stream: float = 1 / 32  # a byte that every slice reads again
    spill: float = 1 / 20  # a byte of a slice that goes to L3 and comes back
    handover: float = 3_000  # to give work to another worker, and to read its results
    detach: float = 10_000  # a shorter program is not worth leaving to the workers
    caller_absence: float = 250_000  # for which a detached caller records its next step
    short_task: float = 20_000  # a worker that starts late can still share in tasks this short

    longest_chain: int = 256  # additions into one accumulator of a reduction, to limit rounding
    longest_contraction: int = 16_384  # and of a contraction
    longest_partial: int = 8192  # and of a contraction within one slice, if it is split among tasks
    reduction_task: int = 16_384  # elements of a reduction that are worth a task of their own
    split_k_depth: int = 128  # the shortest sum that is split among tasks
    split_k_ratio: int = 2  # operand elements that a task must read for each of its results
    packing_reuse: int = 128  # reads of each element that pay for packing an operand
    short_sum: int = 32  # a contraction's rows are packed if they lie in pieces this short
    dot_reuse: int = 48  # products for each element that pay for encoding it for a dot product
    wide_result: int = 64  # results along other axes, from which their layout matters to readers
    short_loop: int = 1024  # a kernel of one loop this short is sliced by elements, not by vectors
    long_loop: int = 98  # along a longer loop, a register tile's overhang is negligible
    interleaving: int = 1 << 16  # results that pay for compiling a polynomial for two vectors
    panel_reuse: int = 48  # rows in a slice that pay for a kernel's own copy of each panel
    few_rows: int = 64  # a contraction with no more rows than this waits for memory
    streams: int = 16  # that the hardware prefetcher can follow
    weight_streams: int = 3  # long ones, which bring a quarter more bytes a second than one does
    insertion_sort: int = 48  # a longer result needs a radix sort
    recompute_distance: int = 32  # nodes, after which a large value has left the cache
    early_checks: float = 1 / 8  # the part of a program that may run early, so that checks pass
    expansion: int = 4  # a result this many times longer and wider than its sum runs in blocks
    grid: float = 0.9  # a contraction's time in blocks must be below this part of that in slices
    winograd: float = 0.8  # its estimated time must be below this part of a direct contraction's
    winograd_over_dot: float = 0.55  # or this part, if the direct one would use dot products


@dataclass(frozen=True)
class Machine:
    """A processor, and the number of threads to plan for. The defaults describe one Zen 5 core."""

    target: Target  # the instruction set, the vector width and the registers
    cores: int = 1  # physical ones that the process may use, which is the default for `threads`
    threads: int = 1
    l1_bytes: int = 48 << 10
    l1_ways: int = 12
    l2_bytes: int = 1 << 20  # for each core
    l3_bytes: int = 32 << 20  # shared with other cores
    cache_line: int = 64
    costs: Costs = field(default_factory=Costs)

    def hurried(self) -> "Machine":
        """This machine, with costs that rule out what is slow to compile."""
        return replace(self, costs=self.costs._replace(winograd=0, winograd_over_dot=0))

    def lanes(self, itemsize: int = 4) -> int:
        """How many elements fill a vector. Types narrower than float32 use as many as it does."""
        return self.target.vector_bytes // max(itemsize, 4)

    @property
    def set_stride(self) -> int:
        """Addresses that are a multiple of this many bytes apart compete for one set of L1."""
        return self.l1_bytes // self.l1_ways

    @property
    def slice_bytes(self) -> int:
        """How much a slice can touch and still expect to find in L2."""
        return self.l2_bytes // 2

    @property
    def prefetch_bytes(self) -> int:
        """An operand that is larger than this has probably left L2 when it is next read."""
        return self.l2_bytes * 75 // 128

    @property
    def panel_bytes(self) -> int:
        """How much of one operand of a contraction stays in L2 while the other streams past."""
        return self.l2_bytes * 5 // 16

    @property
    def nearby_bytes(self) -> int:
        """How much a worker can reuse cheaply. What overflows a small L2 is still close, in L3."""
        return max(self.l2_bytes, self.l3_share // 8)

    @property
    def partial_bytes(self) -> int:
        """The largest result of which each task may keep a partial sum."""
        return self.nearby_bytes * 5 // 4

    @property
    def l3_share(self) -> int:
        """The part of L3 that one core can count on."""
        return min(self.l3_bytes // 4, 8 << 20)
