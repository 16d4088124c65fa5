"""A connection to Redis whose failures are ours, and never show the password."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tastemill.errors import InputError, StoreError

PASSWORD = "TASTEMILL_REDIS_PASSWORD"
TIMEOUT_SECONDS = 60
Server = tuple[str, str | None]  # the URL and the password, as tasks need them


def server(url: str | None) -> Server:
    if not url:
        raise InputError(f"Set redis.url, as redis://host:6379/0. A password may be in {PASSWORD}.")
    return url, os.environ.get(PASSWORD)


def client(url: str, password: str | None, timeout_seconds: float = TIMEOUT_SECONDS) -> Any:
    try:
        import redis
    except ModuleNotFoundError:
        raise InputError("redis is not installed. In tastemill's folder: pip install '.[redis]'") from None
    try:
        timeouts = {"socket_timeout": timeout_seconds, "socket_connect_timeout": timeout_seconds}
        return redis.Redis.from_url(url, password=password, **timeouts)
    except ValueError:
        raise InputError(f"redis.url is not of the form redis://host:6379/0. Put a password in {PASSWORD}.") from None


@contextlib.contextmanager
def failures() -> Iterator[None]:
    import redis

    try:
        yield
    except redis.RedisError as error:
        raise StoreError(f"Redis: {error}") from None


@contextlib.contextmanager
def connected(url: str, password: str | None) -> Iterator[Any]:
    with client(url, password) as connection, failures():
        yield connection


def unlink(client: Any, prefix: str, are_chosen: Callable[[list[str]], Iterable[bool]] | None = None) -> None:
    """The keys with that prefix; or those of them that are chosen, by the rest of their names."""
    found = client.scan_iter(re.sub(r"[][*?\\]", r"\\\g<0>", prefix) + "*", 10_000)
    while some := list(itertools.islice(found, 2000)):
        if are_chosen:
            some = list(itertools.compress(some, are_chosen([key.decode()[len(prefix) :] for key in some])))
        if some:
            client.unlink(*some)
