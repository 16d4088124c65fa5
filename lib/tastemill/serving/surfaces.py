"""A surface's settings, bound to a night: the selectors that find its candidates."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tastemill.engine.arrays import mask, whole
from tastemill.errors import InputError
from tastemill.kernels import candidates
from tastemill.kernels.lists import Numbers
from tastemill.serving.lists import Lists
from tastemill.serving.ranking import ALL, Weighed
from tastemill.serving.snapshot import CATEGORY, Snapshot
from tastemill.settings import SelectorSettings, SurfaceSettings
from tastemill.warehouse import tables

ITEMS_PER_SOURCE = 50
FALLBACK_ITEMS = 2000
Select = Callable[[Weighed, Weighed, int], Numbers]  # from weighed items and sources, up to so many


class Selector(NamedTuple):
    name: str
    stream: str
    kind: str
    select: Select


class Surface:
    """The last selector is in a stream of its own with no quota. It fills a list that would be short."""

    def __init__(self, name: str, settings: SurfaceSettings, night: Snapshot) -> None:
        self.name, self.settings, self._night = name, settings, night
        self.allowed = night.offered & ~_matching(night, settings.exclude, np.any)
        self.selectors = [
            Selector(each.name or ":".join(filter(None, [each.kind, each.by])), stream, each.kind, self._bind(each))
            for stream, own in settings.streams.items()
            for each in own.selectors
        ]
        self.selectors.append(Selector("popular", "fallback", "fallback", self._listed(self.allowed, FALLBACK_ITEMS)))
        numbers = {stream: number for number, stream in enumerate(settings.streams)}
        self.streams = np.array(
            [numbers.get(each.stream, 0) for each in self.selectors[:-1]] + [len(numbers)], np.uint32
        )
        self.quotas = np.array([*(own.quota for own in settings.streams.values()), 0])
        self.is_rule = np.array([each.kind == "rule" for each in self.selectors])
        self.size = int(self.quotas.sum())

    def select(self, kinds: tuple[str, ...], items: Weighed, sources: Weighed, most: int = ALL) -> list[NDArray]:
        """Each selector's items, over a row with its number."""
        found = []
        for number, selector in enumerate(self.selectors):
            if selector.kind in kinds:
                found.append(rows := np.empty((2, len(own := selector.select(items, sources, most))), np.uint32))
                rows[0], rows[1] = own, number
        return found

    def group(self, user_id: str) -> tuple[str | None, int, float]:
        """Its name, k and TTL. A user's place depends on nothing but their id and the surface's name."""
        if self.settings.groups:
            place = int.from_bytes(hashlib.sha256(f"{self.name}:{user_id}".encode()).digest()[:6]) / 2**48
            for name, group in self.settings.groups.items():
                if (place := place - group.share) < 0:
                    return (
                        name,
                        self.settings.k if group.k is None else group.k,
                        group.ttl_seconds or self.settings.ttl_seconds,
                    )
        return None, self.settings.k, self.settings.ttl_seconds

    def _bind(self, settings: SelectorSettings) -> Select:
        night, most = self._night, settings.limit
        wanted = self.allowed & _matching(night, settings.where, np.all)
        if settings.new_days:
            wanted &= (night.first_seen_days >= 0) & (night.first_seen_days < settings.new_days)
        if settings.kind in ("popular", "rule"):
            return self._listed(wanted, most)
        if settings.kind == "item_to_item":
            near = _within(night.similar, wanted[night.similar.members])
            return lambda items, _, cap: candidates.spread(*near, *items, ALL, min(most, cap))[0]
        if settings.kind == "source":
            kinds = (
                mask(pc.equal(night.source_kinds, settings.by)) if settings.by else np.ones(len(night.sources), bool)
            )
            if settings.by and settings.by != CATEGORY:
                night.having(settings.by, [])
            own = _within(
                night.source_items,
                wanted[night.source_items.members] & kinds.repeat(np.diff(night.source_items.starts)),
            )
            return lambda _, sources, cap: candidates.spread(
                *own, *sources, min(ITEMS_PER_SOURCE, cap), min(most, cap)
            )[0]
        return _by_vector(night, wanted, most)

    def _listed(self, wanted: NDArray[np.bool_], most: int) -> Select:
        best = self._night.by_popularity[wanted[self._night.by_popularity]][:most]
        return lambda *_: best


def _matching(night: Snapshot, conditions: dict[str, list[str]], join: Any) -> NDArray[np.bool_]:
    masks = np.zeros((len(conditions), len(night.names)), bool)
    for row, (name, values) in zip(masks, conditions.items(), strict=True):
        row[night.numbers(values) if name == "item_id" else night.having(name, values)] = True
    return join(masks, axis=0)


def _within(lists: Lists, kept: NDArray[np.bool_]) -> Lists:
    if kept.all():
        return lists
    return Lists(np.append(0, kept.cumsum())[lists.starts].astype(np.uint32), lists.members[kept], lists.values[kept])


def _by_vector(night: Snapshot, wanted: NDArray[np.bool_], most: int) -> Select:
    """The items nearest, by cosine, to the weighted sum of the seeds' vectors."""
    try:
        from usearch.index import Index
    except ModuleNotFoundError:
        raise InputError("A vector selector needs usearch. In tastemill's folder: pip install '.[vectors]'") from None
    if not len(rows := night.table(tables.ITEM_VECTORS)):
        raise InputError("A vector selector needs the item_vectors table. `tastemill run vectors` makes it.")
    numbers = pc.index_in(rows["item_id"], night.item_ids).fill_null(-1).to_numpy()
    values = whole(rows["vector"]).flatten().to_numpy().reshape(len(rows), -1)[numbers >= 0]
    vectors = np.zeros((len(night.names), values.shape[1]), np.float32)
    vectors[numbers[numbers >= 0]] = values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-30)
    index, keys = Index(ndim=values.shape[1], metric="cos", dtype="f32"), np.flatnonzero(wanted & vectors.any(axis=1))
    index.add(keys, vectors[keys])

    def select(items: Weighed, _sources: Weighed, cap: int) -> Numbers:
        query = items[1].astype(np.float32) @ vectors[items[0]]
        return index.search(query, min(most, cap)).keys.astype(np.uint32) if query.any() else items[0][:0]

    return select
