"""HBase's cells and row bloom filter, as bytes. Numbers are big-endian.

cell = key length (4), value length (4), key, value, 0
key  = row length (2), row, family length (1), family, column, timestamp (8), type (1)
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels.compiler import inlined, kernel

Bytes = NDArray[np.uint8]
U = np.uint64
MURMUR = np.uint32(0x5BD1E995)


class Texts(NamedTuple):
    """Text `i` is `data[offsets[i]:offsets[i + 1]]`."""

    offsets: NDArray[np.uint32]
    data: Bytes


@inlined
def _copy(out: Bytes, at: np.uint64, data: Bytes, first: np.uint64, length: np.uint64) -> np.uint64:
    for place in range(length):
        out[at + place] = data[first + place]
    return at + length


@inlined
def _number(out: Bytes, at: np.uint64, value: np.uint64, length: int) -> np.uint64:
    for place in range(length):
        out[at + U(place)] = value >> U(8 * (length - 1 - place))
    return at + U(length)


@kernel
def encode(
    out: Bytes, rows: Texts, starts: NDArray, columns: Texts, values: Texts, family: Bytes, tails: NDArray, cut: int
) -> tuple[NDArray, int]:
    """Write each row's delete marker, then its cells `starts[row]:starts[row + 1]`. `tails` end their keys.

    Returns the bounds of blocks of about `cut` bytes, and where the last cell starts.
    """
    bounds, blocks, at, last = np.zeros(len(out) // cut + 2, np.int64), 0, U(0), U(0)
    for row in range(len(starts) - 1):
        row_first, row_length = U(rows.offsets[row]), U(rows.offsets[row + 1] - rows.offsets[row])
        for cell in range(starts[row] - 1, starts[row + 1]):
            is_put, column_first, column_length, value_first, value_length = cell >= starts[row], U(0), U(0), U(0), U(0)
            if is_put:
                column_first, value_first = U(columns.offsets[U(cell)]), U(values.offsets[U(cell)])
                column_length = columns.offsets[U(cell + 1)] - column_first
                value_length = values.offsets[U(cell + 1)] - value_first
            if np.int64(at) - bounds[blocks] >= cut:
                blocks += 1
                bounds[blocks] = at
            last = at
            at = _number(out, at, (row_length + U(len(family)) + column_length + U(12)) << U(32) | value_length, 8)
            at = _copy(out, _number(out, at, row_length, 2), rows.data, row_first, row_length)
            at = _copy(out, _number(out, at, U(len(family)), 1), family, U(0), U(len(family)))
            at = _copy(out, at, columns.data, column_first, column_length)
            at = _number(out, _number(out, at, tails[U(is_put), 0], 8), tails[U(is_put), 1], 1)
            at = _number(out, _copy(out, at, values.data, value_first, value_length), U(0), 1)
    bounds[blocks + 1] = at
    return bounds[: blocks + 2], int(last)


@kernel
def murmur(text: Bytes, seed: np.uint32) -> np.uint32:
    """MurmurHash2 as HBase has it: the last one to three bytes are sign-extended."""
    value, whole = np.uint32(seed ^ len(text)), len(text) // 4 * 4
    for at in range(0, whole, 4):
        word = np.uint32((text[at] | text[at + 1] << 8 | text[at + 2] << 16 | text[at + 3] << 24) * MURMUR)
        value = np.uint32(value * MURMUR ^ (word ^ word >> np.uint32(24)) * MURMUR)
    for at in range(whole, len(text)):
        value = np.uint32(value ^ np.uint32(np.int8(text[at]) << 8 * (at - whole)))
    if whole < len(text):
        value = np.uint32(value * MURMUR)
    value = np.uint32((value ^ value >> np.uint32(13)) * MURMUR)
    return np.uint32(value ^ value >> np.uint32(15))


@kernel
def bloom(rows: Texts, size: int, probes: int) -> Bytes:
    bits = np.zeros(size, np.uint8)
    for row in range(len(rows.offsets) - 1):
        text = rows.data[rows.offsets[row] : rows.offsets[row + 1]]
        first = murmur(text, np.uint32(0))
        step = murmur(text, first)
        for probe in range(probes):
            place = abs(np.int64(np.int32(np.int64(first) + probe * np.int64(step)))) % (8 * size)
            bits[place >> 3] |= 1 << (place & 7)
    return bits
