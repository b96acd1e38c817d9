"""Symbolic sizes: integers that carry an expression beside their present value, the *hint*.

Code that is written for plain integers runs on these unchanged. Arithmetic builds the expression.
Whatever could steer the code, such as a comparison, answers from the hint and records a *guard*.
What the code derived then holds for all sizes that pass the guards. Using one where only a real
integer will do, as in `range(n)`, guards that it keeps its value. An estimate that may be wrong
without harm should read `hint(n)`, which records nothing.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from lazulite.core.lines import caller_is_ours

Monomial = tuple[int, ...]  # the numbers of the atoms that are multiplied, in order
Terms = dict[Monomial, int]  # a polynomial: the coefficient of each monomial
Evaluator = Callable[[tuple[int, ...]], Any]
Result = TypeVar("Result")

_FREE = ("symbol", "times")


def _arithmetic(function: Callable[[ShapeEnv, Any, Any], int], plain: Any) -> tuple[Any, Any]:
    """An operator and its reflection. Results are remembered, as a compiler repeats most."""

    def apply(self: SymInt, other: Any, reflected: bool = False) -> Any:
        if type(other) is not int and type(other) is not SymInt:
            if isinstance(other, float):
                return plain(other, float(self)) if reflected else plain(float(self), other)
            if not isinstance(other, int) and type(other).__module__ != "numpy":
                return NotImplemented
            other = operator.index(other)
        key = (plain, other, reflected)
        result = self.memo.get(key)
        if result is None:
            operands = (other, self) if reflected else (self, other)
            result = self.memo[key] = function(self.env, *operands)
        return result

    return apply, lambda self, other: apply(self, other, True)


def _sum(env: ShapeEnv, a: Any, b: Any, sign: int = 1) -> int:
    terms = dict(terms_of(a))
    for monomial, coefficient in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + sign * coefficient
    return env.polynomial(terms)


def _product(env: ShapeEnv, a: Any, b: Any) -> int:
    terms: Terms = {}
    for left, c in terms_of(a).items():
        for right, d in terms_of(b).items():
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + c * d
    return env.polynomial(terms)


def _quotient(env: ShapeEnv, a: Any, b: Any) -> int:
    """Long division takes out what divides for all sizes. The rest becomes an atom."""
    lead, factor = max(terms_of(b).items(), key=_degree)
    whole, rest = 0, a
    while found := [
        (left, c // factor)
        for monomial, c in sorted(terms_of(rest).items(), key=_degree)
        if (left := _without(monomial, lead)) is not None and c % factor == 0
    ]:
        part = env.polynomial(dict(found[-1:]))
        whole, rest = whole + part, rest - part * b
    (low, high), least = bounds(rest), bounds(b)[0]
    if low == high == 0 or (low >= 0 and high < least):
        return whole
    if type(b) is int and type(rest) is int:
        return whole + rest // b
    if (
        type(b) is int and b > 0
    ):  # one form for equal quotients, such as (n + 1) // 2 and -(-n // 2)
        if max(terms_of(rest).items(), key=_degree)[1] < 0:
            return whole - (b - 1 - rest) // b
        carried = terms_of(rest).get((), 0) // b
        whole, rest = whole + carried, rest - carried * b
    common = math.gcd(*terms_of(rest).values(), *terms_of(b).values())
    rest, b = (env.polynomial({m: c // common for m, c in terms_of(x).items()}) for x in (rest, b))
    return whole + env.atom("//", rest, b)


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0][::-1]


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for factor in factors:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def _ordering(plain: Any, least: int, sign: int) -> Any:
    """A comparison that holds if `sign * (self - other) >= least`."""

    def compare(self: SymInt, other: Any) -> Any:
        if isinstance(other, float):
            return plain(self.hint if math.isinf(other) else float(self), other)
        difference = self.__sub__(other)
        if difference is NotImplemented:
            return NotImplemented
        return self.env.at_least_zero(difference * sign - least)

    return compare


class SymInt:
    """A polynomial of atoms that is not a constant. Equal polynomials are one object."""

    __slots__ = ("env", "hint", "memo", "terms")

    def __init__(self, env: ShapeEnv, terms: Terms) -> None:
        self.env, self.terms = env, terms
        self.hint: int = sum(c * math.prod(env.atoms[i].hint for i in m) for m, c in terms.items())
        self.memo: dict[Any, int] = {}

    __class__ = property(lambda self: int)  # for `isinstance`
    __hash__ = object.__hash__  # or a cache would take it for the integer that it now equals

    __add__, __radd__ = _arithmetic(_sum, operator.add)
    __sub__, __rsub__ = _arithmetic(lambda env, a, b: _sum(env, a, b, -1), operator.sub)
    __mul__, __rmul__ = _arithmetic(_product, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(_quotient, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda env, a, b: a - a // b * b, operator.mod)
    __ge__, __gt__ = _ordering(operator.ge, 0, 1), _ordering(operator.gt, 1, 1)
    __le__, __lt__ = _ordering(operator.le, 0, -1), _ordering(operator.lt, 1, -1)

    def __divmod__(self, other: Any) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[int, int]:
        return other // self, other % self

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __eq__(self, other: Any) -> Any:
        if other is self or isinstance(other, float):
            return other is self or float(self) == other
        difference = self.__sub__(other) if isinstance(other, int) else NotImplemented
        return difference if difference is NotImplemented else self.env.is_zero(difference)

    def __bool__(self) -> bool:
        return not self.env.is_zero(self)

    def __index__(self) -> int:
        self.env.equate(self - self.hint)
        return self.hint

    def __float__(self) -> float:
        return float(self.hint if self.env.optimizing else self.__index__())

    def __truediv__(self, other: Any) -> Any:
        return float(self) / float(other) if isinstance(other, int | float) else NotImplemented

    def __rtruediv__(self, other: Any) -> Any:
        return other / float(self)

    def __pow__(self, power: Any) -> Any:
        whole = type(power) is int and power >= 0
        return math.prod([self] * power) if whole else float(self) ** power

    def __getattr__(self, name: str) -> Any:
        """Any other method of integers, such as `bit_length`."""
        getattr(int, name)
        return getattr(self.__index__(), name)

    def __format__(self, style: str) -> str:
        return format(self.hint, style) if style else repr(self)

    def __repr__(self) -> str:
        return _source(self, self.env.describe)


def expect_users_code() -> None:
    """From now on, pin a size that a user's code hashes, as in `n in {16, 32}`.

    Such a lookup would miss with no guard. This library's own caches go on hashing by identity.
    """

    def hashed(size: SymInt) -> int:
        return object.__hash__(size) if caller_is_ours() else hash(size.__index__())

    SymInt.__hash__ = hashed  # type: ignore[method-assign,assignment]


def hint(size: Any) -> int:
    """The present value of a size, with no guard."""
    return size.hint if type(size) is SymInt else size


def require(condition: bool) -> None:
    """State a condition on sizes that the code relies on. Its comparisons have left guards."""
    if not condition:
        raise AssertionError("the compiler chose a schedule that does not fit these sizes")


def always_at_least(size: Any, least: int) -> bool:
    """Whether that is known for all sizes, without a new guard."""
    return size.env.never_negative(size - least) if is_symbolic(size) else bool(size >= least)


def always_equal(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two shapes are known to be equal for all sizes, without a new guard."""
    return all(bounds(m - n) == (0, 0) for m, n in zip(a, b, strict=True))


def is_symbolic(size: Any) -> bool:
    return type(size) is SymInt


def terms_of(size: Any) -> Terms:
    return size.terms if type(size) is SymInt else {(): size} if size else {}


def bounds(size: Any) -> tuple[float, float]:
    """The least and the most that a size can be, under the guards so far."""
    if type(size) is not SymInt:
        return size, size
    low = high = 0.0
    for monomial, coefficient in size.terms.items():
        ends: list[float] = [coefficient]
        for atom in map(size.env.atoms.__getitem__, monomial):
            ends = [a * b if a and b else 0 for a in (min(ends), max(ends)) for b in atom.bounds]
        low, high = low + min(ends), high + max(ends)
    for monomial, c in sorted(size.terms.items(), reverse=True) if len(size.terms) > 1 else ():
        op, (a, *b), _, _ = size.env.atoms[monomial[0]] if len(monomial) == 1 else _NO_ATOM
        if op == "//" and type(divisor := b[0]) is int and divisor > 0:
            # A quotient is its dividend less a remainder, and the dividend may cancel.
            least, most = bounds((size - size.env.polynomial({monomial: c})) * divisor + c * a)
            least, most = least - max(c, 0) * (divisor - 1), most - min(c, 0) * (divisor - 1)
            return max(low, -_floor(-least, divisor)), min(high, _floor(most, divisor))
    return low, high


def maximum(*sizes: int) -> int:
    """`max`, as an expression rather than a guard."""
    most, *others = sizes
    for size in others:
        low, high = bounds(gap := size - most)
        if high > 0:
            most = size if low >= 0 else gap.env.atom("max", most, size)  # type: ignore[attr-defined]
    return most


def minimum(*sizes: int) -> int:
    return -maximum(*(-size for size in sizes))


def range_length(start: int, stop: int, step: int) -> int:
    """`len(range(start, stop, step))`."""
    return max(-((start - stop) // step), 0)


def slice_indices(part: slice, size: int) -> tuple[int, int, int]:
    """`part.indices(size)`."""
    step = 1 if part.step is None else operator.index(part.step)
    if SymInt not in (type(size), type(part.start), type(part.stop)) or not step:
        return part.indices(size)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(end: Any, default: int) -> int:
        return default if end is None else max(end + size, low) if end < 0 else min(end, high)

    first, last = (low, high) if step > 0 else (high, low)
    return clamped(part.start, first), clamped(part.stop, last), step


def gcd(*sizes: Any) -> Any:
    """The greatest divisor that the sizes have in common whatever their values are."""
    sizes = tuple(size for size in sizes if type(size) is SymInt or size)
    symbolic: list[Any] = [size for size in sizes if type(size) is SymInt]
    if not symbolic:
        return math.gcd(*sizes)
    env = symbolic[0].env
    common = _monomial_factor(env, sizes)
    for size in symbolic:  # a factor that is a sum shows once the others have been taken out
        larger = common * (size // _monomial_factor(env, [size]))
        if all(divides(larger, other) for other in sizes):
            return larger
    return common


def _monomial_factor(env: ShapeEnv, sizes: Sequence[int]) -> Any:
    terms = [term for size in sizes for term in terms_of(size).items()]
    shared = functools.reduce(operator.and_, (Counter(monomial) for monomial, _ in terms))
    return env.polynomial({tuple(sorted(shared.elements())): math.gcd(*(c for _, c in terms))})


def divides(divisor: int, size: int) -> bool:
    """Whether a division leaves nothing over, whatever the values are."""
    rest = size % divisor
    return type(rest) is int and not rest


def value_at(value: Any, sizes: Sequence[int]) -> Any:
    """A size, or a nest of tuples with sizes, if the symbols stood for other sizes."""
    if isinstance(value, tuple):
        return tuple([value_at(item, sizes) for item in value])
    if type(value) is not SymInt:
        return value

    def atom(number: int) -> int:
        op, operands, _, _ = value.env.atoms[number]
        if op == "symbol":
            return sizes[operands[0]] * operands[1]
        a, b = value_at(operands, sizes)
        return max(a, b) if op == "max" else a // (b or 1)

    return sum(c * math.prod(map(atom, monomial)) for monomial, c in value.terms.items())


class Atom(NamedTuple):
    """A "symbol", whose operands are its position and its sign; or "//" or "max" of two sizes.

    "times" is a quotient that is known to be exact, and then stands as a symbol of its own.
    """

    op: str
    operands: tuple[Any, ...]
    hint: int
    bounds: list[float]


_NO_ATOM = Atom("", (0,), 0, [])


class ShapeEnv:
    """The symbols that stand for some of a tuple of sizes, and the guards on them."""

    def __init__(self, sizes: Sequence[int], groups: Iterable[Any]) -> None:
        """Sizes of one group get one symbol. Those of the group None stay, as do -1, 0 and 1.

        A symbol is positive, so a negative size, such as a padding that crops, is a symbol negated.
        """
        self.atoms: list[Atom] = []
        self.guards: dict[tuple[Any, str], str] = {}  # each is an expression, and a test of it
        self.solutions: dict[int, int] = {}  # for symbols that a guard has tied to others
        # An optimizer may take sizes that are not always equal for different, and so only miss a
        # chance. While this is set, `==` compares expressions, and floats are only estimates.
        self.optimizing = False
        self.locate: Callable[[], str] = str  # says where a guard arises, for a message
        self._known: dict[Any, Any] = {}  # polynomials, by their terms
        self._numbers: dict[Any, int] = {}  # of atoms, by their operations and operands
        symbols: dict[Any, int] = {}
        self.given = list(sizes)
        for position, (size, group) in enumerate(zip(sizes, groups, strict=True)):
            if group is not None and abs(size) > 1:
                if group not in symbols:
                    sign = 1 if size > 0 else -1
                    atom = Atom("symbol", (position, sign), abs(size), [2, math.inf])
                    symbols[group] = self._add(atom) * sign
                self.given[position] = symbols[group]

    def polynomial(self, terms: Terms) -> Any:
        terms = {monomial: c for monomial, c in terms.items() if c}
        if not any(terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        found = self._known.get(key)
        return self._known.setdefault(key, SymInt(self, terms)) if found is None else found

    def atom(self, op: str, a: int, b: int) -> Any:
        """The quotient or the maximum of two sizes."""
        key = (op, frozenset(terms_of(a).items()), frozenset(terms_of(b).items()))
        if key not in self._numbers:
            (low, high), (least, most) = bounds(a), bounds(b)
            if op == "max":
                value, ends = max(hint(a), hint(b)), [max(low, least), max(high, most)]
            else:
                value, ends = hint(a) // hint(b), [-math.inf, math.inf]
                if least > 0:
                    ends[0] = _floor(low, most if low >= 0 else least)
                    ends[1] = _floor(high, least if high >= 0 else most)
            self._numbers[key] = len(self.atoms)
            self._add(Atom(op, (a, b), value, ends))
        number = self._numbers[key]
        low, high = self.atoms[number].bounds
        if low == high:
            return int(low)
        solution = self.solutions.get(number)
        return self.polynomial({(number,): 1}) if solution is None else self.solved(solution)

    def _add(self, atom: Atom) -> Any:
        self.atoms.append(atom)
        return self.polynomial({(len(self.atoms) - 1,): 1})

    def at_least_zero(self, size: Any) -> bool:
        if type(size) is not SymInt:
            return bool(size >= 0)
        holds = size.hint >= 0
        claim: Any = size if holds else -size - 1
        if (claim, ">= 0") not in self.guards and not self.never_negative(claim):
            self.guards[claim, ">= 0"] = self.locate()
            (monomial, factor), *others = ((m, c) for m, c in claim.terms.items() if m)
            if len(monomial) == 1 and not others:  # it narrows an atom's bounds
                ends, constant = self.atoms[monomial[0]].bounds, claim.terms.get((), 0)
                ends[factor < 0] = -(constant // factor) if factor > 0 else constant // -factor
        return holds

    def never_negative(self, size: Any) -> bool:
        """With each atom counted up from its least value, no coefficient may be negative."""
        if bounds(size)[0] >= 0:
            return True
        shifted: Counter[Monomial] = Counter()
        for monomial, coefficient in size.terms.items():
            lows = [self.atoms[number].bounds[0] for number in monomial]
            if not all(map(math.isfinite, lows)):
                return False
            for kept in itertools.product((True, False), repeat=len(monomial)):
                rest = math.prod(
                    int(low) for low, keeps in zip(lows, kept, strict=True) if not keeps
                )
                shifted[tuple(itertools.compress(monomial, kept))] += coefficient * rest
        return min(shifted.values()) >= 0

    def is_zero(self, size: Any) -> bool:
        if type(size) is not SymInt or self.optimizing:
            return type(size) is not SymInt and not size
        if not size.hint:
            self.equate(size)
        elif (size, "!= 0") not in self.guards and (ends := bounds(size))[0] <= 0 <= ends[1]:
            self.guards[size, "!= 0"] = self.locate()
        return not size.hint

    def equate(self, size: Any) -> None:
        """Guard that a size is zero, and solve that for the latest atom that allows it."""
        self.guards[size, "== 0"] = self.locate()
        size = self.solved(size)
        alone = [(m[0], c) for m, c in terms_of(size).items() if len(m) == 1]
        for number, factor in sorted(
            alone, key=lambda x: (self.atoms[x[0]].op in _FREE, x), reverse=True
        ):
            atom = self.polynomial({(number,): 1})
            rest = atom * factor - size
            if number not in self._atoms_in([rest]) and divides(factor, rest):
                self.solutions[number] = rest // factor
                return
            for op, operands, value, ends in map(self.atoms.__getitem__, self._atoms_in([rest])):
                if (
                    op == "//"
                    and terms_of(operands[0]) == atom.terms
                    and rest is atom // operands[1] * operands[1] * factor
                ):
                    # It is a multiple, so a new symbol counts how many times.
                    self.solutions[number] = (
                        self._add(Atom("times", operands, value, ends)) * operands[1]
                    )
                    return

    def solved(self, size: Any) -> Any:
        """A size, with each atom that has a solution replaced by it."""
        if type(size) is not SymInt or not self.solutions:
            return size
        return sum(c * math.prod(map(self._solved_atom, m)) for m, c in size.terms.items())

    def _solved_atom(self, number: int) -> Any:
        op, operands, _, _ = self.atoms[number]
        if number in self.solutions:
            return self.solved(self.solutions[number])
        if op in _FREE:
            return self.polynomial({(number,): 1})
        return (maximum if op == "max" else operator.floordiv)(*map(self.solved, operands))

    def settled(self, derive: Callable[[list[int]], Result]) -> Result:
        """Call a function of the sizes, and again whenever it has found some to be related.

        In the end, sizes that have to be equal are the same expression.
        """
        while True:
            known = len(self.solutions)
            values = {
                id(size): self.solved(size) for size in {id(x): x for x in self.given}.values()
            }
            try:
                result = derive([values[id(size)] for size in self.given])
            except Exception:
                if len(self.solutions) == known:
                    raise
            else:
                if len(self.solutions) == known:
                    return result
            self._known = {}  # sizes become new objects, so that no cache has a result for them

    def _atoms_in(self, sizes: Iterable[Any], ends: Sequence[str] = _FREE) -> set[int]:
        found: set[int] = set()
        waiting = list(sizes)
        for size in waiting:  # grows as it goes
            for number in {number for monomial in terms_of(size) for number in monomial} - found:
                found.add(number)
                waiting += self.atoms[number].operands if self.atoms[number].op not in ends else ()
        return found

    def describe(self, number: int) -> str:
        op, operands, _, _ = self.atoms[number]
        return f"s{number}" if op in _FREE else _applied(op, *map(repr, operands))

    def evaluator(self, results: Any) -> Evaluator:
        """A function from other sizes to the values of `results`, which are in nested tuples.

        If a guard fails, it returns a description of that guard instead, as a string.
        """
        sizes: list[Any] = [size for size, _ in self.guards]
        named: dict[Any, str] = {}

        def tree(x: Any) -> str:
            if isinstance(x, tuple | list):
                return f"({''.join(f'{tree(item)}, ' for item in x)})"
            return named.setdefault(x, f"e{len(named)}") if is_symbolic(x) else repr(x)

        expected, given = tree(self.given), len(named)
        returned = tree(results)
        sizes += named
        symbols = [number for number, atom in enumerate(self.atoms) if atom.op == "symbol"]
        lines = ["s{} = sizes[{}] * {}".format(n, *self.atoms[n].operands) for n in symbols]
        lines += [f"if s{number} < 2: return 'a size is below 2'" for number in symbols]
        values = [f"{name} = {_source(size, 's{}'.format)}" for size, name in named.items()]
        lines += [
            *values[:given],
            f"if sizes != {expected}: return 'more of its sizes have changed'",
        ]
        for number in sorted(self._atoms_in(sizes, ["symbol"]) - set(symbols)):
            op, operands, _, _ = self.atoms[number]
            a, b = (_source(x, "s{}".format) for x in operands)
            lines.append(f"s{number} = {_applied(op, a, b if op == 'max' else f'{b} or 1')}")
        for size, test in self.guards:
            refusal = f"{size} {test} no longer holds"
            lines.append(f"if not {_source(size, 's{}'.format)} {test}: return {refusal!r}")
        namespace: dict[str, Any] = {"__name__": __name__}
        exec(
            "\n    ".join(["def evaluate(sizes):", *lines, *values[given:], f"return {returned}"]),
            namespace,
        )
        evaluate: Evaluator = namespace["evaluate"]
        return evaluate


def _floor(a: float, b: float) -> float:
    return a if math.isinf(a) else -(a < 0) if math.isinf(b) else a // b


def _applied(op: str, a: str, b: str) -> str:
    return f"max({a}, {b})" if op == "max" else f"(({a}) // ({b}))"


def _source(size: Any, name: Callable[[int], str]) -> str:
    products = [
        "*".join([*[str(c)] * (c != 1 or not monomial), *map(name, monomial)])
        for monomial, c in sorted(terms_of(size).items(), reverse=True)
    ]
    return " + ".join(products).replace("+ -", "- ") or "0"
