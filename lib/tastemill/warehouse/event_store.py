"""OUT/events: every accepted row, once, by day. Files are only added, until a day is dropped whole."""

import dataclasses
import datetime as dt
import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tastemill.engine import commit, parcels, parquet, paths
from tastemill.engine.arrays import hash_text, in_chunks, mask, places_by_key
from tastemill.engine.commit import Commit
from tastemill.engine.parcels import Parcel
from tastemill.engine.paths import AnyPath
from tastemill.engine.sizing import task_count
from tastemill.errors import InputError
from tastemill.inputs.columns import DETAIL, EVENT_COLUMNS
from tastemill.inputs.events import NO_DAY
from tastemill.settings import EngineSettings
from tastemill.warehouse import nights

FORMAT = 1
FOLDER, MANIFEST = "events", nights.STORE_MANIFEST
UNDATED = "__HIVE_DEFAULT_PARTITION__"
EPOCH = dt.date(1970, 1, 1)
TYPES = {"timestamp": ("timestamp", pa.timestamp("us", "UTC")), "quantity": ("double", pa.float64())}
TEXT = "string", pa.string()


@dataclass
class Manifest:
    days: dict[str, int] = field(default_factory=dict)  # rows in each day's folder
    columns: list[str] = field(default_factory=list)  # those with a value in some row
    picked: list[str] = field(default_factory=list)  # the event columns that the last files had
    reads: int = 0  # a file's name begins with the number of the read that added it
    reading: dict[str, Any] = field(default_factory=dict)  # the settings that decide what a row becomes
    date_order: str | None = None  # of dates like 03/04/2026, once the log has shown it
    first_open_day: str | None = None  # earlier days were read under other settings, and take no more rows
    void_nights: list[str] = field(default_factory=list)  # made from dropped rows, and later than the log now ends
    has_anonymous: bool = False
    forgotten: dict[str, Any] = field(default_factory=dict)  # the fields of a Forgotten
    files: dict[str, str] = field(default_factory=dict)  # a fingerprint of each file that has been read

    @property
    def has_times(self) -> bool:
        return UNDATED not in self.days

    def days_between(self, first: dt.date | None, last: dt.date) -> list[str]:
        return [day for day in self.days if day == UNDATED or str(first or "") <= day <= str(last)]

    def rows(self, days: Iterable[str]) -> int:
        return sum(self.days[day] for day in days)


def load(out: AnyPath) -> Manifest:
    if (out / MANIFEST).exists():
        return Manifest(**commit.read_versioned(out / MANIFEST, FORMAT))
    if paths.children(out / FOLDER):
        raise InputError(f"{out / FOLDER} holds files that tastemill did not write. Choose another --out.")
    return Manifest()


def save(change: Commit, manifest: Manifest) -> None:
    commit.write_json(change.stage(MANIFEST), {"format": FORMAT, **dataclasses.asdict(manifest)})


def read(spark: SparkSession, out: AnyPath, manifest: Manifest, days: list[str]) -> DataFrame:
    """Those days' events, with every event column and `day`."""
    return read_files(spark, out, manifest, [out / _folder(day) for day in days])


def scan(
    spark: SparkSession, out: AnyPath, days: list[str], columns: list[str], today: dt.date, make: parcels.Make
) -> DataFrame:
    """As `parcels.pack` of those columns, but read by Arrow, which is several times faster. `age` is in days."""

    def batches(tables: Iterator[tuple[str, pa.Table]]) -> Iterator[pa.RecordBatch]:
        for path, table in tables:
            day = path.split("/")[-2].removeprefix("day=")
            age = pa.scalar(None if day == UNDATED else (today - dt.date.fromisoformat(day)).days, pa.int32())
            rows = pa.table(_widened(table, stored) | {"age": pa.repeat(age, len(table))})
            yield from rows.select(columns).to_batches()

    stored = [name for name in columns if name != "age"]
    return parquet.read(spark, _files(out, days), stored, lambda tables: make(in_chunks(batches(tables))))


def files_since(out: AnyPath, days: list[str], read_number: int) -> list[AnyPath]:
    """Those days' files that later reads have added."""
    return [file for file in _files(out, days) if int(file.name.partition("-")[0]) > read_number]


def count_rows(out: AnyPath, day: str) -> int:
    return sum(map(nights.row_count, _files(out, [day])))


def read_files(spark: SparkSession, out: AnyPath, manifest: Manifest, files: list[AnyPath]) -> DataFrame:
    schema = f"{ddl(sorted({*EVENT_COLUMNS, *manifest.columns}))}, day date"
    if not files:
        return spark.createDataFrame([], schema).limit(0)
    reader = spark.read.schema(schema).option("basePath", paths.uri(out / FOLDER))
    return reader.parquet(*map(paths.literal_uri, files))


def drop(change: Commit, manifest: Manifest, days: list[str]) -> None:
    for day in days:
        change.drop(_folder(day))
        del manifest.days[day]
    manifest.files = {}  # any of them may hold rows of those days
    if not manifest.days:
        manifest.columns, manifest.first_open_day, manifest.date_order = [], None, None


def add(change: Commit, manifest: Manifest, events: DataFrame, day_rows: Counter[int], engine: EngineSettings) -> int:
    """Stage the events that are not yet stored, and return their number. `events` are parcels of tables."""
    spark = events.sparkSession
    day_numbers = np.array(sorted(day_rows), np.int32)
    names = [_name(day) for day in day_numbers]
    rows = np.array([day_rows[day] + manifest.days.get(name, 0) for day, name in zip(day_numbers, names, strict=True)])
    tasks = task_count(spark, int(rows.sum()), engine)
    spread = functools.partial(_spread, manifest.columns, day_numbers, rows, tasks)

    sent = parcels.relay(events, lambda _, tables: spread(tables, is_stored=False))
    if overlap := [name for name in names if name in manifest.days]:
        stored = read(spark, change.out, manifest, overlap).select(*manifest.columns, F.unix_date("day").alias("day"))
        sent = sent.union(parcels.pack(stored, lambda chunks: spread(map(pa.table, chunks), is_stored=True)))
    added: Counter[str] = Counter()
    for number, file in enumerate(parquet.write_groups(parcels.deliver(sent, tasks), _unseen, change.scratch / FOLDER)):
        change.adopt(file.path, f"{_folder(file.group)}/{manifest.reads:06}-{number:05}.parquet")
        added[file.group] += file.rows
    manifest.days = dict(sorted((added + Counter(manifest.days)).items()))
    return added.total()


def twin_columns(
    out: AnyPath, manifest: Manifest, events: DataFrame, days: Iterable[int], filled: set[str]
) -> list[str]:
    """The columns that only the new or only the stored events have, if two events differ in those alone."""
    shared = [name for name in EVENT_COLUMNS if name in filled and name in manifest.columns]
    lone = [name for name in EVENT_COLUMNS if (name in filled) != (name in manifest.columns)]
    overlap = [name for name in map(_name, days) if name in manifest.days]
    if not (lone and overlap):
        return []
    names = [*shared, *lone]
    new = as_frame(events, names)
    stored = read(events.sparkSession, out, manifest, overlap).select(names)
    twins = new.subtract(stored).select(shared).intersect(stored.select(shared))
    return lone if twins.head() else []


def as_frame(sent: DataFrame, columns: list[str]) -> DataFrame:
    """Parcels of tables as rows with these columns, null where a table lacks one."""
    return parcels.Rows(sent, lambda _, tables: (pa.table(_widened(t, columns)) for t in tables)).frame(ddl(columns))


def _widened(table: pa.Table, columns: list[str]) -> dict[str, Any]:
    types = {name: TYPES.get(name, TEXT)[1] for name in columns}
    present = table.column_names
    return {
        name: table[name].cast(kind) if name in present else pa.nulls(len(table), kind) for name, kind in types.items()
    }


def _name(day: int) -> str:
    return UNDATED if day == NO_DAY else str(EPOCH + dt.timedelta(int(day)))


def _files(out: AnyPath, days: list[str]) -> list[AnyPath]:
    return [file for day in days for file in nights.data_files(out / _folder(day))]


def _folder(day: str) -> str:
    return f"{FOLDER}/day={day}"


def ddl(columns: list[str]) -> str:
    return ", ".join(f"`{name}` {TYPES.get(name, TEXT)[0]}" for name in columns)


def _spread(
    columns: list[str], days: np.ndarray, rows: np.ndarray, tasks: int, tables: Iterator[pa.Table], is_stored: bool
) -> Iterator[Parcel]:
    """Lay the days end to end and cut them into equal tasks. A row's hash places it within its day."""
    for table in tables:
        if not len(table):
            continue
        values = _widened(table, columns)
        seeds = values["timestamp"].cast(pa.int64()).to_numpy() if "timestamp" in values else None
        hashes = hash_text(
            *(values[name] for name in EVENT_COLUMNS if name in values and name not in TYPES), seeds=seeds
        )
        day = np.searchsorted(days, table["day"].to_numpy()) if "timestamp" in values else np.zeros(len(table), int)
        places = (rows.cumsum() - rows)[day] + (hashes >> np.uint64(1)).astype(np.int64) % rows[day]
        marked = pa.table(values | {"day": days[day], "hash": hashes, "is_stored": np.full(len(table), is_stored)})
        yield from parcels.scatter(marked, places * tasks // rows.sum(), tasks)


def _unseen(_task: int, tables: Iterator[pa.Table]) -> Iterator[tuple[str, pa.Table]]:
    """One of each distinct row that is not stored, by day. Only rows that share a hash are compared.

    What a row says of its item does not tell events apart: an export may give old events the item's current title.
    """
    table = pa.concat_tables(tables)
    details = [name for name in table.column_names if name.startswith(DETAIL)]
    keys = [name for name in table.column_names[:-2] if name not in details]
    hashes = np.sort(table["hash"].to_numpy())
    suspect = mask(pc.is_in(table["hash"], pa.array(hashes[1:][hashes[1:] == hashes[:-1]])))
    compared = table.filter(suspect).append_column("row", [np.flatnonzero(suspect)])
    compared = compared.sort_by([(name, "descending") for name in details]) if details else compared
    firsts = compared.group_by(keys, use_threads=False).aggregate([("row", "first"), ("is_stored", "any")])
    is_new = ~suspect & ~mask(table["is_stored"])
    is_new[firsts["row_first"].filter(pc.invert(firsts["is_stored_any"])).to_numpy()] = True

    rows = np.flatnonzero(is_new)
    days, codes = np.unique(table["day"].to_numpy()[rows], return_inverse=True)
    events = table.select(table.column_names[:-3]).combine_chunks()
    for day, places in zip(days, places_by_key(codes, len(days)), strict=False):
        yield _name(day), events.take(rows[places])
