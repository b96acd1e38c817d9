"""Moving values between the lanes of vectors: transposes and horizontal reductions."""

from collections.abc import Callable, Iterable, Sequence

from llvmlite import ir

from lazulite.compiler.codegen.llvm.polynomials import I32, lanes_of, width_of

Combine = Callable[[ir.Value, ir.Value], ir.Value]

_BLOCK_BITS = 128  # x86 interleaves cheaply only within blocks of this size


def _shuffle(code: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: Iterable[int]) -> ir.Value:
    """The given lanes of a followed by b."""
    mask = list(lanes)
    return code.shuffle_vector(a, b, ir.VectorType(I32, len(mask))(mask))


def _exchange(code: ir.IRBuilder, a: ir.Value, b: ir.Value, run: int) -> tuple[ir.Value, ir.Value]:
    """Swap the odd runs of `run` lanes in a with the even runs in b."""
    n = a.type.count
    evens = [n + lane - run if lane & run else lane for lane in range(n)]
    return _shuffle(code, a, b, evens), _shuffle(code, a, b, (lane + run for lane in evens))


def transpose(code: ir.IRBuilder, vectors: Sequence[ir.Value]) -> list[ir.Value]:
    """The columns of a square matrix given as n rows, in n log2(n) shuffles."""
    rows, n = list(vectors), len(vectors)
    block = min(n, _BLOCK_BITS // width_of(rows[0].type))
    half = block // 2
    # Interleaving the two halves of a block's rows, log2(block) times, transposes that block.
    low = [lane - lane % block + lane % block // 2 + lane % 2 * n for lane in range(n)]
    high = [lane + half for lane in low]
    for _ in range(half.bit_length()):
        pairs = [(rows[i], rows[i + half]) for i in range(n) if not i & half]
        rows = [_shuffle(code, a, b, mask) for a, b in pairs for mask in (low, high)]
    # What remains is to transpose the matrix of blocks.
    while block < n:
        for i in range(n):
            if not i & block:
                rows[i], rows[i + block] = _exchange(code, rows[i], rows[i + block], block)
        block *= 2
    return rows


def interleave(code: ir.IRBuilder, evens: ir.Value, odds: ir.Value) -> list[ir.Value]:
    """The two vectors whose even lanes, taken together, are the first, and odd ones the second."""
    n = evens.type.count
    lanes = [lane // 2 + lane % 2 * n for lane in range(2 * n)]
    return [_shuffle(code, evens, odds, half) for half in (lanes[:n], lanes[n:])]


def reduce_lanes(code: ir.IRBuilder, vector: ir.Value, combine: Combine) -> ir.Value:
    """Reduce a vector to a scalar, combining its low half with its high half until one is left."""
    while (n := lanes_of(vector.type)) > 2:
        halves = range(n // 2), range(n // 2, n)
        vector = combine(*(_shuffle(code, vector, vector, half) for half in halves))
    if n == 1:
        return vector
    return combine(*(code.extract_element(vector, I32(lane)) for lane in range(2)))


def reduce_many(code: ir.IRBuilder, vectors: Sequence[ir.Value], combine: Combine) -> ir.Value:
    """A vector whose lane i is `reduce_lanes(vectors[i])`, to the bit. Others are junk.

    Halving two vectors leaves what fits in one, so each level has half the vectors of the last.
    """
    level, n = list(vectors), lanes_of(vectors[0].type)
    if len(level) > n:
        raise ValueError(f"reduce_many: the totals of {len(level)} vectors do not fit in {n} lanes")
    if n == 1:
        return level[0]
    positions, run = [0], n // 2  # positions[i] is the lane in which the total of vectors[i] lies
    while run:
        if len(level) % 2:
            level.append(level[-1])
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [combine(*_exchange(code, a, b, run)) for a, b in pairs]
        positions += [index + run for index in positions]
        run //= 2
    return _shuffle(code, level[0], level[0], positions)


def scan_lanes(code: ir.IRBuilder, vector: ir.Value, combine: Combine) -> ir.Value:
    """Each lane combined with those before it. Runs of lanes double in length at each step."""
    lanes, run = range(vector.type.count), 1
    while run < len(lanes):
        before = _shuffle(code, vector, vector, [(i & -run) - 1 if i & run else i for i in lanes])
        later = [i + len(lanes) * bool(i & run) for i in lanes]
        vector, run = _shuffle(code, vector, combine(before, vector), later), 2 * run
    return vector


def reduce_runs(code: ir.IRBuilder, vector: ir.Value, combine: Combine, run: int) -> ir.Value:
    """In each lane, the reduction of the `run` neighbouring lanes that it belongs to."""
    while run := run // 2:
        partners = (lane ^ run for lane in range(vector.type.count))
        vector = combine(vector, _shuffle(code, vector, vector, partners))
    return vector


def every(code: ir.IRBuilder, vector: ir.Value, step: int) -> ir.Value:
    """The lanes 0, step, 2 * step, and so on."""
    return _shuffle(code, vector, vector, range(0, vector.type.count, step))


def last_lane(code: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """The last lane, in every lane."""
    return _shuffle(code, vector, vector, [vector.type.count - 1] * vector.type.count)
