"""Drop results that are too old, or that a correction has made void."""

import datetime as dt
from pathlib import Path

from tastemill.engine import paths
from tastemill.engine.session import LOGS
from tastemill.jobs.night import Night
from tastemill.warehouse import nights, tables


def drop_results(night: Night) -> None:
    """Only of the tables written tonight, so that every table keeps its latest night.

    Days count back from the last with events, so a mistyped --date or a stalled feed expires nothing.
    """
    keep = night.settings.retention.result_days
    last_day = dt.date.fromisoformat(max(night.days())) if night.store.has_times and night.days() else night.today
    oldest = min(night.day, last_day) - dt.timedelta(keep - 1) if keep else dt.date.min
    for table in [table for table in tables.ALL if table.name in night.figures]:
        for day in nights.days(night.out, table):
            is_void = not night.request.date and day > night.day and str(day) in night.store.void_nights
            if is_void or day < oldest:
                night.change.drop(nights.partition(table, day))
    if keep and isinstance(night.out, Path):
        first_log = f"spark-{dt.datetime.now(dt.UTC) - dt.timedelta(keep):%Y%m%d}"
        for log in paths.children(night.out / LOGS):
            if "spark-" < log.name < first_log:
                night.change.drop(f"{LOGS}/{log.name}")
