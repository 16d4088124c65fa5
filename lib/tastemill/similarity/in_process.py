"""Exact top-N and signatures for a table in memory, with a thread for each core."""

import functools
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor

import numba
import numpy as np
import pyarrow as pa

from tastemill.engine.arrays import Column, encode, mask
from tastemill.inputs import ids
from tastemill.kernels.lists import Numbers
from tastemill.settings import MinHashSettings, SimilarSettings
from tastemill.similarity import blocks, minhash

SHARES_PER_THREAD = 4
VISITS_PER_SIGNATURE = 8  # fewer are not worth a thread's own copy of the signatures


def similar_items(user_ids: Column, item_ids: Column, settings: SimilarSettings) -> tuple[pa.Table, int]:
    """The rows of `similar_items` in (item_id, rank) order, and the number of crawlers left out."""
    threads = numba.config.NUMBA_NUM_THREADS
    with ThreadPoolExecutor(threads) as pool:
        visitors, _, items, item_names = _visits(pool, user_ids, item_ids)
        limit, shares = settings.max_items_per_visitor, threads * SHARES_PER_THREAD
        visits, lengths = blocks.distinct_visits(visitors, items, item_names, limit)
        block = blocks.build_block([visits])
        scoring = blocks.scoring(settings, len(block.visitors))

        def search(share: int) -> pa.Table:
            rows = blocks.share_of_rows(block, share, shares)
            return blocks.neighbours(scoring, settings.top_n, block, rows, ()).as_table()

        return pa.concat_tables(pool.map(search, range(shares))), int(np.count_nonzero(lengths > limit))


def signatures(user_ids: Column, item_ids: Column, settings: MinHashSettings) -> pa.Table:
    """The rows of `item_signatures`, in no set order. Each thread sketches a share of the log."""
    threads, permuted = numba.config.NUMBA_NUM_THREADS, minhash.permutations(settings)
    with ThreadPoolExecutor(threads) as pool:
        visitors, names, items, item_names = _visits(pool, user_ids, item_ids)
        hashes = minhash.visitor_hashes(pa.repeat("user", len(names)), names)
        shares = max(1, min(threads, len(items) // (VISITS_PER_SIGNATURE * max(len(item_names), 1))))
        parts = pool.map(
            lambda *visits: minhash.signatures(len(item_names), visits[0], visits[1], hashes, permuted),
            np.array_split(items, shares),
            np.array_split(visitors, shares),
        )
        values = functools.reduce(lambda merged, part: np.minimum(merged, part, out=merged), parts)
    is_visited = values[:, :2].min(axis=1) < 0xFFFFFFFF
    table = minhash.as_table(item_names, values)
    return table if is_visited.all() else table.filter(is_visited)


def _visits(pool: Executor, user_ids: Column, item_ids: Column) -> tuple[Numbers, pa.Array, Numbers, pa.Array]:
    """The visitor and the item of each row that has both, as numbers, each with the ids that they stand for."""
    encoded = pool.map(_numbered, (user_ids, item_ids), (ids.visitor_ids, ids.as_text))
    (visitors, visitor_names), (items, item_names) = encoded
    if visitor_names.null_count or item_names.null_count:
        known = mask(visitor_names.is_valid())[visitors] & mask(item_names.is_valid())[items]
        visitors, items = visitors[known], items[known]
    return visitors, visitor_names, items, item_names.fill_null("")


def _numbered(column: Column, clean: Callable[[pa.Array], pa.Array]) -> tuple[Numbers, pa.Array]:
    """Clean each distinct id once. Ids that differed only in their spaces then share a number."""
    codes, written = encode(column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column)
    cleaned = clean(written)
    if cleaned.equals(written.cast(pa.string())):
        return codes, cleaned
    merged, names = encode(cleaned)
    return merged[codes], names
