"""The linked tier: one native call that runs the plans of single calls, one after another.

Units read and write row-major arrays, so any two fit together. `linking.py` has the routines, and
the layout of the words that are made here.
"""

from __future__ import annotations

import ctypes
import struct
from array import array
from collections.abc import Sequence
from functools import cache
from itertools import chain, compress
from operator import attrgetter, is_not
from typing import Any

import numpy as np

from lazulite.backends.cpu import linking, running
from lazulite.backends.cpu.memory import Buffer, Descriptor, arena, stored
from lazulite.core import forking
from lazulite.core.errors import CheckFailed
from lazulite.core.ir.graph import Call
from lazulite.core.job import FINISHED, PENDING, Recording, Role
from lazulite.core.profile import LINKED

_MOST_DECODED = 16 << 20  # bytes; units would need a float copy of an encoded weight
# After linked steps have put weights back in row-major order this often, that layout is pinned.
_UNPACKINGS = 8
_SCALAR_FORMATS = {float: "d", int: "q", bool: "?7x"}

_address_of, _words_of, _outputs_of = map(attrgetter, ("address", "words", "outputs"))
_descriptor_of, _is_plain = attrgetter("descriptor"), attrgetter("descriptor.is_plain")
_unpackings = [0]


@cache
def _routines() -> tuple[Any, Any, Any, int, int]:
    """`link`, `run` and `repeat`, and the addresses of the driver and of `memmove`."""
    with forking.compiling:  # or a child could inherit a module's lock
        from lazulite.backends.cpu import jit, pool
        from lazulite.compiler.codegen import routines
        from lazulite.compiler.target import host_target

    entry = jit.load(
        "linker", lambda: routines.source(linking, ("link", "run", "repeat")), host_target()
    )
    found = (ctypes.c_int64 * 3)()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(entry)(found)
    link = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 5)(found[0])
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(found[1])
    repeat = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(found[2])
    drive, copy = (
        ctypes.cast(f, ctypes.c_void_p).value  # type: ignore[arg-type]
        for f in (pool.runner()[0], ctypes.memmove)
    )
    return link, run, repeat, drive or 0, copy or 0


def repeat(table: int, frames: int, trips: int, frame_bytes: int) -> None:
    _, _, native, drive, _ = _routines()
    native(table, frames, trips, frame_bytes, drive)


def _at(words: array[int]) -> int:
    return words.buffer_info()[0]


def reset() -> None:
    _unpackings[0] = 0


def can_link(work: Recording) -> bool:
    sources = [buffer.descriptor for buffer in work.buffers if buffer is not PENDING]
    decoded = sum([x.spec.nbytes for x in sources if x.encoding is not None])
    return decoded <= _MOST_DECODED and len(sources) == list(map(type, work.calls)).count(Role)


class Unit:
    """The plan of one call."""

    __slots__ = ("address", "header", "program", "slots", "widest", "words")

    def __init__(self, call: Call, program: Any) -> None:
        inputs, overwrites = len(call.inputs), dict(program.reused)
        header = [inputs, len(call.outputs), program.table.address, call.checks]
        header += (int(program.cycles), program.arena_bytes)
        for slot, spec in enumerate(call.outputs, inputs):
            header += (*_size_class(spec.nbytes), overwrites.get(slot, -1))
        self.header = array("q", header + [spec.nbytes for spec in call.outputs])
        self.program, self.address = program, _at(self.header)
        self.slots = len(call.outputs)
        self.words = self.widest = 3 + inputs + self.slots  # the length of its step's record


def _size_class(size: int) -> tuple[int, int]:
    """The number and the bytes of a class of sizes. There are four to each power of two."""
    size = max(size, 256)
    shift = (size - 1).bit_length() - 3
    steps = -(-size >> shift)
    return 4 * shift + steps, -(-(steps << shift) // 64) * 64


class Group:
    """Units that run in turn. `operands` has the slots that they read, and then the results'."""

    __slots__ = ("address", "held", "slots", "widest", "words")

    def __init__(self, units: list[Any], operands: list[int], inputs: int, outputs: int) -> None:
        listed, read = array("q", map(_address_of, units)), array("q", operands)
        names = inputs + sum(map(_slots_of, units))
        results = _at(read) + 8 * (len(read) - outputs)
        header = array(
            "q", [inputs, outputs, 0, len(units), _at(listed), _at(read), names, results]
        )
        self.held, self.address, self.slots = (header, listed, read, units), _at(header), outputs
        self.words = 3 + inputs + outputs + sum(map(_words_of, units))
        self.widest = max(map(_widest_of, units), default=0)  # the words of its largest step


_slots_of, _widest_of = attrgetter("slots"), attrgetter("widest")


class _Stored:
    address, slots, widest, words = 0, 1, 0, 1


STORED = _Stored()


class Linked:
    """A program of units. It serves any recording with the same calls and the same values held."""

    name = LINKED

    def __init__(self, work: Recording, units: list[Any]) -> None:
        link, self.native, _, self.drive, self.copy = _routines()
        self.group = group = Group(units, work.operands, 0, 0)
        slots, held = range(len(work.buffers)), work.held()
        self.sources = list(compress(slots, map(is_not, work.buffers, [PENDING] * len(slots))))
        kept = list(compress(slots, held))
        given = len(self.sources) + len(work.scalars)

        # The state and the free lists; the steps; the values; and the names of the slots.
        head, words = linking.STATE + linking.CLASSES, group.words
        self.state = state = array("q", bytes(8 * (head + words * (3 + linking.VALUE))))
        at = self.address = _at(state)
        state[linking.STEPS] = state[linking.END] = at + 8 * head
        state[linking.VALUES] = at + 8 * (head + words)
        state[linking.EXTERNALS] = len(self.sources)
        places = array("q", kept)
        link(
            at, group.address, at + 8 * (head + words * (1 + linking.VALUE)), _at(places), len(kept)
        )

        specs = list(chain.from_iterable(map(_outputs_of, work.calls)))
        self.outputs = [
            (slot, place) for slot, place in zip(kept, places, strict=True) if specs[slot]
        ]
        self.results = tuple([slot for slot, _ in self.outputs])
        fresh = {place: specs[slot] for slot, place in self.outputs if place >= given}
        self.fresh = [Descriptor(fresh[place]) for place in range(given, state[linking.EXTERNALS])]
        # A buffer has one owner, so a result that is a held source or another result is a copy.
        taken = {i for i, slot in enumerate(self.sources) if held[slot]}
        copies: list[Any] = []
        for position, (slot, place) in enumerate(self.outputs):
            if place in taken:
                self.outputs[position] = slot, given + len(self.fresh)
                copies += (given + len(self.fresh), place, specs[slot].nbytes)
                self.fresh.append(Descriptor(specs[slot]))
            taken.add(place)
        self.copies = array("q", copies)
        state[linking.COPIES], state[linking.COPY_LIST] = len(copies) // 3, _at(self.copies)
        self.pack = struct.Struct("=" + "".join([_SCALAR_FORMATS[type(x)] for x in work.scalars]))
        self.frame_bytes = 8 * (4 + group.widest)
        self.arena_bytes = state[linking.ARENA_BYTES] + state[linking.SCRATCH_BYTES]
        self.cycles = state[linking.ALL_CYCLES]

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        running.wait()
        external = list(map(buffers.__getitem__, self.sources))
        if not all(map(_is_plain, external)):
            external = self._in_row_major_order(external, completion)
        numbers = array("q", self.pack.pack(*scalars))
        fresh = list(map(Buffer, self.fresh))
        spread = range(_at(numbers), _at(numbers) + 8 * len(numbers), 8)
        addresses = array("q", [*map(_address_of, external), *spread, *map(_address_of, fresh)])
        external += (*scalars, *fresh)
        for slot, place in self.outputs:
            buffers[slot] = external[place]

        block, arena_at = arena.fit(self.arena_bytes)
        completion.status = frame = array("q", bytes(self.frame_bytes))
        self.native(self.address, _at(frame), _at(addresses), arena_at, self.drive, self.copy)
        del block
        if frame[0] != FINISHED:
            raise CheckFailed

    def _in_row_major_order(self, sources: list[Buffer], work: Recording) -> list[Buffer]:
        """Copy the sources that plans have repacked. One that is updated here loses its layout.

        If that keeps happening, the new layout is pinned, so that plans stop changing it back.
        """
        updated = set(work.replaced[1::2]).intersection(self.sources)
        _unpackings[0] += any(not work.buffers[slot].descriptor.is_plain for slot in updated)
        for position, (slot, buffer) in enumerate(zip(self.sources, sources, strict=True)):
            if not buffer.descriptor.is_plain:
                pins = slot in updated and _unpackings[0] > _UNPACKINGS
                sources[position] = stored(
                    np.asarray(buffer.read()), Descriptor(buffer.descriptor.spec, None, pins)
                )
        return sources
