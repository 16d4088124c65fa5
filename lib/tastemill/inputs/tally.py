"""Where every row went: rows read = rows used + rows set aside + rows rejected."""

import enum
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tastemill.errors import InputError

MAX_ID_BYTES = 8192


class Reason(enum.Enum):
    """Why a row was not used. One with advice rejects the row; one without sets it aside."""

    IGNORED_ACTION = "an ignored action", None
    RETURN = "a quantity of 0 or less", None
    NO_VISITOR = "no visitor and no order", None
    NO_MATCH = "no match for events.item_pattern", None
    CLOSED_DAY = "a closed or expired day", None
    FORGOTTEN = "a forgotten user", None
    OF_NO_ITEM = "no item", None
    NO_TEXT = "no text", None
    BAD_BYTES = "bytes that do not fit the encoding", "Set {section}.encoding, for example to windows-1252 or gbk."
    OPEN_QUOTE = "a quote that is never closed", 'Write a quote inside a quoted field as "".'
    FIELD_COUNT = "wrong field count", "Quote fields that hold the separator, or correct {section}.names."
    BAD_JSON = "not a JSON object", "Write one whole object on each line."
    NO_ITEM = "no item id", "Set {section}.columns.item_id if the ids are in another column."
    LONG_ID = f"an id of over {MAX_ID_BYTES:,} bytes", "Check {section}.columns, or shorten it by events.item_pattern."
    UNMAPPED_ACTION = "unmapped action", "Set events.actions.{value}=view (or favourite, cart, purchase, ignore)."
    NO_ACTION = "empty action", "Set events.actions.empty=view (or favourite, cart, purchase, ignore)."
    BAD_QUANTITY = "unreadable quantity", "Set events.columns.quantity to another column, or to null."
    BAD_TIME = "unreadable time", "Set events.time_format to match the whole value, as '%d/%m/%y %H:%M' might."
    FUTURE_TIME = "future time", "Check events.time_format, timezone and this machine's clock."

    def __init__(self, label: str, advice: str | None) -> None:
        self.label, self.advice = label, advice


REASONS = list(Reason)
USED = -1


class Chunk:
    """Some rows of one file, and what has become of each so far."""

    def __init__(self, rows: int, columns: dict[str, pa.Array], text: pa.Array | None = None) -> None:
        self.columns, self.text = columns, text
        self.verdicts = np.full(rows, USED, np.int8)
        self.values: dict[Reason, Any] = {}

    def drop(self, rows: NDArray[np.bool_], reason: Reason, values: pa.Array | None = None) -> None:
        """A row keeps its first reason. `values` are what the reason is about."""
        places = np.flatnonzero(rows & self.used)
        self.verdicts[places] = REASONS.index(reason)
        if len(places) and values is not None:
            self.values.setdefault(reason, values.slice(places[0], 1).cast(pa.string())[0].as_py())

    @property
    def used(self) -> NDArray[np.bool_]:
        return self.verdicts == USED


@dataclass
class Tally:
    """What tasks tell the driver about the rows that they read."""

    read: int = 0
    dropped: Counter[Reason] = field(default_factory=Counter)
    examples: dict[Reason, tuple[str, str, Any]] = field(default_factory=dict)  # file, row, value
    days: Counter[int] = field(default_factory=Counter)  # rows used, by days since 1970
    filled_columns: set[str] = field(default_factory=set)
    has_anonymous: bool = False
    date_orders: dict[str, tuple[str, str]] = field(default_factory=dict)  # a file and a date that show the order
    json_keys: dict[str, set[str]] = field(default_factory=dict)  # by file
    ends_in_quote: set[str] = field(default_factory=set)  # files with a part that does

    def add(self, other: "Tally") -> None:
        self.read += other.read
        self.dropped += other.dropped
        self.examples = other.examples | self.examples
        self.days += other.days
        self.filled_columns |= other.filled_columns
        self.date_orders = other.date_orders | self.date_orders
        self.has_anonymous |= other.has_anonymous
        self.ends_in_quote |= other.ends_in_quote
        for file, keys in other.json_keys.items():
            self.json_keys.setdefault(file, set()).update(keys)

    @property
    def used(self) -> int:
        return self.read - self.dropped.total()

    @property
    def rejected(self) -> Counter[Reason]:
        return Counter({reason: rows for reason, rows in self.dropped.items() if reason.advice})

    def counts(self) -> dict[str, Any]:
        return {
            "read": self.read,
            "used": self.used,
            "set_aside": {reason.label: rows for reason, rows in (self.dropped - self.rejected).most_common()},
            "rejected": {reason.label: rows for reason, rows in self.rejected.most_common()},
        }

    def check(self, section: str, max_share: float, kept_in: str) -> None:
        """Stop if too many rows were rejected. One is allowed, since a file's last line is often cut short."""
        rejected = self.rejected.total()
        if rejected <= 1 or rejected / self.read <= max_share:
            return
        reason, rows = self.rejected.most_common(1)[0]
        file, row, value = self.examples[reason]
        others = "".join(f"Also {count:,} with {other.label}.\n" for other, count in self.rejected.most_common()[1:])
        raise InputError(
            f"{rejected:,} of {self.read:,} rows were rejected, more than {section}.max_rejected_share={max_share:g}. "
            f"Nothing was stored.\nCommonest reason ({rows:,} rows): {reason.label}"
            f"{'' if value is None else f', such as {value[:80]!r}'}, in {file}:\n    {row[:200]!r}\n"
            f"{str(reason.advice).format(section=section, value=value)}\n{others}The rejected rows are in {kept_in}"
        )
