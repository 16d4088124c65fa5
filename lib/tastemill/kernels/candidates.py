"""The loops of one request. A key's list is `members[starts[key]:starts[key + 1]]`, with `values` alongside."""

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels.compiler import inlined, kernel
from tastemill.kernels.lists import ONE, Numbers


@inlined
def _table(count: int) -> NDArray[np.int64]:
    """An empty hash set with room for that many keys."""
    size = 16
    while size < 4 * count:
        size *= 2
    return np.full(size, -1, np.int64)


@inlined
def _slot(table: NDArray[np.int64], key: int) -> int:
    slot = (key * 0x9E3779B1 >> 12) & (len(table) - 1)
    while table[slot] != key and table[slot] >= 0:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def spread(
    starts: Numbers, members: Numbers, values: NDArray, keys: Numbers, weights: NDArray, each: int, most: int
) -> tuple[Numbers, NDArray]:
    """The `most` members with the highest Σ weight · value, over the first `each` of every key's list."""
    bound = 0
    for key in keys:
        bound += min(each, int(np.int64(starts[key + ONE] - starts[key])))
    table, found, sums, count = _table(bound), np.empty(bound, np.uint32), np.zeros(bound), 0
    places = np.empty(len(table), np.int64)
    for number, key in enumerate(keys):
        for at in range(starts[key], min(starts[key + ONE], starts[key] + each)):
            slot = _slot(table, np.int64(members[at]))
            if table[slot] < 0:
                table[slot], places[slot], found[count] = members[at], count, members[at]
                count += 1
            sums[places[slot]] += weights[number] * values[at]
    best = np.argsort(-sums[:count], kind="mergesort")[:most] if count > most else np.arange(count)
    return found[best], sums[best]


@kernel
def dot(starts: Numbers, members: Numbers, values: NDArray, items: Numbers, keys: Numbers, weights: NDArray) -> NDArray:
    """For each item, Σ value · weight over the members of its list that are among `keys`."""
    table, sums = _table(4 * len(keys)), np.zeros(len(items))
    held = np.zeros(len(table))
    for number, key in enumerate(keys):
        slot = _slot(table, np.int64(key))
        table[slot] = key
        held[slot] += weights[number]
    for number, item in enumerate(items):
        for at in range(starts[item], starts[item + ONE]):
            sums[number] += values[at] * held[_slot(table, np.int64(members[at]))]
    return sums


@kernel
def sift(found: NDArray, streams: Numbers, allowed: NDArray[np.bool_], barred: Numbers) -> NDArray:
    """The columns (item, selector) of `found` whose item may be shown, once for each stream."""
    table, kept, count = _table(found.shape[1] + len(barred)), np.empty_like(found), 0
    for item in barred:
        table[_slot(table, np.int64(item))] = item
    for at in range(found.shape[1]):
        item = np.int64(found[0, at])
        key = item + (np.int64(streams[found[1, at]] + ONE) << 28)
        bar, slot = _slot(table, item), _slot(table, key)
        if allowed[item] and table[bar] < 0 and table[slot] < 0:
            table[slot], kept[0, count], kept[1, count] = key, item, found[1, at]
            count += 1
    return kept[:, :count].copy()


@kernel
def short(found: NDArray, streams: Numbers, quotas: NDArray) -> int:
    """A bit for each stream with fewer candidates than its quota."""
    left = quotas.copy()
    for selector in found[1]:
        left[streams[selector]] -= 1
    return ((left > 0) << np.arange(len(left))).sum()


@kernel
def fill(found: NDArray, order: NDArray, streams: Numbers, is_rule: NDArray, quotas: NDArray, size: int) -> NDArray:
    """The places of `size` distinct items, in `order`: rules' items to their quotas, then the others, then any."""
    table, left, is_taken, count = _table(size), quotas.copy(), np.zeros(len(order), np.bool_), 0
    for turn in range(3):
        for place, at in enumerate(order):
            if count == size:
                break
            selector, item = found[1, at], np.int64(found[0, at])
            may = turn == 2 and not is_rule[selector]
            may |= turn < 2 and left[streams[selector]] > 0 and is_rule[selector] == (turn == 0)
            slot = _slot(table, item)
            if may and table[slot] < 0:
                table[slot], is_taken[place] = item, True
                left[streams[selector]] -= 1
                count += 1
    return order[is_taken]
