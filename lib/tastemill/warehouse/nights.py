"""Where a night's tables and its run record are. Needs no Spark."""

import datetime as dt
import hashlib
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tastemill.engine import commit, paths
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError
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


def last_recorded(out: AnyPath, until: dt.date | None = None) -> dt.date | None:
    """By default, not one that was run for a day still to come."""
    found = [day for day in recorded(out) if day <= str(until or dt.date.today() + dt.timedelta(1))]
    return dt.date.fromisoformat(found[-1]) if found else None


def latest(out: AnyPath) -> dt.date:
    if not (day := last_recorded(out)):
        raise InputError(f"{out} has no night yet. Pass the --out of `tastemill run`.")
    return day


def forgotten(out: AnyPath) -> dict[str, Any]:
    """The fields of a Forgotten, for readers that do without Spark."""
    return commit.read_json(out / STORE_MANIFEST)["forgotten"]


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def version(out: AnyPath, day: dt.date) -> str:
    """Changes when that night is run again, and with `forget`."""
    if not (file := out / record(day)).exists():
        raise InputError(f"{out} has no night of {day}. Its last nights: {', '.join(recorded(out)[-5:]) or 'none'}.")
    return digest(day.isoformat(), paths.size_and_version(file), forgotten(out))


def event_files(out: AnyPath, day: dt.date) -> Iterator[tuple[int, AnyPath]]:
    """Each stored file with its age in days, which is 0 for events without times."""
    for folder in paths.children((out / STORE_MANIFEST).parent):
        if folder.name.startswith("day="):
            age = (day - dt.date.fromisoformat(folder.name[4:])).days if folder.name[4].isdigit() else 0
            yield from ((age, file) for file in data_files(folder))


def read(file: AnyPath, columns: list[str] | None = None) -> pa.Table:
    """Without those of the columns that the file lacks."""
    with file.open("rb") as stream:
        return pq.ParquetFile(stream).read(columns)


def row_count(file: AnyPath) -> int:
    with file.open("rb") as stream:
        return pq.read_metadata(stream).num_rows


def data_files(folder: AnyPath) -> list[AnyPath]:
    return [file for file in paths.children(folder) if file.name.endswith(".parquet") and file.name[0] not in "._"]
