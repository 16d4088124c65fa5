"""Each job: what it needs, and how it gets from a night's events to its tables."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tastemill.jobs import baskets, clusters, profiles, recommend, similar, tags, vectors, visits
from tastemill.jobs.night import Night
from tastemill.warehouse.tables import Table


class Job(NamedTuple):
    run: Callable[[Night], dict[str, Any]]  # returns its part of the run record, with the `events` that it counted
    lacks: Callable[[Night], str | None]
    tables: list[Table]
    sections: list[str]  # of the settings, besides its own, that change its tables


JOBS = {
    "similar": Job(similar.run, visits.lacks, similar.TABLES, ["minhash"]),
    "clusters": Job(clusters.run, visits.lacks, clusters.TABLES, ["minhash", "similar"]),
    "baskets": Job(baskets.run, baskets.lacks, baskets.TABLES, []),
    "profiles": Job(profiles.run, profiles.lacks, profiles.TABLES, []),
    "tags": Job(tags.run, tags.lacks, tags.TABLES, ["similar", "profiles", "places"]),
    "recommend": Job(recommend.run, recommend.lacks, recommend.TABLES, ["similar", "profiles"]),
    "vectors": Job(vectors.run, recommend.lacks, vectors.TABLES, []),
}
UNASKED = [name for name in JOBS if name not in ("recommend", "vectors")]  # those that run when none is named
