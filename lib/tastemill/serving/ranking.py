"""What is known of one request, and the default ranker.

score = similarity + (0.02 · affinity + 0.002) · popularity
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels import candidates
from tastemill.kernels.lists import Numbers
from tastemill.serving.snapshot import Snapshot

RECENT_ITEMS = 20
RECENT_WEIGHTS = 0.8 ** np.arange(RECENT_ITEMS)
HISTORY_WEIGHT, AFFINITY_WEIGHT, POPULARITY_WEIGHT = 0.2, 0.02, 0.002
ALL = 1 << 30
Weighed = tuple[Numbers, NDArray]


class Context:
    """Items are numbers: `night.names[number]` is the id, and `night.items[id]` the number."""

    def __init__(
        self, night: Snapshot, user_id: str, surface: str, recent: Numbers, history: Weighed, tastes: Weighed
    ) -> None:
        self.night, self.user_id, self.surface = night, user_id, surface
        self.recent = recent[:RECENT_ITEMS]  # newest first
        weights = RECENT_WEIGHTS[: len(self.recent)]
        self.seeds = np.concatenate([self.recent, history[0]]), np.concatenate([weights, HISTORY_WEIGHT * history[1]])
        sources, shares = candidates.spread(*night.item_sources, self.recent, weights, ALL, ALL)
        self.sources = np.concatenate([sources, tastes[0]]), np.concatenate([shares, tastes[1]])

    def similarity(self, items: Numbers) -> NDArray:
        """To the recent items and the history."""
        return candidates.dot(*self.night.links, items, *self.seeds)

    def affinity(self, items: Numbers) -> NDArray:
        """The sum of the user's weights for the item's category and attribute values."""
        return candidates.dot(*self.night.item_sources, items, *self.sources)

    def popularity(self, items: Numbers) -> NDArray:
        """From 0 to 1."""
        return self.night.popularity[items]


Ranker = Callable[[Context, Numbers], NDArray]


def default(context: Context, items: Numbers) -> NDArray:
    liking = AFFINITY_WEIGHT * context.affinity(items) + POPULARITY_WEIGHT
    return context.similarity(items) + liking * context.popularity(items)
