"""The sets that `similar`, `clusters` and `baskets` compare: each product's visitors, or its baskets."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tastemill import progress
from tastemill.engine import parcels
from tastemill.inputs import items
from tastemill.inputs.columns import VISITOR_COLUMNS
from tastemill.jobs.night import Night
from tastemill.similarity import plan
from tastemill.warehouse.tables import Table

PAIRS_PER_CORE_SECOND = 100_000_000


def lacks(night: Night) -> str | None:
    if not set(VISITOR_COLUMNS) & set(night.store.columns):
        return "a user, device or session id (events.columns.user_id)"
    return lacks_window(night, "similar")


def lacks_window(night: Night, section: str) -> str | None:
    if getattr(night.settings, section).window_days and not night.store.has_times:
        return f"times, which {section}.window_days needs (events.columns.timestamp)"
    return None


def by_visitor(night: Night, table: Table | None) -> plan.Gathered:
    """Under the `similar` settings. Gathered once a night; whoever is left out is listed for `table`."""
    if "visits" not in night.shared:
        settings, heavy = night.settings.similar, None
        events = night.linked(night.events(days := night.days(settings.window_days)))
        if settings.max_purchases_per_user:
            purchases = events.where("action = 'purchase' AND user_id IS NOT NULL").groupBy("user_id").count()
            heavy = night.saved("heavy-buyers", purchases.where(F.col("count") > settings.max_purchases_per_user))
            events = events.join(heavy, "user_id", "left_anti")
        night.shared["visits"] = gather(night, events, days, VISITOR_COLUMNS, settings.max_items_per_visitor), heavy
    gathered, heavy = night.shared["visits"]
    if table:
        leave_out(night, table, gathered, "crawler")
    if table and heavy is not None:
        reason = F.format_string(f"buyer with %d purchases: left out of {table.name}", "count")
        night.left_out[table.name].append(
            parcels.of(heavy.select(F.lit("user"), "user_id", reason).toDF("kind", "id", "reason"))
        )
    return gathered


def gather(night: Night, events: DataFrame, days: list[str], keys: list[str], max_items: int) -> plan.Gathered:
    """A row belongs to the first of `keys` that it has."""
    events, withdrawn = as_products(night, events), None
    if night.catalog and night.catalog["withdrawn"]:
        withdrawn = night.items.where("withdrawn").select(F.col("product_id").alias("item_id"))
    owner = F.coalesce(*(_with_kind(name) for name in keys if name in night.store.columns))
    visits = events.select(owner.alias("visitor"), "item_id").dropna()
    with night.spooling(for_the_night=True):
        gathered = plan.gather(visits, night.store.rows(days), withdrawn, max_items, night.settings.engine)
    night.cleanup.callback(gathered.kept.unpersist)
    pairs, cores = gathered.census.pairs, night.spark.sparkContext.defaultParallelism
    if pairs >= PAIRS_PER_CORE_SECOND:
        seconds = pairs / PAIRS_PER_CORE_SECOND / cores
        progress.say(f"an exact search counts {pairs / 1e6:,.0f}M pairs: roughly {seconds:,.0f} s on {cores} cores")
    return gathered


def as_products(night: Night, events: DataFrame) -> DataFrame:
    return items.as_products(events, night.items) if night.described.parent_id else events


def leave_out(night: Night, table: Table, gathered: plan.Gathered, what: str) -> None:
    night.left_out[table.name] = [gathered.crawlers(what, table)] if gathered.census.crawlers else []


def _with_kind(column: str) -> Column:
    return F.concat(F.lit(column.removesuffix("_id") + ":"), column)
