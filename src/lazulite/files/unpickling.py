"""A reader of pickles that calls only the constructors it is given, in bounded memory and time.

Python's own unpickler is not enough, even with its names restricted. A few bytes can make it
allocate gigabytes for its memo, overflow the C stack hashing a tuple, or set attributes of a class.
"""

from __future__ import annotations

import pickletools
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import IO, Any

_SCALARS = (type(None), bool, int, float, str, bytes)
_WIDEST_INTEGER = 1024  # bits
_LONGEST_KEY = 64  # items of a tuple
_MOST_COLLISIONS = 64  # different keys with one hash; more would make a dict quadratic
_OBJECT_BYTES = 100  # about what an empty container takes

# The opcodes whose argument is the value, and those that make a new or constant one.
_LITERALS = frozenset(
    """
    BINBYTES BINBYTES8 BINFLOAT BININT BININT1 BININT2 BINSTRING BINUNICODE BINUNICODE8 BYTEARRAY8
    FLOAT INT LONG LONG1 LONG4 SHORT_BINBYTES SHORT_BINSTRING SHORT_BINUNICODE STRING UNICODE
    """.split()  # noqa: SIM905
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY: dict[str, type] = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}


class Budget:
    """How many bytes reading a file may still allocate or work through."""

    def __init__(self, limit: int) -> None:
        self.limit = self.left = limit

    def spend(self, count: int) -> None:
        self.left -= count
        if self.left < 0:
            raise ValueError(f"it expands to over {self.limit >> 20} MB, the limit for its size")


class Part:
    """Something that a pickle builds on the way to its data. It is never among the results."""


class Constructor(Part):
    """A function that a pickle may call. The pickle never gets hold of the function itself."""

    def __init__(self, name: str, function: Callable[..., Any] | None) -> None:
        self.name, self.function = name, function


class Unpickler:
    """The pickle machine. A subclass says what its names, stored ids and states mean."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._keys: defaultdict[int, set[Any]] = defaultdict(set)

    def named(self, name: str) -> Any:
        """What "module.name" stands for."""
        raise NotImplementedError

    def stored(self, identity: Any) -> Any:
        """What a persistent id stands for."""
        raise NotImplementedError

    def set_state(self, target: Any, state: Any) -> None:
        raise NotImplementedError

    def load(self, file: IO[bytes]) -> Any:
        """The next pickle in a file, whose `read` must allocate no more than the file holds."""
        stack: list[Any] = []
        outer: list[list[Any]] = []  # the stack below each mark
        memo: dict[Any, Any] = {}
        for opcode, argument, _ in pickletools.genops(file):
            code = opcode.name
            if code in _LITERALS:
                if isinstance(argument, int) and argument.bit_length() > _WIDEST_INTEGER:
                    raise ValueError(f"it has an integer of over {_WIDEST_INTEGER} bits")
                stack.append(argument)
            elif code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            elif code in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif code in ("BINGET", "LONG_BINGET"):
                stack.append(memo[argument])
            elif code == "MARK":
                self.budget.spend(_OBJECT_BYTES)
                outer.append(stack)
                stack = []
            elif pickletools.markobject in opcode.stack_before:
                items, stack = stack, outer.pop()
                self._use_items(code, stack, items)
            elif code not in ("PROTO", "FRAME", "STOP"):
                self._run(code, argument, stack)
        if outer or len(stack) != 1:
            raise ValueError("its pickle does not end with one result")
        return stack[0]

    def _run(self, code: str, argument: Any, stack: list[Any]) -> None:
        def popped(count: int) -> list[Any]:
            return [stack.pop() for _ in range(count)][::-1]

        if code in ("APPEND", "SETITEM"):
            self._use_items(code + "S", stack, popped(1 if code == "APPEND" else 2))
            return
        self.budget.spend(_OBJECT_BYTES)
        match code:
            case "EMPTY_LIST" | "EMPTY_DICT" | "EMPTY_SET":
                stack.append(_EMPTY[code]())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(popped(int(code[-1]))))
            case "GLOBAL":
                stack.append(self.named(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(self.named(".".join(part[:200] for part in popped(2))))
            case "REDUCE" | "NEWOBJ":
                stack.append(self.call(*popped(2)))
            case "BUILD":
                self.set_state(stack[-2], stack.pop())
            case "BINPERSID":
                stack.append(self.stored(stack.pop()))
            case _:
                raise ValueError(
                    f"its pickle uses the instruction {code}, which plain data does not"
                )

    def _use_items(self, code: str, stack: list[Any], items: list[Any]) -> None:
        match code, stack[-1:]:
            case "TUPLE", _:
                stack.append(tuple(items))
            case "FROZENSET", _:
                stack.append(frozenset(map(self.key, items)))
            case "APPENDS", [list(target)]:
                target += items
            case "ADDITEMS", [set(target)]:
                target.update(map(self.key, items))
            case "SETITEMS", [dict(target)]:
                for key, value in zip(items[::2], items[1::2], strict=True):
                    target[self.key(key)] = value
            case _:
                raise ValueError(
                    f"its pickle uses the instruction {code} where plain data does not"
                )

    def call(self, constructor: Any, arguments: Any) -> Any:
        callable_ = isinstance(constructor, Constructor) and constructor.function is not None
        if not callable_ or type(arguments) is not tuple or len(arguments) > 64:
            raise ValueError("its pickle calls something that is not a constructor")
        return constructor.function(*arguments)

    def key(self, key: Any) -> Any:
        """A key for a dict or a set, once it is known to be quick to hash and to look up."""
        parts = key[: _LONGEST_KEY + 1] if type(key) is tuple else (key,)
        if len(parts) > _LONGEST_KEY or not all(map(self.is_scalar, parts)):
            raise ValueError("it has a key that is not a number, text, or a short tuple of those")
        self.budget.spend(sum(len(x) if isinstance(x, str | bytes) else 8 for x in parts))
        if not isinstance(key, str | bytes):  # whose hashes are salted
            alike = self._keys[hash(key)]
            alike.add(key)
            if len(alike) > _MOST_COLLISIONS:
                raise ValueError("it has too many keys with the same hash")
        return key

    def is_scalar(self, x: Any) -> bool:
        return isinstance(x, _SCALARS)

    def items_of(self, mapping: Any) -> Mapping[Any, Any]:
        """A dict that is about to be copied."""
        if not isinstance(mapping, dict):
            raise ValueError(f"its pickle has a {type(mapping).__name__} where a dict belongs")
        self.budget.spend(_OBJECT_BYTES * len(mapping))
        return {self.key(key): value for key, value in mapping.items()}
