"""Which night of which tables is published."""

import datetime as dt
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tastemill.engine import commit
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError
from tastemill.profiles import online
from tastemill.warehouse import nights, tables
from tastemill.warehouse.tables import Table

# What applications read, and the job that makes it.
SERVED = {
    tables.SIMILAR_ITEMS: "similar",
    tables.BASKET_RULES: "baskets",
    tables.ITEM_CLUSTERS: "clusters",
    tables.CATEGORY_PREFERENCES: "profiles",
    tables.ATTRIBUTE_PREFERENCES: "profiles",
    tables.PREDICTED_CATEGORIES: "profiles",
    tables.CATEGORY_POPULARITY: "profiles",
    tables.ITEM_TAGS: "tags",
    tables.USER_TAGS: "tags",
    tables.RECOMMENDATIONS: "recommend",
}


class Edition(NamedTuple):
    table: Table
    day: dt.date
    files: list[AnyPath]
    job: dict[str, Any]  # its part of that night's record

    @property
    def rows(self) -> int:
        return sum(map(nights.row_count, self.files))

    @property
    def least(self) -> dict[str, float]:
        """What a row must reach to be worth serving."""
        weight = online.min_weight(self.job.get("action_weights", {}))
        return {
            tables.CATEGORY_PREFERENCES: {"weight": weight},
            tables.ATTRIBUTE_PREFERENCES: online.LEAST_OF_ATTRIBUTES,
            tables.USER_TAGS: {"score": online.score(weight)},
        }.get(self.table, {})

    def online(self, rows: pa.Table) -> pa.Table:
        return reaching(rows, self.least)


def reaching(rows: pa.Table, least: dict[str, float]) -> pa.Table:
    for column, value in least.items():
        is_inferred = pc.starts_with(rows["kind"], tables.INFERRED) if "kind" in rows.column_names else False
        rows = rows.filter(
            pc.greater_equal(rows[column], pc.if_else(is_inferred, value * online.INFERRED_SHARE, value))
        )
    return rows


def choose(out: AnyPath, names: Sequence[str], date: dt.date | None, allowed: Sequence[Table]) -> list[Edition]:
    """Each table's newest night that is not after `date`. With no names, every served table that has one."""
    by_name = {table.name: table for table in allowed}
    if unknown := [name for name in names if name not in by_name]:
        raise InputError(f"{unknown[0]} cannot be published there. Choose among {', '.join(by_name)}.")
    editions = served(out, date, [by_name[name] for name in dict.fromkeys(names)] or SERVED)
    if lacking := [name for name in names if name not in [edition.table.name for edition in editions]]:
        raise InputError(f"There is no {lacking[0]} table in {out}{f' on or before {date}' * bool(date)}.")
    if not editions or (date and date not in [edition.day for edition in editions]):
        known = ", ".join(nights.recorded(out)[-5:]) or "none"
        raise InputError(f"{out} has no results{f' of {date}' * bool(date)} to publish. Its last nights: {known}.")
    return editions


def served(out: AnyPath, date: dt.date | None, wanted: Iterable[Table] = SERVED) -> list[Edition]:
    editions, tomorrow = [], dt.date.today() + dt.timedelta(1)  # a night in the future is published only by name
    for table in wanted:
        if day := nights.newest(out, table, date or tomorrow):
            if not (files := nights.data_files(out / nights.partition(table, day))):
                raise InputError(f"{out / nights.partition(table, day)} has lost its files. Run that night again.")
            jobs = commit.read_json(out / nights.record(day))["jobs"]
            editions.append(Edition(table, day, files, jobs.get(SERVED.get(table), {})))
    return editions
