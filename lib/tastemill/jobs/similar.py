"""The `similar` job."""

from typing import Any

from pyspark.sql import functions as F

from tastemill.engine import parcels
from tastemill.inputs import items
from tastemill.inputs.columns import VISITOR_COLUMNS
from tastemill.jobs.night import Night
from tastemill.similarity import exact
from tastemill.warehouse import tables

TABLES = [tables.SIMILAR_ITEMS]


def lacks(night: Night) -> str | None:
    if not set(VISITOR_COLUMNS) & set(night.store.columns):
        return "a user, device or session id (events.columns.user_id)"
    if night.settings.similar.window_days and not night.store.has_times:
        return "times, which similar.window_days needs (events.columns.timestamp)"
    return None


def run(night: Night) -> dict[str, Any]:
    settings, days = night.settings.similar, night.days(night.settings.similar.window_days)
    events, left_out = night.linked(night.events(days)), []
    if settings.max_purchases_per_user:
        purchases = events.where("action = 'purchase' AND user_id IS NOT NULL").groupBy("user_id").count()
        heavy = night.saved("heavy-buyers", purchases.where(F.col("count") > settings.max_purchases_per_user))
        events = events.join(heavy, "user_id", "left_anti")
        reason = F.format_string("buyer with %d purchases: left out of similar_items", "count")
        left_out.append(
            parcels.of(heavy.select(F.lit("user"), "user_id", reason).toDF(*tables.EXCLUDED_VISITORS.names))
        )
    if night.described.parent_id:
        events = items.as_products(events, night.items)
    withdrawn = None
    if night.catalog and night.catalog["withdrawn"]:
        withdrawn = night.items.where("withdrawn").select(F.col("product_id").alias("item_id"))
    known = [name for name in VISITOR_COLUMNS if name in night.store.columns]
    visitor = F.coalesce(*(F.concat(F.lit(name.removesuffix("_id") + ":"), name) for name in known))
    visits = events.select(visitor.alias("visitor"), "item_id").dropna()

    similar = exact.similar_items(visits, night.store.rows(days), withdrawn, settings, night.settings.engine)
    night.cleanup.callback(similar.kept.unpersist)
    night.write(tables.SIMILAR_ITEMS, similar.items)
    night.left_out[tables.SIMILAR_ITEMS.name] = left_out + ([similar.crawlers] if similar.census.crawlers else [])
    return {"events": night.store.rows(days), **similar.census._asdict()}
