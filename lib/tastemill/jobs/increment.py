"""What `profiles` must read tonight: every event, or the cached state and what has changed since."""

import datetime as dt
import functools
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tastemill.engine import parcels, parquet, paths
from tastemill.engine.sizing import task_count
from tastemill.inputs import identity
from tastemill.jobs.night import Night, digest
from tastemill.profiles import traits
from tastemill.warehouse import event_store, profile_cache
from tastemill.warehouse.profile_cache import LINKS, STATE, TRAITS


class Increment:
    """Also builds tomorrow's cache in a scratch folder."""

    def __init__(self, night: Night, basis: dict[str, Any], bands: traits.Bands, may_use_cache: bool) -> None:
        self._night, self._folder = night, night.scratch("cache")
        self._rows, self._basis = night.store.rows(night.days()), basis
        self.tasks = task_count(night.spark, self._rows, night.settings.engine)
        old = profile_cache.load(night.out)
        self.makes_cache = night.keeps_cache and night.day <= night.today and not (old and old.day > str(night.day))

        self.cache: profile_cache.Manifest | None = None
        if may_use_cache and old and old.basis == basis and old.day <= str(night.day):
            self._counted = [day for day in night.days() if day <= old.day]
            self._late = event_store.files_since(night.out, self._counted, old.reads)
            is_whole = old.rows + sum(map(parquet.row_count, self._late)) == night.store.rows(self._counted)
            if is_whole and old.reads <= night.store.reads and self.tasks <= 2 * old.tasks:
                self.cache, self.tasks = old, old.tasks

        self._versions = {TRAITS: digest(night.items_version, bands), LINKS: night.links_version}
        if self.cache and self.cache.versions[TRAITS] == self._versions[TRAITS]:
            paths.copy(night.out / profile_cache.FOLDER / TRAITS, self._folder / TRAITS)
        else:
            traits.traits(night.items, basis["attributes"], bands).write.parquet(paths.uri(self._folder / TRAITS))
        self._traits = night.read(self._folder / TRAITS, "item_id string, traits string")

    def parcels(self) -> DataFrame:
        """For `plan.decay`: all events; or the cache, the days after it, and the whole past of changed users."""
        night, days = self._night, self._night.days()
        if not self.cache:
            return self._by_user(night.linked(night.events(days)))
        events = night.linked(night.events(days[len(self._counted) :]))
        sent = profile_cache.states(night.spark, night.out, (night.day - dt.date.fromisoformat(self.cache.day)).days)
        if (changed := self._changed_users(self.cache)) is not None:
            past = night.linked(night.events(self._counted)).join(changed, "user_id", "left_semi")
            events = events.union(past.select(events.columns))
            sent = sent.union(parcels.by_key(changed, "user_id", self.tasks))
        return sent.union(self._by_user(events))

    def save_cache(self, states: list[parquet.Written]) -> None:
        night = self._night
        for file in states:
            paths.move(file.path, self._folder / STATE / f"{file.group}.parquet")
        if night.links is not None:
            paths.copy(night.links_folder, self._folder / LINKS)
        facts = str(night.day), night.store.reads, self._rows, self.tasks, self._basis, self._versions
        profile_cache.save(self._folder, profile_cache.Manifest(*facts, sizes={}))
        night.change.adopt(self._folder, profile_cache.FOLDER)

    def _by_user(self, events: DataFrame) -> DataFrame:
        placed = events.where(F.col("user_id").isNotNull()).join(self._traits, "item_id", "inner")
        ages = F.datediff(F.lit(self._night.day), "day").alias("age")
        return parcels.by_key(placed.select("user_id", "traits", "action", ages), "user_id", self.tasks)

    def _changed_users(self, cache: profile_cache.Manifest) -> DataFrame | None:
        """Those with a late row, a link gained or lost, or an item whose traits have changed."""
        night, sources = self._night, []

        def difference(name: str, new: DataFrame | None) -> DataFrame:
            folder = paths.literal_uri(night.out / profile_cache.FOLDER / name)
            sides = [night.spark.read.parquet(folder)] if cache.versions[name] else []
            both = functools.reduce(DataFrame.union, sides if new is None else [*sides, new])
            return night.saved(f"changed-{name}", both.groupBy(both.columns).count().where("count = 1"))

        if self._late:
            sources.append(night.linked(event_store.read_files(night.spark, night.out, night.store, self._late)))
        if self._versions[LINKS] != cache.versions[LINKS]:
            older = None if night.links is None else night.links.where(F.col("anonymous_since") <= cache.day)
            if (links := difference(LINKS, older)).head():
                sources.append(identity.affected_users(links, night.events(self._counted), night.links))
        if self._versions[TRAITS] != cache.versions[TRAITS] and (items := difference(TRAITS, self._traits)).head():
            sources.append(night.linked(night.events(self._counted)).join(items, "item_id", "left_semi"))
        if not sources:
            return None
        users = functools.reduce(DataFrame.union, (source.select("user_id") for source in sources))
        users = night.saved("changed-users", users.dropna().distinct())
        return users if users.head() else None
