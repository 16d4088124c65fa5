"""The 0 to 10 scale, and which parts of a profile are worth serving."""

import math
from collections.abc import Mapping
from typing import Any

LIKE_WEIGHT = 2.0
CATEGORIES_PER_LEVEL = TAGS_PER_KIND = 50
HIGHEST_MIN_WEIGHT = 0.4
LEAST_OF_ATTRIBUTES = {"cares": 2.0, "preference": 1.0}
VALUES_PER_ATTRIBUTE = 5
INFERRED_SHARE = 0.1  # of the least score, for inferred tags, whose weights are made smaller


def score(weight: Any) -> Any:
    return 10 * weight / (weight + LIKE_WEIGHT)


def min_weight(action_weights: Mapping[str, float]) -> float:
    """That of one add-to-cart today."""
    return min(action_weights.get("cart", HIGHEST_MIN_WEIGHT), HIGHEST_MIN_WEIGHT)


def days_online(weight: float, action_weights: Mapping[str, float], half_life_days: float) -> float:
    """For how many days, from today, an idle category keeps enough weight."""
    least = min_weight(action_weights)
    if weight < least:
        return 0
    return math.floor(half_life_days * math.log2(weight / least)) + 1 if least else math.inf
