"""Symbolic integers, against the plain ones that they stand for."""

import math
import operator
import random

import pytest

from lazulite.core.ir import symbolic
from lazulite.core.ir.symbolic import ShapeEnv, hint, is_symbolic

STEPS = [
    *(operator.add, operator.sub, operator.mul, max, min, symbolic.maximum, symbolic.minimum),
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else a,
    lambda a, b: -(-a // 8) * 8,
    lambda a, b: abs(a),
    lambda a, b: a + 1 if a == b else b,
    lambda a, b: a // 2 if a % 2 == 0 else a,
    lambda a, b: a * b // b if b else 0,
    lambda a, b: a if a < b else a - b,
    lambda a, b: len(range(a)) if 0 < a < 4 else b,
    lambda a, b: symbolic.range_length(a, b, 3),
]


def program(seed, sizes):
    rng, values = random.Random(seed), [*sizes, 1, 2, 6]
    for _ in range(7):
        values.append(rng.choice(STEPS)(rng.choice(values), rng.choice(values)))
    return tuple(values)


@pytest.mark.parametrize("block", range(4))
def test_whatever_passes_the_guards_gets_the_plain_result(block):
    passed = 0
    for seed in range(100 * block, 100 * block + 100):
        rng = random.Random(seed)
        sizes, *others = [tuple(rng.randrange(13) for _ in range(3)) for _ in range(40)]
        env = ShapeEnv(sizes, range(3))
        results = env.settled(lambda symbols: program(seed, symbols))  # noqa: B023
        assert tuple(map(hint, results)) == program(seed, sizes), seed
        evaluate = env.evaluator(results)
        assert evaluate(sizes) == program(seed, sizes), seed
        for other in others:
            if not isinstance(found := evaluate(other), str):
                assert found == program(seed, other), (seed, other)
                passed += 1
    assert passed > 200


def test_equal_expressions_are_one_object():
    a, b = ShapeEnv((5, 7), range(2)).given
    assert (a + b) * (a - b) is a * a - b * b
    assert (a * 64 + 64) * b // (a + 1) is b * 64
    assert a // 8 * 8 + a % 8 is a
    assert not is_symbolic(a * b - b * a)
    assert symbolic.gcd(a * b * 6, a * 4) is a * 2
    assert symbolic.gcd((a + 1) * b * 6, a * 4 + 4) is a * 2 + 2
    assert not a.env.guards


def test_a_size_divides_itself_even_if_its_bounds_allow_zero():
    (n,) = ShapeEnv([9], [0]).given
    size = n * (n - 3)
    assert [type(x) for x in (size // size, 2 * size % size)] == [int, int]
    assert (size // size, 2 * size % size) == (1, 0)


def test_sizes_that_must_agree_become_one_expression():
    def related(sizes):
        batch, length, rows, wide = sizes
        assert rows == batch * length
        assert wide % 4 == 0
        return sizes

    env = ShapeEnv((3, 5, 15, 8), range(4))
    batch, length, rows, wide = env.settled(related)
    assert rows is batch * length
    assert wide // 4 * 4 is wide
    evaluate = env.evaluator([rows, wide // 4])
    assert evaluate((4, 6, 24, 12)) == (24, 3)
    assert isinstance(evaluate((4, 6, 25, 12)), str)
    assert isinstance(evaluate((4, 6, 24, 13)), str)


@pytest.mark.parametrize("use", [float, math.sqrt, range, lambda n: [0] * n, lambda n: 1 / n])
def test_a_use_that_needs_a_real_number_pins_the_size(use):
    env = ShapeEnv((9,), [0])
    assert use(env.given[0]) == use(9)
    assert isinstance(env.evaluator([])((10,)), str)


def test_slices_of_a_symbolic_size():
    ends = [None, -9, -3, 0, 2, 9]
    for part in (slice(a, b, step) for a in ends for b in ends for step in (None, 2, -1)):
        env = ShapeEnv((6,), [0])
        evaluate = env.evaluator(symbolic.slice_indices(part, env.given[0]))
        for size in range(2, 12):
            assert isinstance(found := evaluate((size,)), str) or found == part.indices(size)
