"""Each user's best candidates for a surface, as bytes in Redis or in this process."""

import struct
import threading
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels.lists import Numbers

HEADER = struct.Struct("<16sdIIQ")


class Entry(NamedTuple):
    version: bytes  # of the night, the surface and k, since items and selectors are numbers
    written: float
    cut_streams: int  # a bit for each stream that had more than k candidates
    recent: Numbers  # the items that had been taken into account
    found: NDArray  # items over their selectors
    scores: NDArray

    def packed(self) -> bytes:
        header = HEADER.pack(self.version, self.written, len(self.recent), len(self.scores), self.cut_streams)
        return b"".join([header, self.recent.tobytes(), self.found.tobytes(), self.scores.astype("<f4").tobytes()])


def unpacked(value: bytes | None, version: bytes, oldest: float) -> Entry | None:
    """None if it is of another version, or has expired."""
    if not value or not value.startswith(version):
        return None
    _, written, recent, count, cut_streams = HEADER.unpack_from(value)
    if written <= oldest:
        return None
    words = np.frombuffer(bytearray(value), np.uint32, offset=HEADER.size)  # numba would compile again for read-only
    found, scores = words[recent : recent + 2 * count].reshape(2, count), words[recent + 2 * count :].view("<f4")
    return Entry(version, written, cut_streams, words[:recent], found, scores)


class InProcess:
    """When it is full, the entry that was written longest ago goes."""

    def __init__(self, max_bytes: int) -> None:
        self._values: OrderedDict[str, bytes] = OrderedDict()
        self._room, self._lock, self.get = max_bytes, threading.Lock(), self._values.get

    def set(self, key: str, value: bytes) -> None:
        with self._lock:
            if (old := self._values.pop(key, None)) is not None:
                self._room += _size(key, old)
            self._values[key] = value
            self._room -= _size(key, value)
            while self._room < 0:
                self._room += _size(*self._values.popitem(last=False))


def _size(key: str, value: bytes) -> int:
    return len(key) + len(value) + 200  # with Python's own part
