"""Remove users from everything under OUT, and keep them out."""

import dataclasses
import datetime as dt
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

from tastemill.engine import commit, parcels, parquet, paths, session
from tastemill.engine.arrays import mask
from tastemill.engine.commit import Commit
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError
from tastemill.inputs import identity, ids
from tastemill.inputs.columns import LINK_KINDS
from tastemill.inputs.forgotten import OWN_COLUMNS, Forgotten
from tastemill.live import journal
from tastemill.progress import Progress
from tastemill.publish.hbase import manifest
from tastemill.settings import Settings
from tastemill.warehouse import event_store, nights, profile_cache, tables

# Signatures and bucket ids are hashes of visitors, so they would show anyone which items a user had.
DROPPED = [
    journal.SCRATCH,
    profile_cache.FOLDER,
    manifest.FOLDER,
    tables.ITEM_SIGNATURES.name,
    tables.ITEM_BUCKETS.name,
]
PERSONAL = [
    "rejected",
    journal.EVENTS,
    journal.DEAD_LETTERS,
    event_store.FOLDER,
    *(t.name for t in tables.ALL if {"user_id", "id"} & set(t.names)),
]


def forget(out_path: str, users: Sequence[str], settings: Settings) -> tuple[dict[str, int], list[str]]:
    """Returns the number of rows removed from each folder of OUT, and the users who had no stored event."""
    if ids.visitor_ids(pa.array(users)).null_count:
        raise InputError("One of the ids is empty, or means an unknown user. Nothing was changed.")
    out = session.locate(out_path, settings.spark_properties)
    if not (out / event_store.FOLDER).exists():
        raise InputError(f"There are no events in {out}.")
    with journal.held(out), commit.writing(out), Progress().stage("forget"):
        spark = session.start(settings.spark_properties, out)
        store, change = event_store.load(out), Commit(out)
        forgotten = Forgotten(**store.forgotten)
        forgotten.add("user_id", users)
        events = event_store.read(spark, out, store, list(store.days))
        if received := journal.after(out, 0):
            dated = journal.read(spark, received).withColumn("day", F.date_from_unix_date("day")).drop("arrived")
            events = events.unionByName(dated, allowMissingColumns=True)
        theirs = events.where(F.col("user_id").isin(list(users)))
        seen = theirs.agg(*(F.collect_set(name).alias(name) for name in OWN_COLUMNS)).collect()[0].asDict()
        if identity.can_link(store.columns):
            owned = identity.owned(events, store.columns, _max_devices(out, settings), forgotten)
            _add_sessions_and_devices(forgotten, seen, owned.where(F.col("user_id").isin(list(users))).collect())

        removed: Counter[str] = Counter()
        for target, rows in _rewrite(spark, change, forgotten):
            folder, part, _ = target.split("/")
            removed[folder] += rows
            if folder == event_store.FOLDER:
                store.days[part.removeprefix("day=")] -= rows
        store.forgotten = dataclasses.asdict(forgotten)
        event_store.save(change, store)
        for name in DROPPED:
            change.drop(name)
        change.apply()
    return dict(removed), [user for user in users if user not in seen["user_id"]]


def _add_sessions_and_devices(forgotten: Forgotten, seen: dict[str, list[str]], owned: list[Row]) -> None:
    """Those that are these users' alone, whether or not they have anonymous events yet; and apart, the others."""
    for kind in LINK_KINDS:
        own = {row.id for row in owned if row.kind == kind}
        forgotten.add(f"{kind}_id", own)
        forgotten.add(f"shared_{kind}_id", set(seen[f"{kind}_id"]) - own)


def _max_devices(out: AnyPath, settings: Settings) -> int:
    """As in the latest night, so that the events that go are those that it had linked."""
    if "identity" in settings.model_fields_set or not (days := nights.recorded(out)):
        return settings.identity.max_devices_per_user
    record = commit.read_json(out / nights.record(dt.date.fromisoformat(days[-1])))
    return record["settings"]["identity"]["max_devices_per_user"]


def _rewrite(spark: SparkSession, change: Commit, forgotten: Forgotten) -> Iterator[tuple[str, int]]:
    """Stage each file that holds something of theirs without it, and yield its name and the rows that went."""
    targets = [
        f"{name}/{part.name}/{file.name}"
        for name in PERSONAL
        for part in paths.children(change.out / name)
        for file in (nights.data_files(part) if part.is_dir() and part.name != "catalog" else ())
    ]
    numbers = {target: number for number, target in enumerate(targets)}
    files = spark.read.format("binaryFile").load([paths.literal_uri(change.out / target) for target in targets])
    sent = parcels.pack(files.select("path", "content"), functools.partial(_without, forgotten, numbers))
    kept_rows: Counter[str] = Counter()
    for part, file in enumerate(parquet.write_groups(sent, lambda _, pairs: pairs, change.scratch)):
        target = targets[int(file.group)]
        kept_rows[target] += file.rows
        # The name still begins with the read that added the rows, and is one that no reader remembers.
        stem = target.removesuffix(".parquet").partition("+")[0]
        change.adopt(file.path, f"{stem}+{change.name}-{part}.parquet")
    for target, rows in kept_rows.items():
        change.drop(target)
        yield target, nights.row_count(change.out / target) - rows


def _without(
    forgotten: Forgotten, numbers: dict[str, int], chunks: Iterator[pa.RecordBatch]
) -> Iterator[parcels.Parcel]:
    for chunk in chunks:
        for path, content in zip(chunk["path"], chunk["content"], strict=True):
            table = pq.ParquetFile(pa.BufferReader(content.as_buffer())).read(use_threads=False)
            if (theirs := _theirs(forgotten, table)).any():
                number = numbers["/".join(path.as_py().split("/")[-3:])]
                yield parcels.Parcel(0, (str(number), table.filter(~theirs)))


def _theirs(forgotten: Forgotten, table: pa.Table) -> Any:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if "action" in columns:
        return forgotten.owns(columns)
    if "user_id" in columns:
        return forgotten.holds("user_id", columns["user_id"])
    if "text" in columns:
        return forgotten.is_named_in(columns["text"])
    kinds = "user", *LINK_KINDS
    return np.any(
        [mask(pc.equal(table["kind"], kind)) & forgotten.holds(f"{kind}_id", table["id"]) for kind in kinds], 0
    )
