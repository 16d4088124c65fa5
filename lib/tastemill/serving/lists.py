"""Rows grouped by a numbered key."""

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels.candidates import Lists, Weighed
from tastemill.kernels.lists import starts_of

EMPTY = np.empty(0, np.uint32), np.empty(0)


def of(lists: Lists, key: int | None) -> Weighed:
    if key is None:
        return EMPTY
    starts, members, values = lists
    return members[rows := slice(starts.item(key), starts.item(key + 1))], values[rows]


def within(lists: Lists, kept: NDArray[np.bool_]) -> Lists:
    if kept.all():
        return lists
    starts, members, values = lists
    return np.append(0, kept.cumsum())[starts].astype(np.uint32), members[kept], values[kept]


def best_first(keys: NDArray, members: NDArray, values: NDArray, count: int, most: int | None = None) -> Lists:
    """Each member of a key once, with its highest value. Of equal values the lower member comes first."""
    pairs = keys.astype(np.int64) << 32 | members
    order = np.argsort(pairs)
    firsts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
    pairs, values = pairs[order[firsts]], np.maximum.reduceat(values[order], firsts).astype(float)
    order = np.lexsort([-values, keys := (pairs >> 32).astype(np.uint32)])
    if most:
        order = order[np.arange(len(keys)) - starts_of(keys, count)[keys] < most]
    return starts_of(keys[order], count), pairs[order].astype(np.uint32), values[order]
