"""Keep Redis equal to the last night plus the journal, whatever has happened to any of them."""

import datetime as dt
import json
import time
import uuid
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tastemill.engine import paths
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError, StoreError, from_tasks
from tastemill.inputs.columns import EVENT_COLUMNS
from tastemill.inputs.forgotten import Forgotten
from tastemill.live import exact, index, journal, last_night, reader, updates
from tastemill.live.last_night import LastNight
from tastemill.live.reader import Generation
from tastemill.progress import Progress
from tastemill.publish import redis_client
from tastemill.settings import Settings
from tastemill.warehouse import commit, event_store, nights

JOURNALLED = f"{event_store.ddl(EVENT_COLUMNS)}, day int, arrived long"
GENERATIONS = "generations"


class Keeper:
    def __init__(self, spark: SparkSession, out: AnyPath, settings: Settings) -> None:
        self._spark, self._out, self._settings = spark, out, settings
        self._server, self._prefix = redis_client.server(settings.redis.url), settings.redis.live_prefix
        self._night: LastNight | None = None

    def catch_up(self) -> dict[str, Any]:
        """Figures of the events that were applied, if any. If a night or `forget` came in between, start again."""
        while True:
            version = self._version()
            try:
                with redis_client.connected(*self._server) as client, from_tasks():
                    return self._catch_up(client, version)
            except Exception:
                if self._version() == version:
                    raise

    def close(self) -> None:
        if self._night:
            self._night.cleanup.close()
            self._night = None

    def _version(self) -> str:
        return commit.between(self._out, lambda: last_night.version(self._out, self._settings))

    def _catch_up(self, client: Any, version: str) -> dict[str, Any]:
        if not (self._night and self._night.version == version):
            self.close()
            self._night = LastNight(self._spark, self._out, self._settings)
        night, started, run_id = self._night, time.time(), client.info("server")["run_id"]
        generation = old = reader.current(client, self._prefix)
        if old and old.out != str(self._out):
            key = self._prefix + reader.CURRENT
            raise InputError(f"Redis holds the live state of {old.out}. Set redis.live_prefix, or delete {key}.")
        if not generation or generation.version != night.version:
            with Progress().stage(f"loading the night of {night.day}"):
                self._forget(client, night)
                self._drop_generations(client, old)
                generation = self._load(client, night)
        with journal.held(self._out):
            files = journal.after(self._out, int(client.get(f"{generation.prefix}applied") or 0))
        figures = self._apply(night, generation, files) if files else {}
        if client.info("server")["run_id"] != run_id:
            raise StoreError("Redis was restarted meanwhile.")
        done = {f"{generation.prefix}applied": journal.stamp(files[-1])} if files else {}
        if done or generation != old:
            client.mset(done | {self._prefix + reader.CURRENT: json.dumps(generation._asdict())})
        if generation != old:
            self._drop_generations(client, generation)
        return figures and figures | {"night": generation.night, "seconds": time.time() - started}

    def _load(self, client: Any, night: LastNight) -> Generation:
        """A new generation, with all that the event store holds."""
        stream, prefix = self._settings.stream, f"{self._prefix}{uuid.uuid4().hex[:6]}:"
        with journal.held(self._out):
            kept = max(dt.timedelta(stream.keep_days), dt.timedelta(hours=stream.expiry_hours))
            journal.expire(self._out, night.started - kept)
        client.sadd(self._prefix + GENERATIONS, prefix)
        files = night.signatures()
        item_count, days = sum(map(nights.row_count, files)), [d for d in night.store.days if d not in night.days()]
        layout = [night.hashing.hashes, index.bits_for(item_count), stream.max_items_per_key]
        if stream.mode == "exact" and item_count > exact.MAX_ITEMS:
            raise InputError(f"stream.mode=exact is for up to {exact.MAX_ITEMS:,} items, and there are {item_count:,}.")
        generation = Generation(
            prefix, str(self._out), str(night.day), night.version, layout if stream.mode == "minhash" else None
        )
        if isinstance(similarity := generation.similarity, index.Index):
            updates.load_signatures(night, self._server, similarity, files)
        else:
            days += night.days(night.settings.similar.window_days)
        updates.load_withdrawn(night, self._server, generation)
        if days:
            updates.add_visits(night, self._server, generation, night.events(days))
        return generation

    def _apply(self, night: LastNight, generation: Generation, files: list[AnyPath]) -> dict[str, Any]:
        events: DataFrame = self._spark.read.schema(JOURNALLED).parquet(*map(paths.literal_uri, files))
        window, rows = night.settings.similar.window_days, sum(map(nights.row_count, files))
        counted = events.where(F.col("day") > (night.day - event_store.EPOCH).days - window) if window else events
        updates.add_visits(night, self._server, generation, counted)
        updates.add_intent(night, self._server, generation, events, rows)
        with files[-1].open("rb") as stream:
            last = pq.ParquetFile(stream).read(["timestamp"])
        newest = pc.max(last[0]).as_py() if last.num_columns else None
        return {"events": rows, "lag_seconds": newest and time.time() - newest.timestamp()}

    def _forget(self, client: Any, night: LastNight) -> None:
        forgotten, prefix = Forgotten(**night.store.forgotten), self._prefix + reader.INTENT
        updates.in_hbase(self._settings, {})
        for keys in redis_client.keys(client, prefix) if forgotten.hashes else ():
            users = pa.array([key.decode().removeprefix(prefix) for key in keys])
            if gone := users.filter(forgotten.holds("user_id", users)).to_pylist():
                updates.in_hbase(self._settings, dict.fromkeys(gone))
                client.unlink(*(prefix + user for user in gone))

    def _drop_generations(self, client: Any, kept: Generation | None) -> None:
        for prefix in {each.decode() for each in client.smembers(self._prefix + GENERATIONS)} - {kept and kept.prefix}:
            for keys in redis_client.keys(client, prefix):
                client.unlink(*keys)
            client.srem(self._prefix + GENERATIONS, prefix)
