"""One request: find candidates, in the cache or anew, rank them, and fill the surface's quotas."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels import candidates
from tastemill.kernels.candidates import ALL, FALLBACK, ITEM_TO_ITEM, POPULAR, RULE, SOURCE, VECTOR, Found
from tastemill.kernels.lists import Numbers
from tastemill.serving.cache import Entry
from tastemill.serving.lists import EMPTY
from tastemill.serving.ranking import Context, Ranker
from tastemill.serving.surfaces import Surface

ALWAYS = RULE | ITEM_TO_ITEM | SOURCE | VECTOR
NOTHING = np.empty((2, 0), np.uint32)


class Ranked(NamedTuple):
    found: Found
    scores: NDArray
    order: NDArray  # best first


class Feed(NamedTuple):
    surface: Surface
    context: Context
    barred: Numbers  # bought, shown and recent items
    ranker: Ranker

    def anew(self) -> Ranked:
        return self._ranked(self.surface.find(ALWAYS | POPULAR, self.context.interests, ALL, NOTHING, self.barred)[0])

    def from_entry(self, entry: Entry, k: int) -> Ranked | None:
        """None if it is used up: a stream that had more candidates than were kept can no longer fill its quota."""
        news = candidates.interests(self.context.night.item_sources, self.context.recent, entry.recent, EMPTY, EMPTY)
        found, short_streams = self.surface.find(ALWAYS, news, k, entry.found, self.barred)
        return None if entry.cut_streams & short_streams else self._ranked(found)

    def entry(self, ranked: Ranked, k: int, version: bytes, now: float) -> Entry:
        found, scores, cut_streams = candidates.keep(self.surface.layout, *ranked, k)
        return Entry(version, now, cut_streams, self.context.recent, found, scores)

    def items(self, ranked: Ranked) -> list[dict[str, Any]]:
        surface, night = self.surface, self.context.night
        found, scores = candidates.fill(surface.layout, *ranked)
        if missing := surface.size - len(scores):
            barred = np.concatenate([self.barred, ranked.found[0]])
            more = surface.find(FALLBACK, self.context.interests, ALL, NOTHING, barred)[0][:, :missing]
            found, scores = np.hstack([found, more]), np.append(scores, np.zeros(more.shape[1]))
        names, titles, streams, selectors = night.names, night.titles, surface.stream_names, surface.selector_names
        return [
            {"item_id": names[n], "title": titles[n], "score": score, "stream": streams[by], "selector": selectors[by]}
            for n, by, score in zip(*found.tolist(), scores.tolist(), strict=True)
        ]

    def _ranked(self, found: Found) -> Ranked:
        scores = self.ranker(self.context, found[0])
        return Ranked(found, scores, (-scores).argsort(kind="stable"))
