"""Lays a lineage graph out from left to right, so that no arrow passes behind a box."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Generic, TypeVar

WIDTH, HEIGHT = 184, 48
COLUMN_GAP, ROW_GAP, MARGIN = 56, 14, 20

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Arrow:
    path: str
    closes_cycle: bool


@dataclass(frozen=True)
class Drawing(Generic[Key]):
    width: int
    height: int
    corners: dict[Key, tuple[int, int]]
    arrows: list[Arrow]


def draw(keys: Sequence[Key], edges: Sequence[tuple[Key, Key]]) -> Drawing[Key]:
    rank = _ranks(keys, edges)
    # An arrow keeps a lane of its own in each column that it crosses.
    routes: list[list[Hashable]] = [
        [a, *((a, b, at) for at in range(rank[a] + 1, rank[b])), b]
        for a, b in edges
        if rank[a] < rank[b]
    ]
    column_of: dict[Hashable, int] = {key: rank[key] for key in keys}
    before = defaultdict(list)
    for left, right in (pair for route in routes for pair in pairwise(route)):
        column_of[right] = column_of[left] + 1
        before[right].append(left)

    middle: dict[Hashable, int] = {}
    tallest = 0
    for column in range(max(rank.values()) + 1):
        slots = [slot for slot, at in column_of.items() if at == column]
        slots.sort(key=lambda slot: fmean([middle[left] for left in before[slot]] or [0]))
        heights = [HEIGHT if slot in rank else 0 for slot in slots]
        total = sum(heights) + ROW_GAP * (len(slots) - 1)
        top, tallest = -total // 2, max(tallest, total)
        for slot, height in zip(slots, heights, strict=True):
            middle[slot], top = top + height // 2, top + height + ROW_GAP

    x = {slot: MARGIN + at * (WIDTH + COLUMN_GAP) for slot, at in column_of.items()}
    y = {slot: MARGIN + tallest // 2 + offset for slot, offset in middle.items()}
    arrows = [Arrow(_forward([(x[s], y[s]) for s in route]), False) for route in routes]
    arrows += [Arrow(_back(x[a], y[a], x[b], y[b]), True) for a, b in edges if rank[a] >= rank[b]]
    corners = {key: (x[key], y[key] - HEIGHT // 2) for key in keys}
    return Drawing(max(x.values()) + WIDTH + MARGIN, tallest + 2 * MARGIN, corners, arrows)


def _ranks(keys: Sequence[Key], edges: Sequence[tuple[Key, Key]]) -> dict[Key, int]:
    """Gives each key a column, right of its sources. A cycle is cut at its first key."""
    sources = {key: {a for a, b in edges if b == key and a != b} for key in keys}
    rank: dict[Key, int] = {}
    while waiting := [key for key in keys if key not in rank]:
        ready = [key for key in waiting if sources[key] <= rank.keys()] or waiting[:1]
        for key in ready:
            rank[key] = 1 + max((rank[each] for each in sources[key] & rank.keys()), default=-1)
    for key in keys:  # One with no source stands just left of the first thing made from it.
        if not sources[key]:
            rank[key] = min((rank[b] for a, b in edges if a == key != b), default=1) - 1
    return rank


def _forward(points: list[tuple[int, int]]) -> str:
    path = f"M{points[0][0] + WIDTH},{points[0][1]}"
    for (_, from_y), (to_x, to_y) in pairwise(points):
        bend = to_x - COLUMN_GAP // 2
        path += f"H{to_x - COLUMN_GAP}C{bend},{from_y} {bend},{to_y} {to_x},{to_y}"
    return path


def _back(from_x: int, from_y: int, to_x: int, to_y: int) -> str:
    """Draws an arrow from under one box to under the other."""
    start, end, under = from_x + WIDTH * 2 // 3, to_x + WIDTH // 3, HEIGHT // 2
    low = max(from_y, to_y) + under + MARGIN
    return f"M{start},{from_y + under}C{start},{low} {end},{low} {end},{to_y + under}"
