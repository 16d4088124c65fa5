"""Rows grouped by a numbered key."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels.lists import Numbers, starts_of


class Lists(NamedTuple):
    starts: Numbers
    members: Numbers
    values: NDArray

    def of(self, key: int | None) -> tuple[Numbers, NDArray]:
        rows = slice(0) if key is None else slice(self.starts[key], self.starts[key + 1])
        return self.members[rows], self.values[rows]


def best_first(keys: NDArray, members: NDArray, values: NDArray, count: int, most: int | None = None) -> Lists:
    """Each member of a key once, with its highest value. Of equal values the lower member comes first."""
    pairs = keys.astype(np.int64) << 32 | members
    order = np.argsort(pairs)
    firsts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
    pairs, values = pairs[order[firsts]], np.maximum.reduceat(values[order], firsts).astype(float)
    order = np.lexsort([-values, keys := (pairs >> 32).astype(np.uint32)])
    if most:
        order = order[np.arange(len(keys)) - starts_of(keys, count)[keys] < most]
    return Lists(starts_of(keys[order], count), pairs[order].astype(np.uint32), values[order])
