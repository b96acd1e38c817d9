"""The names that a function's code mentions, which bound the state that it can depend on."""

from __future__ import annotations

import dis
import re
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

# What follows the load of a name in `n += 1`, in `n[0] += 1` and in `n.append(...)`. The letters
# stand for a constant, an in-place operator, a copy, a subscript and the method.
_TALLY = re.compile("ci|cddsci|a")


class Mentions(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    strings: frozenset[str]  # constants, which may be keys or the names of attributes
    read: frozenset[str]  # the variables and attributes whose values are used
    tallied: frozenset[str]  # those that are counted up, or appended to


@lru_cache(4096)
def mentions(code: CodeType) -> Mentions:
    """What some code mentions, with the functions that it defines."""
    own: list[set[str]] = [set() for _ in Mentions._fields]
    globals_, attributes, strings, read, tallied = own
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    letters = "".join(map(_letter, steps))
    for position, step in enumerate(steps, 1):
        verb, _, kind = step.opname.partition("_")
        if kind in ("GLOBAL", "NAME"):
            globals_.add(step.argval)
        elif kind in ("ATTR", "METHOD", "SUPER_ATTR"):
            attributes.add(step.argval)
        elif kind != "DEREF":
            continue
        if verb == "LOAD":
            (tallied if _TALLY.match(letters, position) else read).add(step.argval)
    for constant in code.co_consts:
        if isinstance(constant, str):
            strings.add(constant)
        elif isinstance(constant, CodeType):
            for names, inner in zip(own, mentions(constant), strict=True):
                names |= inner
    return Mentions(*map(frozenset, own))


def _letter(step: dis.Instruction) -> str:
    if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "c"
    if step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]"):
        return "s"
    if step.opname == "BINARY_OP" and step.argrepr.endswith("="):
        return "i"
    if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval == "append":
        return "a"
    return "d" if step.opname == "COPY" else "."
