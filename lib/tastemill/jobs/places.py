"""The part of the `tags` job that turns addresses into place tags."""

import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tastemill.engine import parcels
from tastemill.engine.parcels import Parcel
from tastemill.engine.sizing import task_count
from tastemill.jobs.night import Night
from tastemill.tags import places, rules

SCHEMA = ", ".join(f"{name} string" for name in ["user_id", "order_id", *places.COLUMNS])


def tagged(night: Night) -> tuple[DataFrame, dict[str, Any]]:
    """Parcels of `user_tags`, and figures for the run record."""
    min_users = night.settings.places.min_users
    derive = functools.partial(_placed, rules.load(night.settings.places.rules))
    orders, counts = night.read_texts("addresses", derive, SCHEMA)
    if {"user_id", "order_id"} <= set(night.store.columns):
        buyers = night.linked(night.events(night.days())).select("order_id", "user_id").dropna().distinct()
        unowned = orders.where(F.col("user_id").isNull()).drop("user_id").join(buyers, "order_id", "inner")
        orders = orders.unionByName(unowned)

    def merged(_task: int, tables: Iterator[pa.Table]) -> Iterator[Parcel]:
        yield Parcel(0, rows := places.rows(pa.concat_tables(tables), min_users))
        yield Parcel(parcels.REPORT, (pc.count_distinct(rows["tag"]).as_py(), len(rows)))

    tasks = task_count(night.spark, counts["used"], night.settings.engine)
    by_place = parcels.deliver(parcels.by_key(orders.dropna(subset="user_id"), "key", tasks), tasks)
    kept, reports = night.keep(parcels.relay(by_place, merged))
    figures = {"places": sum(count for count, _ in reports), "place_tags": sum(count for _, count in reports)}
    return parcels.at(kept, 0), figures | {"addresses": counts}


def _placed(known: rules.Rules, columns: dict[str, pa.Array]) -> pa.Table:
    rows = places.found(known, columns)
    rows = rows.add_column(0, "order_id", columns["order_id"]).add_column(0, "user_id", columns["user_id"])
    return rows.filter(rows["key"].is_valid())
