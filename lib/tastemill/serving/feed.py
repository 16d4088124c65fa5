"""One request: find candidates, in the cache or anew, rank them, and fill the surface's quotas."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels import candidates
from tastemill.kernels.lists import Numbers
from tastemill.serving import ranking
from tastemill.serving.cache import Entry
from tastemill.serving.ranking import ALL, Context, Ranker
from tastemill.serving.surfaces import Surface

REACTIVE = "item_to_item", "source", "vector"
NOTHING = np.empty((2, 0), np.uint32)


class Ranked(NamedTuple):
    found: NDArray  # items over their selectors
    scores: NDArray
    order: NDArray  # best first


class Feed(NamedTuple):
    surface: Surface
    context: Context
    barred: Numbers  # bought, shown and recent items
    ranker: Ranker

    def anew(self) -> Ranked:
        return self._ranked(self._select(("rule",)) + self._select((*REACTIVE, "popular")))

    def from_entry(self, entry: Entry, k: int) -> Ranked | None:
        """None if it is used up: a stream that had more candidates than were kept can no longer fill its quota."""
        surface, context = self.surface, self.context
        found = [*self._select(("rule",)), entry.found]
        seen = entry.recent.tolist()
        if is_new := [place for place, item in enumerate(context.recent.tolist()) if item not in seen]:
            items = context.recent[is_new], ranking.RECENT_WEIGHTS[is_new]
            found += surface.select(
                REACTIVE, items, candidates.spread(*context.night.item_sources, *items, ALL, ALL), k
            )
        ranked = self._ranked(found)
        return None if entry.cut_streams & candidates.short(ranked.found, surface.streams, surface.quotas) else ranked

    def entry(self, ranked: Ranked, k: int, version: bytes, now: float) -> Entry:
        """Each stream's top k, without what rules found."""
        order = ranked.order[~self.surface.is_rule[ranked.found[1, ranked.order]]]
        streams = self.surface.streams[ranked.found[1, order]]
        own = [order[streams == stream] for stream in range(len(self.surface.quotas) - 1)]
        kept, cut = np.concatenate([each[:k] for each in own]), sum((len(each) > k) << n for n, each in enumerate(own))
        return Entry(version, now, cut, self.context.recent, ranked.found[:, kept], ranked.scores[kept])

    def items(self, ranked: Ranked) -> list[dict[str, Any]]:
        surface, night = self.surface, self.context.night
        chosen = self._filled(ranked)
        if len(chosen) < surface.size:
            more = self._sifted([*self._select(("fallback",))], np.concatenate([self.barred, ranked.found[0]]))
            more = more[:, : surface.size - len(chosen)]
            found, scores = (
                np.hstack([ranked.found[:, chosen], more]),
                np.append(ranked.scores[chosen], np.zeros(more.shape[1])),
            )
        else:
            found, scores = ranked.found[:, chosen], ranked.scores[chosen]
        names, titles, selectors = night.names, night.titles, surface.selectors
        return [
            {
                "item_id": names[item],
                "title": titles[item],
                "score": score,
                "stream": selectors[by].stream,
                "selector": selectors[by].name,
            }
            for item, by, score in zip(*found.tolist(), scores.tolist(), strict=True)
        ]

    def _filled(self, ranked: Ranked) -> NDArray:
        surface = self.surface
        return candidates.fill(
            ranked.found, ranked.order, surface.streams, surface.is_rule, surface.quotas, surface.size
        )

    def _select(self, kinds: tuple[str, ...]) -> list[NDArray]:
        return self.surface.select(kinds, self.context.seeds, self.context.sources)

    def _sifted(self, found: list[NDArray], barred: Numbers) -> NDArray:
        joined = np.concatenate([NOTHING, *found], axis=1)
        return candidates.sift(joined, self.surface.streams, self.surface.allowed, barred)

    def _ranked(self, found: list[NDArray]) -> Ranked:
        kept = self._sifted(found, self.barred)
        scores = self.ranker(self.context, kept[0])
        return Ranked(kept, scores, (-scores).argsort(kind="stable"))
