"""Cut a graph into stars: each member is joined to its own centre, so no chain makes a giant group."""

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels.compiler import kernel
from tastemill.kernels.lists import ONE, Numbers


@kernel
def centres(order: NDArray, starts: Numbers, neighbours: Numbers) -> NDArray[np.int64]:
    """Each node's centre. In `order`, a node becomes one unless a neighbour is; the others take their first that is."""
    is_centre = np.zeros(len(order), np.bool_)
    chosen = np.arange(len(order))
    for is_final in (False, True):
        for node in order:
            for neighbour in neighbours[starts[node] : starts[node + ONE]]:
                if is_centre[neighbour]:
                    chosen[node] = neighbour
                    break
            is_centre[node] |= not is_final and chosen[node] == node
    return chosen
