"""Whose anonymous events are.

A session in which one user appears is that user's, and so is a device that only one user has used. A reseller, one
account on very many devices, is given nothing.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tastemill.engine.arrays import mask
from tastemill.inputs.columns import LINK_KINDS
from tastemill.inputs.forgotten import Forgotten


def can_link(columns: list[str]) -> bool:
    return "user_id" in columns and any(f"{kind}_id" in columns for kind in LINK_KINDS)


def _owners(events: DataFrame, kind: str) -> DataFrame:
    key, day = f"{kind}_id", F.coalesce("day", F.current_date())
    owners = (
        events.where(F.col(key).isNotNull())
        .groupBy(F.col(key).alias("id"))
        .agg(
            F.min("user_id").alias("user_id"),
            (F.min("user_id") != F.max("user_id")).alias("is_shared"),
            F.min(F.when(F.col("user_id").isNull(), day)).alias("anonymous_since"),
        )
    )
    return owners.select(F.lit(kind).alias("kind"), "*")


def _crowded(events: DataFrame, key: str, most: int) -> DataFrame:
    """The users with more devices, or the devices with more users, and their `count`."""
    pairs = events.select("user_id", "device_id").dropna().distinct()
    return pairs.groupBy(key).count().where(F.col("count") > most)


def owned(events: DataFrame, columns: list[str], max_devices: int, forgotten: Forgotten) -> DataFrame:
    """(kind, id, user_id, anonymous_since) of the sessions and devices with one user. The log fills `columns`."""
    first, *others = (_owners(events, kind) for kind in LINK_KINDS if f"{kind}_id" in columns)
    owners = (first.union(others[0]) if others else first).where("NOT is_shared")
    if "device_id" in columns:
        owners = owners.join(_crowded(events, "user_id", max_devices), "user_id", "left_anti")
    owners = owners.select("kind", "id", "user_id", "anonymous_since")

    def never_shared(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """One that a forgotten user shared now looks like the other user's alone."""
        for batch in batches:
            shared = [
                mask(pc.equal(batch["kind"], k)) & forgotten.holds(f"shared_{k}_id", batch["id"]) for k in LINK_KINDS
            ]
            yield batch.filter(~np.any(shared, axis=0))

    has_shared = any(forgotten.hashes.get(f"shared_{kind}_id") for kind in LINK_KINDS)
    return owners.mapInArrow(never_shared, owners.schema) if has_shared else owners


def never_linked(events: DataFrame, max_devices: int) -> DataFrame:
    """Shared computers and resellers, as rows of `excluded_visitors`."""

    def rows(kind: str, most: int, reason: str) -> DataFrame:
        reasons = F.format_string(f"{reason}: left out of linking", "count")
        return _crowded(events, f"{kind}_id", most).select(F.lit(kind), f"{kind}_id", reasons)

    both = rows("device", 1, "shared by %d accounts").union(rows("user", max_devices, "reseller on %d devices"))
    return both.toDF("kind", "id", "reason")


def linked(events: DataFrame, known_links: DataFrame) -> DataFrame:
    """The events, anonymous ones having their user where a link gives one."""
    anonymous = events.where(F.col("user_id").isNull())
    for kind in LINK_KINDS:
        own = known_links.where(F.col("kind") == kind)
        owners = own.select(F.col("id").alias(f"{kind}_id"), F.col("user_id").alias(f"{kind}_user"))
        anonymous = anonymous.join(owners, f"{kind}_id", "left")
    anonymous = anonymous.withColumn("user_id", F.coalesce(*(f"{kind}_user" for kind in LINK_KINDS)))
    return events.where(F.col("user_id").isNotNull()).union(anonymous.select(events.columns))


def affected_users(changed_links: DataFrame, events: DataFrame, known_links: DataFrame | None) -> DataFrame:
    """Those who gain or lose some of `events`. A session's events fall to their device's user when it has no link."""
    users = changed_links.select("user_id")
    if known_links is None:
        return users
    sessions = changed_links.where("kind = 'session'").select(F.col("id").alias("session_id"))
    moved = events.where(F.col("user_id").isNull()).join(sessions, "session_id", "left_semi")
    return users.union(linked(moved, known_links.where("kind = 'device'")).select("user_id"))
