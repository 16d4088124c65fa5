"""Judge a chunk of raw rows, and return the used ones as events."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tastemill.engine.arrays import encode, mask
from tastemill.errors import InputError
from tastemill.inputs import actions, ids, times
from tastemill.inputs.columns import DETAIL, ID_COLUMNS, VISITOR_COLUMNS
from tastemill.inputs.forgotten import Forgotten
from tastemill.inputs.sources import Source
from tastemill.inputs.tally import MAX_ID_BYTES, Chunk, Reason, Tally
from tastemill.settings import EventSettings

NO_DAY = -(10**6)  # stands for the day of an event without a time
MAX_ACTION_VALUES = 10_000


class Rules(NamedTuple):
    settings: EventSettings
    zone: str
    latest_micros: int
    day_first: bool = True
    first_open_day: int = NO_DAY
    forgotten: Forgotten | None = None

    def check(self) -> None:
        """Fail here, on the driver, if a task could not use a setting."""
        if self.settings.time_format:
            time_format = times.strptime_format(self.settings.time_format)
            try:
                times.parse(pa.array(["1"]), self.zone, time_format)
            except (ValueError, re.error) as error:
                raise InputError(f"events.time_format={self.settings.time_format}: {error}") from None
        if self.settings.item_pattern:
            try:
                _extracted(pa.array([""]), self.settings.item_pattern)
            except (pa.ArrowInvalid, re.error) as error:
                raise InputError(f"events.item_pattern={self.settings.item_pattern}: {error}") from None


def clean(rules: Rules, chunk: Chunk, source: Source, tally: Tally) -> pa.Table:
    """Rows are set aside before they are rejected, so that a fault in a row that nobody wants stops nothing."""
    raw, settings, count = chunk.columns, rules.settings, len(chunk.verdicts)
    if "item_id" not in raw:  # a JSON file whose keys are not yet known
        return pa.table({})
    events = {name: ids.visitor_ids(raw[name]) for name in ID_COLUMNS if name in raw}
    events |= {name: ids.details(values) for name, values in raw.items() if name.startswith(DETAIL)}
    events["item_id"] = written_items = ids.as_text(raw["item_id"])
    events["action"] = pa.repeat("purchase", count)

    if rules.forgotten:
        chunk.drop(rules.forgotten.owns(events), Reason.FORGOTTEN)
    if "action" in raw:
        events["action"], written_actions = _actions(raw["action"], settings)
        chunk.drop(mask(pc.equal(events["action"], actions.IGNORE)), Reason.IGNORED_ACTION)
    if "quantity" in raw:
        events["quantity"], unreadable_quantity = _quantities(raw["quantity"])
        chunk.drop(mask(pc.less_equal(events["quantity"], 0)), Reason.RETURN)
    unknown = [mask(events[name].is_null()) for name in [*VISITOR_COLUMNS, "order_id"] if name in events]
    chunk.drop(np.all(unknown, axis=0), Reason.NO_VISITOR)
    if settings.item_pattern:
        events["item_id"] = _extracted(written_items, settings.item_pattern)
        chunk.drop(mask(events["item_id"].is_null()), Reason.NO_MATCH)

    chunk.drop(mask(events["item_id"].is_null()), Reason.NO_ITEM)
    for name in events.keys() & {"item_id", *ID_COLUMNS}:
        chunk.drop(mask(pc.greater(pc.binary_length(events[name]), MAX_ID_BYTES)), Reason.LONG_ID)
    if "action" in raw:
        chunk.drop(mask(pc.and_(events["action"].is_null(), written_actions.is_null())), Reason.NO_ACTION)
        chunk.drop(mask(events["action"].is_null()), Reason.UNMAPPED_ACTION, written_actions)
    if "quantity" in raw:
        chunk.drop(unreadable_quantity, Reason.BAD_QUANTITY, raw["quantity"])
    days = np.full(count, NO_DAY, np.int32)
    if "timestamp" in raw:
        events["timestamp"], days = _times(rules, chunk, source, tally)

    table = pa.table(events | {"day": days})
    table = table if chunk.used.all() else table.filter(chunk.used)
    tally.days.update({entry["values"]: entry["counts"] for entry in table["day"].value_counts().to_pylist()})
    filled = [name for name in events if table[name].null_count < len(table)]
    tally.filled_columns.update(filled)
    tally.has_anonymous |= bool(table["user_id"].null_count if "user_id" in events else len(table))
    return table.select([*filled, "day"])


def _actions(values: pa.Array, settings: EventSettings) -> tuple[pa.Array, pa.Array]:
    codes, distinct = encode(values)
    written = ids.as_text(distinct)
    meanings = [actions.meaning(value, settings.actions) for value in written[:MAX_ACTION_VALUES].to_pylist()]
    return pa.array(meanings + [None] * (len(written) - len(meanings)), pa.string()).take(codes), written.take(codes)


def _quantities(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Only a quantity's sign changes a result, so it does not matter whether 1.234 is over a thousand."""
    codes, distinct = encode(values)
    written = text = ids.visitor_ids(distinct)
    spellings = {
        r"^\((.*)\)$|^(.*)-$|^−(.*)$": r"-\1\2\3",
        r"[\s\x{a0}\x{202f}']|^\+": "",
        r"[.,](\d{3}[.,])|,(\d{3})$": r"\1\2",
    }
    for spelling, plain in (spellings | {",": "."}).items():
        text = pc.replace_substring_regex(text, spelling, plain)
    is_number = pc.match_substring_regex(text, r"^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$")
    numbers = pc.if_else(is_number, text, None).cast(pa.float64())
    return numbers.take(codes), mask(pc.and_(written.is_valid(), numbers.is_null()))[codes]


def _extracted(text: pa.Array, pattern: str) -> pa.Array:
    codes, distinct = encode(text)
    group = r"\2" if re.compile(pattern).groups else r"\1"
    found = pc.replace_substring_regex(distinct, f"^(?s:.*?)({pattern})(?s:.*)$", group, max_replacements=1)
    return ids.as_text(pc.if_else(pc.match_substring_regex(distinct, pattern), found, None)).take(codes)


def _times(rules: Rules, chunk: Chunk, source: Source, tally: Tally) -> tuple[pa.Array, np.ndarray]:
    written, time_format = chunk.columns["timestamp"], rules.settings.time_format
    micros, orders = times.parse(
        written, rules.zone, time_format and times.strptime_format(time_format), rules.day_first
    )
    for order, row in orders.items():
        tally.date_orders.setdefault(order, (source.name, written[row].as_py()))
    chunk.drop(micros == times.UNREADABLE, Reason.BAD_TIME, written)
    chunk.drop(micros > rules.latest_micros, Reason.FUTURE_TIME, written)
    micros = np.where(chunk.used, micros, 0)
    days = times.days(micros, rules.zone)
    chunk.drop(days < rules.first_open_day, Reason.CLOSED_DAY)
    return pa.array(micros, pa.timestamp("us", "UTC")), days
