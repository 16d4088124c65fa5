"""The loops of one request. Arguments are plain tuples, which numba takes four times as fast as named ones."""

from collections.abc import Sequence

import numpy as np
from numba.typed import List
from numpy.typing import NDArray

from tastemill.kernels.compiler import inlined, kernel
from tastemill.kernels.lists import ONE, Numbers

RULE, ITEM_TO_ITEM, SOURCE, VECTOR, POPULAR, FALLBACK = (1 << bit for bit in range(6))
ALL, ITEMS_PER_SOURCE, RECENT_DECAY, HISTORY_WEIGHT = 1 << 30, 50, 0.8, 0.2
Lists = tuple[Numbers, Numbers, NDArray]  # a key's list is `members[starts[key]:starts[key + 1]]`, with `values`
Weighed = tuple[Numbers, NDArray]
Interests = tuple[Weighed, Weighed]  # items and sources
Selector = tuple[int, int, Lists]  # its kind, its limit, and what it selects from
Layout = tuple[Numbers, NDArray, NDArray]  # of each selector its stream and whether it is a rule; the quotas
Found = NDArray  # items over their selectors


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


@inlined
def _holding(keys: Numbers, more: int) -> NDArray[np.int64]:
    table = _table(len(keys) + more)
    for key in keys:
        table[_slot(table, np.int64(key))] = key
    return table


@kernel
def first(items: Numbers, most: int, barred: Numbers) -> Numbers:
    table, some = _holding(barred, 0), items[: most + len(barred)]
    return some[np.array([table[_slot(table, np.int64(item))] < 0 for item in some])][:most]


@kernel
def packed(*selectors: Selector) -> Sequence[Selector]:
    """So that `find` is compiled once, whatever their number."""
    return List(selectors)


@kernel
def spread(lists: Lists, weighed: Weighed, each: int, most: int, barred: Numbers) -> Weighed:
    """The `most` members with the highest Σ weight · value, over the first `each` of every key's list."""
    (starts, members, values), (keys, weights), bound = lists, weighed, 0
    for key in keys:
        bound += min(each, int(np.int64(starts[key + ONE] - starts[key])))
    table, found, sums, count = _holding(barred, bound), np.empty(bound, np.uint32), np.zeros(bound + 1), 0
    places = np.full(len(table), bound, np.int32)  # the barred add to a sum that nobody reads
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
def interests(item_sources: Lists, recent: Numbers, skipped: Numbers, history: Weighed, tastes: Weighed) -> Interests:
    """The recent items but the `skipped`, and the history; the sources of those recent items, and the tastes."""
    places = np.array([place for place, item in enumerate(recent) if item not in skipped])
    items, weights = recent[places], RECENT_DECAY**places
    sources, shares = spread(item_sources, (items, weights), ALL, ALL, recent[:0])
    seeds = np.concatenate((items, history[0])), np.concatenate((weights, HISTORY_WEIGHT * history[1]))
    return seeds, (np.concatenate((sources, tastes[0])), np.concatenate((shares, tastes[1])))


@kernel
def dot(lists: Lists, items: Numbers, weighed: Weighed) -> NDArray:
    """For each item, Σ value · weight over the members of its list that are weighed."""
    (starts, members, values), (keys, weights) = lists, weighed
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
def score(links: Lists, item_sources: Lists, popularity: NDArray, items: Numbers, liked: Interests) -> NDArray:
    """similarity + (0.02 · affinity + 0.002) · popularity"""
    return dot(links, items, liked[0]) + (0.02 * dot(item_sources, items, liked[1]) + 0.002) * popularity[items]


@kernel
def find(
    selectors: Sequence[Selector], layout: Layout, kinds: int, liked: Interests, cap: int, given: Found, barred: Numbers
) -> tuple[Found, int]:
    """What is `given`, and up to `cap` from each selector of those kinds; once for each stream, and not if barred.

    Also a bit for each stream that has fewer than its quota.
    """
    lists = []
    for number, (kind, limit, own) in enumerate(selectors):
        items = own[1][:0]
        if kind & kinds & (RULE | POPULAR | FALLBACK):
            items = first(own[1], limit, barred)
        elif kind & kinds & ITEM_TO_ITEM:
            items = spread(own, liked[0], ALL, min(limit, cap), barred)[0]
        elif kind & kinds & SOURCE:
            items = spread(own, liked[1], min(ITEMS_PER_SOURCE, cap), min(limit, cap), barred)[0]
        lists.append(np.concatenate((given[0][given[1] == number], items)))

    bound, left, count = sum([len(items) for items in lists]), layout[2].copy(), 0
    table, found = _holding(barred, bound), np.empty((2, bound), np.uint32)
    for number, stream in enumerate(layout[0]):
        for item in lists[number]:
            key = np.int64(item) + (np.int64(stream + ONE) << 32)
            slot = _slot(table, key)
            if table[slot] < 0 and table[_slot(table, np.int64(item))] < 0:
                table[slot], found[0, count], found[1, count] = key, item, number
                left[stream] -= 1
                count += 1
    return found[:, :count].copy(), ((left > 0) << np.arange(len(left))).sum()


@kernel
def fill(layout: Layout, found: Found, scores: NDArray, order: NDArray) -> tuple[Found, NDArray]:
    """As many distinct items as the quotas, in `order`: rules' items to their quotas, then the others, then any."""
    streams, is_rule, quotas = layout
    size, left, is_taken, count = quotas.sum(), quotas.copy(), np.zeros(len(order), np.bool_), 0
    table = _table(size)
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
    return found[:, order[is_taken]], scores[order[is_taken]]


@kernel
def keep(layout: Layout, found: Found, scores: NDArray, order: NDArray, k: int) -> tuple[Found, NDArray, int]:
    """Each stream's first k, without what rules found; and a bit for each stream that has more."""
    streams, is_rule, quotas = layout
    counts, is_kept = np.zeros_like(quotas), np.zeros(len(order), np.bool_)
    for place, selector in enumerate(found[1][order]):
        if not is_rule[selector]:
            counts[streams[selector]] += 1
            is_kept[place] = counts[streams[selector]] <= k
    return found[:, order[is_kept]], scores[order[is_kept]], ((counts > k) << np.arange(len(counts))).sum()
