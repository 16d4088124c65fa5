"""MinHash signatures in datasketch's `affine32` scheme: value k is the least `a[k] · mix(hash) + b[k]` modulo 2³²."""

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels.compiler import inlined, kernel
from tastemill.kernels.lists import ONE, Numbers


@inlined
def _mixed(value: np.uint32) -> np.uint32:
    """MurmurHash3's finaliser."""
    value = np.uint32((value ^ (value >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    value = np.uint32((value ^ (value >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(value ^ (value >> np.uint32(16)))


@kernel
def lower(signatures: Numbers, items: Numbers, starts: Numbers, hashes: Numbers, a: Numbers, b: Numbers) -> None:
    """Add the visitors `hashes[starts[i]:starts[i + 1]]` to `items[i]`. Minimums merge any partitions of a log."""
    count = np.uint64(len(a))
    for number, item in enumerate(items):
        for at in range(np.uint64(starts[number]), np.uint64(starts[number + 1])):
            value = _mixed(hashes[at])
            for place in range(count):
                signatures[item, place] = min(signatures[item, place], np.uint32(a[place] * value + b[place]))


@kernel
def fold_values(hashes: NDArray[np.uint64], values: Numbers) -> None:
    """Fold row `i` of `values` into `hashes[i]`."""
    for row in range(len(hashes)):
        folded = hashes[row]
        for value in values[row]:
            folded = (folded + value + ONE) * np.uint64(0x9E3779B97F4A7C15)
            folded ^= folded >> np.uint64(32)
        hashes[row] = folded
