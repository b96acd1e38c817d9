"""A search along a line for a step that meets the strong Wolfe conditions.

It is algorithms 3.5 and 3.6 of Nocedal and Wright, Numerical Optimization, with PyTorch's bounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_DECREASE = 1e-4  # the share of the fall that the first slope promises, which a step must deliver
_CURVATURE = 0.9  # the share of the first slope that may remain
_MARGIN = 0.1  # of a bracket's width: steps this near its ends make too little progress


class Point(NamedTuple):
    step: float
    loss: float
    slope: float  # along the line
    gradient: Any


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, step: float, tries: int, narrowest: float
) -> Point:
    """The point to move to, from a first guess of `step` and at most `tries` more."""

    def too_high(point: Point) -> bool:
        return point.loss > start.loss + _DECREASE * point.step * start.slope

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Lengthen the step until a minimum must lie between the last two points.
    before, point, tried = start, evaluate(step), 0
    while tried < tries:
        if too_high(point) or (tried > 1 and point.loss >= before.loss):
            break
        if flat(point):
            return point
        if point.slope >= 0:
            break
        nearest = point.step + 0.01 * (point.step - before.step)
        step = _cubic_minimum(before, point, nearest, 10 * point.step)
        before, point, tried = point, evaluate(step), tried + 1
    else:
        before = start

    # Then narrow that bracket, keeping track of which end is the lower.
    low, high = (before, point) if before.loss <= point.loss else (point, before)
    stalled = False
    for _ in range(tries - tried):
        left, right = sorted((low.step, high.step))
        if right - left < narrowest:
            break
        step, margin = _cubic_minimum(low, high, left, right), _MARGIN * (right - left)
        near_end = min(step - left, right - step) < margin
        stalled = near_end and not stalled and left < step < right
        if near_end and not stalled:
            step = min(max(step, left + margin), right - margin)
        point = evaluate(step)
        if too_high(point) or point.loss >= low.loss:
            low, high = (low, point) if low.loss <= point.loss else (point, low)
        elif flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.step - low.step) >= 0 else high
    return low


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """The step, within bounds, that minimizes the cubic with two points' losses and slopes."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    try:
        first = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        second = math.sqrt(first * first - a.slope * b.slope)
        share = (b.slope + second - first) / (b.slope - a.slope + 2 * second)
    except (ValueError, ZeroDivisionError):  # the cubic has no minimum
        share = math.nan
    if math.isnan(share):
        return (least + most) / 2
    return min(max(b.step - share * (b.step - a.step), least), most)
