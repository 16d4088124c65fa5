"""Each job: what it needs, and how it gets from a night's events to its tables."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tastemill.jobs import profiles, similar
from tastemill.jobs.night import Night
from tastemill.warehouse.tables import Table


class Job(NamedTuple):
    run: Callable[[Night], dict[str, Any]]  # returns its part of the run record, with the `events` that it counted
    lacks: Callable[[Night], str | None]
    tables: list[Table]


JOBS = {
    "similar": Job(similar.run, similar.lacks, similar.TABLES),
    "profiles": Job(profiles.run, profiles.lacks, profiles.TABLES),
}
