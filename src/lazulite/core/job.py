"""What one flush has to compute, decoded from the flat list in which a tape records it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from lazulite.core.ir.graph import Call, Equation, Graph, Spec

# A tape's entries are a flat list, because that is the cheapest key to build and to hash:
# INPUT or WEIGHT for a stored value, and for an operation its Call and then its operands' places.
INPUT, WEIGHT = "input", "weight"
SCALAR = -1  # in place of an operand: the next of the tape's Python numbers


class Job(NamedTuple):
    """A graph whose inputs are stored values and then Python numbers. It is hashable."""

    graph: Graph
    places: int  # how many values the tape holds
    sources: tuple[int, ...]  # the tape's place for each stored input
    results: tuple[int, ...]  # the tape's place for each output
    descriptors: tuple[Hashable, ...]  # of each stored input
    weights: frozenset[int] = frozenset()  # inputs that are parameters, and so worth repacking
    reusable: frozenset[int] = frozenset()  # inputs that nothing else holds
    replaces: tuple[tuple[int, int], ...] = ()  # (output, input): new and old value of one tensor


class Recording(NamedTuple):
    """A tape's entries as a graph without outputs."""

    graph: Graph
    sources: tuple[int, ...]
    weights: frozenset[int]
    in_graph: dict[int, int]  # from a place on the tape to one in the graph

    def job(
        self,
        descriptors: Sequence[Hashable],
        held: Sequence[bool],
        replaced: dict[int, int],
    ) -> Job:
        """The work of computing each value that is `held` outside the tape and has no form yet."""
        places = len(self.in_graph)
        results = tuple(p for p in range(places) if held[p] and descriptors[p] is None)
        replaces = []
        for output, place in enumerate(results):
            while place in replaced:
                place = replaced[place]
            if self.in_graph[place] < len(self.sources):
                replaces.append((output, self.in_graph[place]))
        return Job(
            self.graph._replace(outputs=tuple(self.in_graph[p] for p in results)).pruned(),
            places,
            self.sources,
            results,
            tuple(descriptors[p] for p in self.sources),
            self.weights,
            frozenset(i for i, p in enumerate(self.sources) if not held[p]),
            tuple(replaces),
        )


def decode(entries: Sequence[Any], specs: Sequence[Spec]) -> Recording:
    """Read a tape's entries, given the spec at each of its places. Later entries are left out."""
    sources: list[int] = []
    computed: list[int] = []
    weights: set[int] = set()
    scalars: list[Spec] = []
    steps: list[tuple[Call, list[int]]] = []
    stream = iter(entries)
    for entry in stream:
        place = len(sources) + len(computed)
        if place == len(specs):
            break
        if not isinstance(entry, Call):
            if entry is WEIGHT:
                weights.add(len(sources))
            sources.append(place)
            continue
        operands = []
        for spec in entry.inputs:
            operand = next(stream)
            if operand == SCALAR:
                scalars.append(spec)
                operand = -len(scalars)
            operands.append(operand)
        steps.append((entry, operands))
        computed += range(place, place + len(entry.outputs))

    in_graph = {place: i for i, place in enumerate(sources)}
    in_graph |= {place: i for i, place in enumerate(computed, len(sources) + len(scalars))}
    equations = tuple(
        Equation(call, tuple(in_graph[p] if p >= 0 else len(sources) - p - 1 for p in operands))
        for call, operands in steps
    )
    graph = Graph((*(specs[place] for place in sources), *scalars), equations, ())
    return Recording(graph, tuple(sources), frozenset(weights), in_graph)
