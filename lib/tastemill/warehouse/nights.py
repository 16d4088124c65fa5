"""Where a night's tables and its run record are. Needs no Spark."""

import datetime as dt
from typing import Any

import pyarrow.parquet as pq

from tastemill.engine import paths
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError
from tastemill.warehouse import commit
from tastemill.warehouse.tables import Table

STORE_MANIFEST = "events/_store.json"


def partition(table: Table, day: dt.date) -> str:
    return f"{table.name}/dt={day}"


def record(day: dt.date) -> str:
    return f"runs/{day}.json"


def days(out: AnyPath, table: Table) -> list[dt.date]:
    """The nights that have this table, oldest first."""
    folders = paths.children(out / table.name)
    return [dt.date.fromisoformat(folder.name[3:]) for folder in folders if folder.name.startswith("dt=")]


def newest(out: AnyPath, table: Table, last: dt.date) -> dt.date | None:
    return max((day for day in days(out, table) if day <= last), default=None)


def recorded(out: AnyPath) -> list[str]:
    """The days that have a run record, oldest first."""
    return [file.name.removesuffix(".json") for file in paths.children(out / "runs") if file.name[0].isdigit()]


def latest(out: AnyPath) -> dt.date:
    """Not one that was run for a day still to come."""
    if not (found := [day for day in recorded(out) if day <= str(dt.date.today() + dt.timedelta(1))]):
        raise InputError(f"{out} has no night yet. Pass the --out of `tastemill run`.")
    return dt.date.fromisoformat(found[-1])


def forgotten(out: AnyPath) -> dict[str, Any]:
    """The fields of a Forgotten, for readers that do without Spark."""
    return commit.read_json(out / STORE_MANIFEST)["forgotten"]


def row_count(file: AnyPath) -> int:
    with file.open("rb") as stream:
        return pq.read_metadata(stream).num_rows


def data_files(folder: AnyPath) -> list[AnyPath]:
    return [file for file in paths.children(folder) if file.name.endswith(".parquet") and file.name[0] not in "._"]
