"""Where a night's tables and its run record are. Needs no Spark."""

import datetime as dt

import pyarrow.parquet as pq

from tastemill.engine import paths
from tastemill.engine.paths import AnyPath
from tastemill.warehouse.tables import Table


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


def row_count(file: AnyPath) -> int:
    with file.open("rb") as stream:
        return pq.read_metadata(stream).num_rows


def data_files(folder: AnyPath) -> list[AnyPath]:
    return [file for file in paths.children(folder) if file.name.endswith(".parquet") and file.name[0] not in "._"]
