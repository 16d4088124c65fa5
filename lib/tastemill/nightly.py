"""The night, from the log to the Hive tables."""

import datetime as dt
import functools
from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql import SparkSession

from tastemill import config
from tastemill.engine import commit, parcels, paths, session
from tastemill.engine.commit import Commit
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError
from tastemill.inputs import reader, sources, texts
from tastemill.jobs import JOBS, UNASKED, exclusions, retention
from tastemill.jobs.gate import Gate
from tastemill.jobs.night import Night, Request
from tastemill.progress import Progress
from tastemill.settings import PRIVATE, Settings
from tastemill.tags import keywords, rules
from tastemill.warehouse import catalog, event_store, hive, nights, tables
from tastemill.warehouse.ingest import ingest

SHORT_RUN_BYTES = 64 << 20
BYTES_PER_STORED_EVENT = 16


def run(request: Request, settings: Settings) -> dict[str, Any]:
    """Run the night and return its record.

    The inputs are committed before the jobs start, so a job that fails loses no row of a file that is gone tomorrow.
    """
    progress, started = Progress(), dt.datetime.now(dt.UTC)
    out = session.locate(request.out, settings.spark_properties)
    metastore = hive.Metastore(out, settings.hive)
    start_spark = functools.partial(session.start, settings.spark_properties, out, metastore.configure)
    events, new_catalog = (locate_input(path, out, start_spark) for path in (request.events, request.catalog))
    given_texts = _locate_texts(request, settings, out, start_spark)
    if events is None and not (out / event_store.FOLDER).exists() and not (out / commit.JOURNAL).exists():
        raise InputError(f"There are no events in {out}. Pass --events PATH.")

    with commit.writing(out):
        store, settings = event_store.load(out), _in_keeping(settings, request, out)
        catalog.manifest(out)  # refuses a folder of that name that is not ours, before Spark starts
        with progress.stage("start"):
            spark = start_spark(short_run=is_short(events, store))
            metastore.prepare(spark, [tables.EXCLUDED_VISITORS])

        record: dict[str, Any] = {"out": str(out), "started": started.isoformat(timespec="seconds")}
        with progress.stage("ingest"):
            record |= store_inputs(spark, out, store, events, new_catalog, request.replace_from, settings)

        night = Night(spark, out, store, request, settings)
        night.texts = given_texts
        chosen, skipped = _choose(request.jobs, night)
        metastore.prepare(
            spark, [table for job in chosen for table in JOBS[job].tables] + [tables.ITEMS] * night.has_items
        )
        record |= {"date": str(night.day), "skipped": skipped, **_run_jobs(night, chosen, progress)}
        retention.drop_results(night)
        night.commit(record | {"seconds": progress.seconds, "settings": settings.model_dump(exclude=PRIVATE)})

        if settings.hive.enabled:
            with progress.stage("hive"):
                record["hive"] = metastore.register()
    return record


def store_inputs(
    spark: SparkSession,
    out: AnyPath,
    store: event_store.Manifest,
    events: reader.Input | None,
    new_catalog: reader.Input | None,
    replace_from: dt.date | None,
    settings: Settings,
    has_catalog: bool = False,
) -> dict[str, Any]:
    change, counts = Commit(out), {}
    has_catalog = has_catalog or new_catalog is not None or catalog.manifest(out) is not None
    with parcels.spooling(spark, change.scratch / "spool"):
        if new_catalog is not None:
            counts["catalog"] = catalog.update(spark, change, new_catalog, settings.catalog)
        counts["events"] = ingest(spark, change, store, events, replace_from, has_catalog, settings)
    change.apply()
    return counts


def _in_keeping(settings: Settings, request: Request, out: AnyPath) -> Settings:
    """Named jobs add to a night, so what they share with the others must not fall back to its defaults."""
    if not (request.jobs and (day := nights.last_recorded(out, request.date))):
        return settings
    stored = commit.read_json(out / nights.record(day))["settings"]
    shared = {"identity", *JOBS, *["catalog"] * (not request.catalog)} - {*request.jobs}
    given = settings.model_dump(exclude_unset=True)
    kept = config.validated(Settings, {name: stored[name] | given.get(name, {}) for name in shared})
    return settings.model_copy(update={name: getattr(kept, name) for name in shared})


def _run_jobs(night: Night, chosen: list[str], progress: Progress) -> dict[str, Any]:
    gate, results = Gate(night), {}
    with night.cleanup:
        with progress.stage("prepare"):
            _ = night.has_items and night.items
            gate.check_inputs()
            _ = night.links
        for job in chosen:
            with progress.stage(job), night.spooling():
                results[job] = JOBS[job].run(night)
                gate.check_tables(job, results[job])
        with night.spooling():
            exclusions.write(night)
    rows = {table: figures["rows"] for table, figures in night.figures.items()}
    return {"jobs": results, "tables": rows, "checks": gate.record, "figures": night.figures}


def locate_input(path: str | None, out: AnyPath, spark: Callable[[], SparkSession]) -> reader.Input | None:
    if path is None or path.startswith(reader.TABLE_PREFIX):
        return path and path.removeprefix(reader.TABLE_PREFIX)
    return sources.list_files(paths.locate(path, spark), out)


def _locate_texts(
    request: Request, settings: Settings, out: AnyPath, spark: Callable[[], SparkSession]
) -> dict[str, reader.Input]:
    """A mistake in what the `tags` job needs shows now, not after the other jobs."""
    given = {"reviews": request.reviews, "addresses": request.addresses}
    if "tags" not in (request.jobs or UNASKED):
        if any(given.values()):
            raise InputError("--reviews and --addresses are for the tags job, which is not among those named.")
    elif settings.tags.file:
        keywords.load(settings.tags.file)
    elif request.reviews:
        raise InputError("--reviews needs a tag file. Set tags.file.")
    if request.addresses:
        rules.load(settings.places.rules)
    located = {name: found for name, path in given.items() if (found := locate_input(path, out, spark))}
    for name, found in located.items():
        texts.check(found, getattr(settings, name))
    return located


def is_short(events: reader.Input | None, store: event_store.Manifest) -> bool:
    if isinstance(events, str):
        return False
    new_bytes = sum(file.size for file in events or () if str(file.path) not in store.files)
    return new_bytes + store.rows(store.days) * BYTES_PER_STORED_EVENT < SHORT_RUN_BYTES


def _choose(named: Sequence[str], night: Night) -> tuple[list[str], dict[str, str]]:
    """The jobs to run, and what each of the others lacks."""
    lacking = {name: lack for name in named or UNASKED if (lack := JOBS[name].lacks(night))}
    chosen = [name for name in JOBS if name in (named or UNASKED) and name not in lacking]
    if lacking and (named or not chosen or (night.texts and "tags" in lacking)):
        lines = [f"{name} cannot run: the input lacks {lack}." for name, lack in lacking.items()]
        raise InputError("\n".join([*lines, "The events are stored."]))
    return chosen, lacking
