"""Each user's best unseen items: `score = base[item] + Σ_history weight · link`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels.compiler import kernel
from tastemill.kernels.lists import ONE, Numbers


class Weighted(NamedTuple):
    """List `i` is `items[starts[i]:starts[i + 1]]`, each with its weight."""

    starts: Numbers
    items: Numbers
    weights: NDArray[np.float64]


@kernel
def best(histories: Weighted, links: Weighted, base: NDArray, fillers: Numbers, top_n: int) -> tuple[NDArray, ...]:
    """For each user: the items, their scores, and the history item that added most to each. −1 stands for none.

    Items with no link compete only if they are in `fillers`, which is ordered by `base`. Ties go to the lower item.
    """
    shape = len(histories.starts) - 1, top_n
    chosen, reasons, scores = np.full(shape, -1, np.int32), np.full(shape, -1, np.int32), np.full(shape, -np.inf)
    sums, most, because = np.empty(len(base)), np.empty(len(base)), np.empty(len(base), np.int32)
    last_user, met = np.full(len(base), -1, np.int32), np.empty(len(base), np.uint32)
    for user in range(shape[0]):
        first, end, count = histories.starts[user], histories.starts[user + 1], 0
        for item in histories.items[first:end]:
            last_user[item], sums[item] = user, -np.inf
        for at in range(first, end):
            source = histories.items[at]
            for link in range(np.uint64(links.starts[source]), np.uint64(links.starts[source + ONE])):
                item, part = links.items[link], histories.weights[at] * links.weights[link]
                if last_user[item] != user:
                    last_user[item], sums[item], most[item], met[count] = user, base[item], -1.0, item
                    count += 1
                sums[item] += part
                if part > most[item]:
                    most[item], because[item] = part, source
        enough = count + top_n
        for item in fillers:
            if count == enough:
                break
            if last_user[item] != user:
                sums[item], because[item], met[count] = base[item], -1, item
                count += 1
        for item in met[:count]:
            value, place = sums[item], top_n
            while place and (scores[user, place - 1], np.int64(item)) < (value, np.int64(chosen[user, place - 1])):
                place -= 1
                if place + 1 < top_n:
                    scores[user, place + 1], chosen[user, place + 1] = scores[user, place], chosen[user, place]
            if place < top_n:
                scores[user, place], chosen[user, place] = value, item
        for place in range(top_n):
            if chosen[user, place] >= 0:
                reasons[user, place] = because[chosen[user, place]]
    return chosen, scores, reasons
