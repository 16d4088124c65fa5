"""The `excluded_visitors` table, which several steps of a night add to."""

import functools

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tastemill.engine import parcels, parquet
from tastemill.inputs import identity
from tastemill.jobs.night import Night
from tastemill.warehouse import nights, tables
from tastemill.warehouse.tables import EXCLUDED_VISITORS


def write(night: Night) -> None:
    sent = [part for parts in night.left_out.values() for part in parts]
    if {"user_id", "device_id"} <= set(night.store.columns):
        events = night.events(night.days())
        sent.append(parcels.of(identity.never_linked(events, night.settings.identity.max_devices_per_user)))
    earlier = [day for day in nights.days(night.out, EXCLUDED_VISITORS) if day <= night.day]
    if (
        earlier and tables.SIMILAR_ITEMS.name not in night.left_out
    ):  # that table stays as it was, and so do its rows here
        folder = night.out / nights.partition(EXCLUDED_VISITORS, earlier[-1])
        if any(map(parquet.row_count, nights.data_files(folder))):
            rows = night.read(folder, EXCLUDED_VISITORS.ddl)
            sent.append(parcels.of(rows.where(F.col("reason").endswith(tables.SIMILAR_ITEMS.name))))
    if sent:
        night.write(EXCLUDED_VISITORS, parcels.Rows(functools.reduce(DataFrame.union, sent)))
    else:
        night.write(EXCLUDED_VISITORS, EXCLUDED_VISITORS.schema.empty_table())
