"""What is known of one request, and the default ranker."""

from collections.abc import Callable

from numpy.typing import NDArray

from tastemill.kernels import candidates
from tastemill.kernels.candidates import Weighed
from tastemill.kernels.lists import Numbers
from tastemill.serving.lists import EMPTY
from tastemill.serving.snapshot import Snapshot

RECENT_ITEMS = 20


class Context:
    """Items are numbers: `night.names[number]` is the id, and `night.items[id]` the number."""

    def __init__(
        self, night: Snapshot, user_id: str, surface: str, recent: Numbers, history: Weighed, tastes: Weighed
    ) -> None:
        self.night, self.user_id, self.surface = night, user_id, surface
        self.recent = recent[:RECENT_ITEMS]  # newest first
        self.interests = candidates.interests(night.item_sources, self.recent, EMPTY[0], history, tastes)

    def similarity(self, items: Numbers) -> NDArray:
        """To the recent items and the history."""
        return candidates.dot(self.night.links, items, self.interests[0])

    def affinity(self, items: Numbers) -> NDArray:
        """The sum of the user's weights for the item's category and attribute values."""
        return candidates.dot(self.night.item_sources, items, self.interests[1])

    def popularity(self, items: Numbers) -> NDArray:
        """From 0 to 1."""
        return self.night.popularity[items]


Ranker = Callable[[Context, Numbers], NDArray]


def default(context: Context, items: Numbers) -> NDArray:
    night = context.night
    return candidates.score(night.links, night.item_sources, night.popularity, items, context.interests)
