"""Space out text, so that a plain substring search finds whole words only."""

import numpy as np
from numpy.typing import NDArray

from tastemill.kernels.compiler import kernel

# What a character is. A MARK belongs to the word before it; a LONE one is a word by itself; END ends a text.
SPACE, LETTER, MARK, LONE, SYMBOL, SILENT, END = range(7)


@kernel
def spaced(utf8: NDArray[np.uint8], classes: NDArray[np.uint8], texts: int) -> tuple[NDArray, NDArray, NDArray]:
    """Each word and symbol between single spaces; where each text ends there; and its number of words."""
    out, ends, words = np.empty(3 * len(utf8) + 1, np.uint8), np.empty(texts, np.int64), np.zeros(texts, np.int64)
    out[0], size, at, text, in_word, after_lone, after_gap = 32, 1, 0, 0, False, False, False
    while at < len(utf8):
        code, length = int(np.int64(utf8[at])), 1
        if code >= 0x80:
            length = 2 + (code >= 0xE0) + (code >= 0xF0)
            code &= 0x7F >> length
            for place in range(1, length):
                code = code << 6 | utf8[at + place] & 0x3F
        kind = classes[code] if code < len(classes) else SILENT
        joins = kind == LETTER or (kind == MARK and in_word)
        if in_word and not joins and kind != SILENT:
            out[size], size, in_word = 32, size + 1, False
        if kind == LONE and after_gap:  # where words have no spaces, a space parts two phrases
            out[size], out[size + 1], size = 1, 32, size + 2
        if kind != SILENT:
            after_lone, after_gap = kind == LONE, kind == SPACE and (after_lone or after_gap)
        if joins or kind in (LONE, SYMBOL):
            for place in range(length):
                out[size + place] = utf8[at + place]
            words[text] += not in_word and kind != SYMBOL
            size, in_word = size + length, joins
            if not joins:
                out[size], size = 32, size + 1
        elif kind == END:
            out[size], out[size + 1], ends[text] = 0, 32, size
            size, text = size + 2, text + 1
        at += length
    return out[:size], ends, words
