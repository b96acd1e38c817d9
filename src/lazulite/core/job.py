"""What one flush has to compute: as the tape recorded it, and decoded into a graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, compress, repeat
from operator import attrgetter, is_
from typing import TYPE_CHECKING, Any, NamedTuple

from lazulite.core import refcounts
from lazulite.core.errors import CheckFailed
from lazulite.core.ir.graph import Call, Equation, Graph, Spec, split_all

if TYPE_CHECKING:
    from lazulite.core.devices import Device


class Role:
    """What a tensor is to a model. Among a tape's calls, it stands for a stored value."""

    outputs, weight, opaque = (None,), 0, False  # as a `Call` has them

    def __init__(self, name: str) -> None:
        self.name = name
        self.known_split = self, ()


INPUT, WEIGHT, BUFFER = Role("input"), Role("weight"), Role("buffer")
SCALAR = -1  # in place of an operand's slot: the next of the tape's Python numbers
UNCHANGED, FINISHED, RUNNING = 0, 1, 3  # what a program has done to its buffers


class Pending:
    """Stands in for the buffer of a value that has not been computed."""

    descriptor = device = None
    address = 0


PENDING = Pending()


class Job(NamedTuple):
    """A graph whose inputs are stored values and then Python numbers. It is hashable."""

    graph: Graph
    slots: int  # how many values the tape holds
    sources: tuple[int, ...]  # the tape's slot for each stored input
    results: tuple[int, ...]  # the tape's slot for each output
    descriptors: tuple[Hashable, ...]  # of each stored input
    weights: frozenset[int] = frozenset()  # inputs that are parameters, and so worth repacking
    reusable: frozenset[int] = frozenset()  # inputs that nothing else holds
    replaces: tuple[tuple[int, int], ...] = ()  # (output, input): new and old value of one tensor
    plain: frozenset[int] = frozenset()  # outputs that have to be in row-major order
    hurried: bool = False  # whether compiling soon matters more than the last of the speed


class Decoded(NamedTuple):
    """A tape's calls as a graph without outputs."""

    graph: Graph
    sources: tuple[int, ...]
    weights: frozenset[int]
    in_graph: dict[int, int]  # from a slot on the tape to one in the graph


def decode(calls: Sequence[Any], operands: Sequence[int], specs: Sequence[Spec]) -> Decoded:
    """Read a tape's calls and operands, given the spec of each stored value in turn."""
    sources: list[int] = []
    computed: list[int] = []
    weights: set[int] = set()
    scalars: list[Spec] = []
    steps: list[tuple[Call, list[int]]] = []
    stream = iter(operands)
    for call in calls:
        slot = len(sources) + len(computed)
        if isinstance(call, Role):
            if call is WEIGHT:
                weights.add(len(sources))
            sources.append(slot)
            continue
        inputs = []
        for spec, operand in zip(call.inputs, stream, strict=False):
            if operand == SCALAR:
                scalars.append(spec)
            inputs.append(-len(scalars) if operand == SCALAR else operand)
        steps.append((call, inputs))
        computed += range(slot, slot + len(call.outputs))

    in_graph = {slot: i for i, slot in enumerate(sources)}
    in_graph |= {slot: i for i, slot in enumerate(computed, len(sources) + len(scalars))}
    equations = tuple(
        Equation(call, tuple(in_graph[s] if s >= 0 else len(sources) - s - 1 for s in inputs))
        for call, inputs in steps
    )
    graph = Graph((*specs, *scalars), equations, ())
    return Decoded(graph, tuple(sources), frozenset(weights), in_graph)


class Recording:
    """Calls and their buffers, ready to run. It is kept flat, which makes the cheapest key.

    It also is the completion handle of the program that runs it.
    """

    __slots__ = (
        *("awaited", "buffers", "calls", "counts", "device"),
        *("operands", "replaced", "results", "scalars", "status"),
    )

    device: Device
    calls: list[Any]  # a `Role` takes one slot, and a `Call` one for each of its outputs
    operands: list[int]  # the slots that the calls read, one call after another
    scalars: Sequence[Any]
    replaced: list[int]  # pairs of slots: a tensor's new value, then its old one
    buffers: list[Any]  # for each slot
    counts: tuple[int, ...]  # for each slot: above `UNHELD` if its value is needed afterwards
    results: Sequence[int]  # the slots that the program fills in
    plain: Any = ()  # the slots whose results have to be in row-major order
    hurried = False  # as for a `Job`
    awaited: bool  # whether the results will be read at once, so that a program may as well stay
    status: Any  # `status[0]` is the program's progress. Native code sets it, with no gap.

    def held(self) -> list[bool]:
        return list(map(refcounts.UNHELD.__lt__, self.counts))

    def split(self) -> tuple[Any, Iterable[int]]:
        """The signatures of its calls, and all their sizes."""
        return split_all(self.calls)

    def weights(self) -> list[int]:
        """The slots of the parameters."""
        slots = accumulate(map(len, map(attrgetter("outputs"), self.calls)), initial=0)
        return list(compress(slots, map(is_, self.calls, repeat(WEIGHT))))

    def older(self) -> dict[int, int]:
        """For the result of each write, the slot of the value that it replaced."""
        return dict(zip(self.replaced[::2], self.replaced[1::2], strict=True))

    def specs(self) -> list[Spec]:
        """The spec of each stored value."""
        return [buffer.descriptor.spec for buffer in self.buffers if buffer is not PENDING]

    def job(self) -> Job:
        """The work of computing each value that is held and not yet stored."""
        graph, sources, weights, in_graph = decode(self.calls, self.operands, self.specs())
        held, older = self.held(), self.older()
        results = tuple(s for s, buffer in enumerate(self.buffers) if held[s] and buffer is PENDING)
        replaces = []
        for output, slot in enumerate(results):
            while slot in older:
                slot = older[slot]
            if in_graph[slot] < len(sources):
                replaces.append((output, in_graph[slot]))
        return Job(
            graph._replace(outputs=tuple(in_graph[slot] for slot in results)).pruned(),
            len(held),
            sources,
            results,
            tuple(self.buffers[slot].descriptor for slot in sources),
            weights,
            frozenset(i for i, slot in enumerate(sources) if not held[slot]),
            tuple(replaces),
            frozenset(output for output, slot in enumerate(results) if slot in self.plain),
            self.hurried,
        )

    def repack(self, slot: int, descriptor: Any) -> None:
        """Store a source in the layout that a program asks for."""
        self.buffers[slot] = self.device.backend.convert(self.buffers[slot], descriptor)

    def unchecked(self) -> Any:
        """For a device that finds a failed check later: a function that gives the error then."""
        return CheckFailed
