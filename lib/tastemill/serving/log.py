"""The server's log."""

import functools
import logging
import time

LOG = logging.getLogger("tastemill")


def once_a_minute(level: int, message: str) -> None:
    """For a failure that every request may meet. An error comes with its traceback."""
    _log(level, message, int(time.monotonic() // 60))


@functools.lru_cache(16)
def _log(level: int, message: str, _minute: int) -> None:
    LOG.log(level, message, exc_info=level >= logging.ERROR)
