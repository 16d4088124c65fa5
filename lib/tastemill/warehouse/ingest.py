"""Bring a log into the event store."""

import datetime as dt
import functools
import hashlib
import json
import time
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from tastemill.engine import parcels
from tastemill.engine.commit import Commit
from tastemill.errors import InputError
from tastemill.inputs import actions, chunks, columns, events, reader, times
from tastemill.inputs.forgotten import Forgotten
from tastemill.inputs.sources import File, Pick, Source, unchanged
from tastemill.inputs.tally import Tally
from tastemill.settings import EventSettings, Section, Settings
from tastemill.warehouse import calibrations, event_store, nights, profile_cache
from tastemill.warehouse.event_store import Manifest

CLOCK_SLACK_SECONDS = 86_400  # a local time that is read as UTC may be most of a day ahead
DETAILS = "catalog.levels, .attributes or .columns (read from the events)"


def ingest(
    spark: SparkSession,
    change: Commit,
    store: Manifest,
    given: reader.Input | None,
    replace_from: dt.date | None,
    has_catalog: bool,
    settings: Settings,
) -> dict[str, Any]:
    """Stage the new events, update `store` to match, and return the counts for the run record."""
    before = store.rows(store.days)
    if not store.reads:
        change.drop(profile_cache.FOLDER)
    if replace_from:
        event_store.drop(change, store, store.days_between(replace_from, dt.date.max))
        store.first_open_day = store.first_open_day and min(store.first_open_day, str(replace_from))
    if settings.retention.event_days and store.days and store.has_times:
        _expire(change, store, settings.retention.event_days)
    dropped = before - store.rows(store.days)
    counts: dict[str, Any] = {}
    if given is not None:
        _adopt_settings(store, given, settings, has_catalog, replace_from)
        counts = _add(spark, change, store, given, has_catalog, settings)
    elif "timezone" in settings.model_fields_set and store.days and settings.timezone != store.reading["timezone"]:
        raise _changed("timezone", store.reading["timezone"], settings.timezone, store)
    if not store.days:
        raise InputError(_why_empty(counts, change, given))
    if replace_from:
        calibrations.drop_from(change, replace_from)
        profile_cache.drop_from(change, replace_from)
        late = [day for day in nights.recorded(change.out) if day >= str(replace_from) and day > max(store.days)]
        store.void_nights = sorted({*store.void_nights, *late})
    event_store.save(change, store)
    return counts | {"dropped": dropped, "stored": store.rows(store.days)}


def fingerprints(given: reader.Input, *settings: Section | dict[str, Any]) -> dict[str, str]:
    """For each file, a value that changes when the file does, or the way it is read."""
    how = json.dumps([part if isinstance(part, dict) else part.model_dump() for part in settings], sort_keys=True)
    files = given if isinstance(given, list) else []
    return {str(f.path): hashlib.sha256(f"{f.size} {f.version} {how}".encode()).hexdigest()[:16] for f in files}


def rules(store: Manifest, settings: EventSettings, zone: str) -> events.Rules:
    first_open_day = store.first_open_day and (dt.date.fromisoformat(store.first_open_day) - event_store.EPOCH).days
    latest_micros, day_first = int(time.time() + CLOCK_SLACK_SECONDS) * 1_000_000, store.date_order != times.MONTH_FIRST
    forgotten = Forgotten(**store.forgotten)
    return events.Rules(settings, zone, latest_micros, day_first, int(first_open_day or events.NO_DAY), forgotten)


def _expire(change: Commit, store: Manifest, event_days: int) -> None:
    """Counted back from the latest night, so that a stalled feed or a stray date cannot empty the store."""
    latest = min(max(store.days), max(nights.recorded(change.out), default=min(store.days)))
    first_kept = dt.date.fromisoformat(latest) - dt.timedelta(event_days - 1)
    if old := [day for day in store.days if day < str(first_kept)]:
        files = store.files
        event_store.drop(change, store, old)
        store.files, store.first_open_day = files, max(store.first_open_day or "", str(first_kept))
        change.drop(profile_cache.FOLDER)


def _adopt_settings(
    store: Manifest, given: reader.Input, settings: Settings, has_catalog: bool, replace_from: dt.date | None
) -> None:
    """Refuse a change under which a row that is read again would become a second, different event."""
    old = store.reading if store.days else {}
    wanted = [] if has_catalog else columns.details_of_events(settings.catalog)
    new = {
        "timezone": settings.timezone,
        DETAILS: sorted({*old.get(DETAILS, []), *wanted}),
        "events.columns": {column: name and columns.normal(name) for column, name in settings.events.columns.items()},
        **{
            f"events.{key}": getattr(settings.events, key) for key in ("names", "format", "item_pattern", "time_format")
        },
    }
    changes = [(key, old[key], value) for key, value in new.items() if old and old[key] != value]
    old_encoding, old_actions = old.get("events.encoding", "utf-8"), dict(old.get("events.actions", {}))
    # UTF-8 rejects the rows that it cannot read. Other encodings take any bytes, and may have stored them wrongly.
    if old_encoding not in ("utf-8", settings.events.encoding) and fingerprints(given).keys() & store.files.keys():
        changes.append(("events.encoding", old_encoding, settings.events.encoding))
    for value in {*old_actions, *settings.events.actions} if old else ():
        was, now = actions.meaning(value, old_actions), actions.meaning(value, settings.events.actions)
        if was in actions.ACTIONS and now not in (was, None):
            changes.append((f"events.actions.{value}", was, now))
            old_actions.pop(value, None)
    if changes and store.has_times:
        if not replace_from or old["timezone"] != settings.timezone:
            raise _changed(*changes[0], store)
        store.first_open_day = str(replace_from)
    store.reading = new | {
        "events.encoding": settings.events.encoding,
        "events.actions": old_actions | settings.events.actions,
    }


def _changed(setting: str, old: Any, new: Any, store: Manifest) -> InputError:
    was = "other columns" if setting == DETAILS else f"{old!r}, not {new!r}"
    first_day = min(store.days) if store.has_times else dt.date.today()
    or_later = " (a later day keeps the days before it)" * (setting != "timezone")
    return InputError(
        f"{setting} has changed: the stored events were read with {was}. Go back to that, or pass "
        f"--replace-from {first_day} with the whole log to read it all anew{or_later}."
    )


def _add(
    spark: SparkSession, change: Commit, store: Manifest, given: reader.Input, has_catalog: bool, settings: Settings
) -> dict[str, Any]:
    how = settings.events.model_dump(exclude={"max_rejected_share"})
    seen = fingerprints(given, how, {key: store.reading[key] for key in ("timezone", DETAILS)})
    unread = _unread(given, seen, store)
    counts = {"files": len(seen), "unchanged_files": len(seen) - len(unread) if seen else 0}
    if not unread:
        return counts

    def pick(header: Sequence[str]) -> dict[str, str]:
        return columns.pick_events(header, settings.events, store.reading[DETAILS])

    with unchanged(unread):
        found = reader.sources_of(spark, unread, settings.events, pick, change.scratch / "event-files")
        kept, tally, found = _read(spark, found, pick, store, settings)
    try:
        _check_times(found, store)
        if not has_catalog and not store.days and found:
            _check_details(found, settings)
        store.reads += 1
        reader.keep_rejected(
            kept, tally, change, f"events-{store.reads:06}", settings.events, Forgotten(**store.forgotten)
        )
        added = 0
        if tally.used:
            if not store.has_times:
                event_store.drop(change, store, list(store.days))
            _check_columns(parcels.at(kept, chunks.ROWS), tally, store, change)
            store.has_anonymous |= tally.has_anonymous
            store.columns = sorted({*store.columns, *tally.filled_columns})
            added = event_store.add(change, store, parcels.at(kept, chunks.ROWS), tally.days, settings.engine)
    finally:
        kept.unpersist()
    store.files |= seen
    mapping = {column: name for source in found for column, name in source.picks.items()}
    store.picked = sorted(mapping) or store.picked
    return counts | tally.counts() | {"added": added, "columns": mapping}


def _unread(given: reader.Input, seen: dict[str, str], store: Manifest) -> list[File] | str:
    if isinstance(given, str):
        return given
    if not store.has_times:  # such a log replaces the store, so it is read whole or not at all
        return [] if seen == store.files else given
    return [file for file in given if store.files.get(str(file.path)) != seen[str(file.path)]]


def _read(
    spark: SparkSession, found: list[Source], pick: Pick, store: Manifest, settings: Settings
) -> tuple[DataFrame, Tally, list[Source]]:
    """Read, and once more if the log shows that its dates are in the other order than was assumed."""
    while True:
        (used := rules(store, settings.events, settings.timezone)).check()
        kept, tally, found = reader.read(spark, found, pick, functools.partial(events.clean, used))
        store.date_order = _date_order(tally, store.date_order)
        if used.day_first == (store.date_order != times.MONTH_FIRST):
            return kept, tally, found
        kept.unpersist()


def _date_order(tally: Tally, known: str | None) -> str | None:
    shown = {order: f"{value!r} in {file}" for order, (file, value) in tally.date_orders.items()}
    either = shown.pop(times.EITHER, None)
    shown = ({known: "the stored events"} if known else {}) | shown
    example = str(next(iter(tally.date_orders.values()), ("", ""))[1])
    mark, clock = "/" if "/" in example else "-", ["", " %H:%M", " %H:%M:%S"][min(example.count(":"), 2)]
    advice = f"Set events.time_format, for example to '%d{mark}%m{mark}%Y{clock}' or '%m{mark}%d{mark}%Y{clock}'."
    if len(shown) > 1:
        raise InputError(f"Dates are {' but '.join(f'{order} ({where})' for order, where in shown.items())}. {advice}")
    if either and not shown:
        raise InputError(f"The date {either} is ambiguous: the day or the month could come first. {advice}")
    return next(iter(shown), None)


def _check_times(found: list[Source], store: Manifest) -> None:
    names = {"timestamp" in source.picks: source.name for source in found}
    if store.days:
        names.setdefault(store.has_times, "the event store")
    if len(names) > 1:
        raise InputError(
            f"{names[True]} has times but {names[False]} has none, and one store cannot hold both. "
            "Set events.columns.timestamp, choose another --out, or drop the stored events with --replace-from."
        )


def _check_columns(rows: DataFrame, tally: Tally, store: Manifest, change: Commit) -> None:
    """Refuse an export of stored rows that has gained or lost a column, since each would become a second event."""
    if twin := event_store.twin_columns(change.out, store, rows, tally.days, tally.filled_columns):
        raise InputError(
            f"Some rows are stored already, but for {' or '.join(twin)}, which the log has gained or lost. "
            f"Pass --replace-from {min(store.days)} with the whole log, or --replace-from the first day of these files."
        )


def _check_details(found: list[Source], settings: Settings) -> None:
    """Report a mistyped catalog column now. Once events are stored, correcting it takes --replace-from."""
    header = sorted({name for source in found for name in [*source.header, *source.folder_values]})
    try:
        columns.describe(header, settings.catalog)
    except InputError as error:
        raise InputError(f"With no --catalog, items are described by the events. In {found[0].name}, {error}") from None


def _why_empty(counts: dict[str, Any], change: Commit, given: reader.Input | None) -> str:
    if given is None:
        return f"There would be no events in {change.out}. Pass --events PATH."
    dropped = {**counts.get("set_aside", {}), **counts.get("rejected", {})}
    reasons = "".join(f"; {rows:,} with {reason}" for reason, rows in dropped.items())
    return f"The log has no usable events: {counts.get('read', 0):,} rows read{reasons}. Nothing was changed."
