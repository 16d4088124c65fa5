"""All-or-nothing changes under OUT.

A change is built in a staging folder. Renaming its journal into place decides it; the journal's renames are then
carried out, and can be carried out again by the next command if this one dies.
"""

import contextlib
import json
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from tastemill.engine import paths
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError

STAGING, JOURNAL, LOCK = "_staging", "_commit.json", "_lock"
WAIT_SECONDS = 10


def read_json(path: AnyPath) -> Any:
    with path.open("rb") as file:
        return json.load(file)


def write_json(path: AnyPath, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(json.dumps(content, indent=1, default=str).encode() + b"\n")


def read_versioned(path: AnyPath, version: int) -> dict[str, Any]:
    content = read_json(path)
    if content.pop("format") > version:
        raise InputError(f"{path} was written by a later tastemill. Upgrade this one.")
    return content


class Commit:
    """Paths are given relative to OUT. Hold the lock from before making one until it is applied."""

    def __init__(self, out: AnyPath) -> None:
        self.out = out
        self.name = uuid.uuid4().hex[:12]
        self._folder = f"{STAGING}/{self.name}"  # tasks of a killed run may still be writing to theirs
        self.scratch = out / self._folder / "scratch"
        self._drops: list[str] = []
        self._moves: list[str] = []

    def stage(self, target: str) -> AnyPath:
        """Where to write what will replace `target`. Targets are put in place in the order they were staged."""
        self.drop(target)
        self._moves.append(target)
        path = self.out / self._folder / "new" / target
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def adopt(self, written: AnyPath, target: str) -> None:
        paths.move(written, self.stage(target))

    def drop(self, target: str) -> None:
        if target not in self._drops and (self.out / target).exists():
            self._drops.append(target)

    def apply(self) -> None:
        renames = [(target, f"{self._folder}/old/{number}") for number, target in enumerate(self._drops)]
        renames += [(f"{self._folder}/new/{target}", target) for target in self._moves]
        write_json(self.out / self._folder / JOURNAL, renames)
        paths.move(self.out / self._folder / JOURNAL, self.out / JOURNAL)
        finish(self.out)
        paths.remove(self.out / self._folder)


def finish(out: AnyPath) -> None:
    """Carry out a decided commit, if there is one. A rename whose target exists has been done."""
    if not (out / JOURNAL).exists():
        return
    for source, target in read_json(out / JOURNAL):
        if not (out / target).exists():
            paths.move(out / source, out / target)
    paths.remove(out / JOURNAL)


@contextlib.contextmanager
def writing(out: AnyPath) -> Iterator[None]:
    """Be the only writer of OUT, starting from a whole night."""
    with contextlib.ExitStack() as stack:
        try:
            out.mkdir(parents=True, exist_ok=True)
            stack.enter_context(paths.locked(out / LOCK))
        except BlockingIOError:
            raise InputError(f"Another tastemill run is writing to {out}. Wait for it to end.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {out}: {error.strerror}.") from None
        finish(out)
        _clear_staging(out)
        try:
            yield
        finally:
            _clear_staging(out)


def between(out: AnyPath, read: Callable[[], Any]) -> Any:
    """Finish a commit whose run died, wait for one under way, and read again if one came in between."""

    def version() -> Any:
        return (out / JOURNAL).exists(), [paths.size_and_version(file) for file in paths.children(out / "runs")]

    deadline = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError, FileNotFoundError, PermissionError):
            if (out / JOURNAL).exists():
                with paths.locked(out / LOCK):
                    finish(out)
            before = version()
            try:
                result = read()
            except InputError:
                if version() == before:
                    raise
            else:
                if version() == before:
                    return result
        time.sleep(0.05)
    raise InputError(f"Cannot read {out}: check its permissions. A commit may be waiting for someone who can write.")


def _clear_staging(out: AnyPath) -> None:
    if not (out / JOURNAL).exists():
        with contextlib.suppress(OSError):
            paths.remove(out / STAGING)
