"""Ids that must not be stored again, known only by keyed hashes."""

import hmac
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tastemill.engine.arrays import Column, encode, hash_text, mask, whole

HINT_SHIFT = np.uint64(44)  # a 20-bit hint picks the few ids that are worth an HMAC
FIELD_ENDS = [r'[,"\n]', r'[;"\n]', r'[\t"\n]', r'[|"\n]', r'"\s*:|[,}"]']  # each separator, and JSON
OWN_COLUMNS = ["user_id", "session_id", "device_id"]  # `shared_session_id` and `shared_device_id` hold others' ids too


@dataclass
class Forgotten:
    key: str = field(default_factory=lambda: secrets.token_hex(32))
    hashes: dict[str, dict[str, int]] = field(default_factory=dict)  # by column: each id's HMAC, and its hint

    def add(self, column: str, ids: Iterable[str]) -> None:
        text = pa.array(list(ids), pa.string())
        self.hashes.setdefault(column, {}).update(zip(self._digests(text), self._hints(text).tolist(), strict=True))

    def holds(self, column: str, values: Column) -> NDArray[np.bool_]:
        values, known = whole(values), self.hashes.get(column, {})
        found = np.zeros(len(values), bool)
        if known:
            suspects = np.flatnonzero(np.isin(self._hints(values), list(known.values())) & mask(values.is_valid()))
            codes, distinct = encode(values.take(suspects))
            found[suspects] = np.array([digest in known for digest in self._digests(distinct)], bool)[codes]
        return found

    def has_user(self, user_id: str) -> bool:
        return self._digest(user_id) in self.hashes.get("user_id", ())

    def has_users(self, user_ids: list[str]) -> NDArray[np.bool_]:
        return self.holds("user_id", pa.array(user_ids, pa.string()))

    def owns(self, events: dict[str, Column]) -> NDArray[np.bool_]:
        """A forgotten user's events, and the anonymous ones of their sessions and devices."""
        nobody = np.zeros(len(events["item_id"]), bool)
        user, session, device = (self.holds(name, events[name]) if name in events else nobody for name in OWN_COLUMNS)
        return user | ((session | device) & (mask(events["user_id"].is_null()) if "user_id" in events else True))

    def is_named_in(self, lines: Column) -> NDArray[np.bool_]:
        """A rejected row may have no columns to speak of, so any field of it counts."""
        named = np.zeros(len(lines), bool)
        for ends in FIELD_ENDS if self.hashes else ():
            fields = pc.split_pattern_regex(whole(lines), ends)
            text, owners = pc.utf8_trim_whitespace(fields.flatten()), pc.list_parent_indices(fields).to_numpy()
            escaped = np.flatnonzero(mask(pc.match_substring(text, "\\")))
            decoded = pa.array(map(_as_json_text, text.take(escaped).to_pylist()), pa.string())
            text, owners = pa.concat_arrays([text, decoded]), np.append(owners, owners[escaped])
            for column in OWN_COLUMNS:
                named[owners[self.holds(column, text)]] = True
        return named

    def _hints(self, text: pa.Array) -> NDArray[np.uint64]:
        return hash_text(text, seeds=np.full(len(text), int(self.key[:15], 16))) >> HINT_SHIFT

    def _digests(self, text: pa.Array) -> list[str]:
        return [*map(self._digest, text.to_pylist())]

    def _digest(self, value: str) -> str:
        return hmac.digest(self.key.encode(), value.encode(), "sha256").hex()[:32]


def _as_json_text(written: str) -> bytes | None:
    try:
        return json.loads(f'"{written}"').encode()
    except ValueError:
        return None
