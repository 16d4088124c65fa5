"""Paths on the local disk or on any Hadoop file system, with the few operations that both share."""

import contextlib
import fcntl
import glob
import io
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class _HadoopStream(io.RawIOBase):
    def __init__(self, stream: Any, size: int = 0) -> None:
        self._stream, self._size = stream, size

    def readable(self) -> bool:
        return True

    writable = seekable = readable

    def readinto(self, buffer: Any) -> int:
        data = self._stream.readNBytes(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        self._stream.write(bytearray(data))
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._stream.seek(offset + (0, self._stream.getPos(), self._size)[whence])
        return self._stream.getPos()

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()


class HadoopPath:
    """The part of `pathlib.Path` that tastemill uses, through Spark's own Hadoop client."""

    def __init__(self, spark: "SparkSession", text: str) -> None:
        context: Any = spark.sparkContext
        path = context._jvm.org.apache.hadoop.fs.Path(text)
        self._spark = spark
        self.system = path.getFileSystem(context._jsc.hadoopConfiguration())
        self.java = self.system.makeQualified(path)
        self._text: str = self.java.toString()
        self.name = self._text.rpartition("/")[2]

    def __str__(self) -> str:
        return self._text

    def __truediv__(self, name: str) -> "HadoopPath":
        return HadoopPath(self._spark, f"{self}/{name}")

    @property
    def parent(self) -> "HadoopPath":
        return HadoopPath(self._spark, self.java.getParent().toString())

    def exists(self) -> bool:
        return self.system.exists(self.java)

    def is_dir(self) -> bool:
        return self.system.isDirectory(self.java)

    def iterdir(self) -> list["HadoopPath"]:
        return self._paths(self.system.listStatus(self.java))

    def matches(self) -> list["HadoopPath"]:
        return self._paths(self.system.globStatus(self.java) or [])

    def mkdir(self, parents: bool, exist_ok: bool) -> None:
        self.system.mkdirs(self.java)

    def rename(self, target: Any) -> None:
        if not self.system.rename(self.java, target.java):
            raise OSError(f"could not rename {self} to {target}")

    def copy_to(self, target: "HadoopPath") -> bool:
        context: Any = self._spark.sparkContext
        copy = context._jvm.org.apache.hadoop.fs.FileUtil.copy
        return copy(self.system, self.java, target.system, target.java, False, self.system.getConf())

    def open(self, mode: str) -> IO[bytes]:
        if mode == "wb":
            return io.BufferedWriter(_HadoopStream(self.system.create(self.java)))
        return io.BufferedReader(_HadoopStream(self.system.open(self.java), size_and_version(self)[0]))

    def _paths(self, statuses: Any) -> list["HadoopPath"]:
        return [HadoopPath(self._spark, status.getPath().toString()) for status in statuses]


AnyPath = Path | HadoopPath


def locate(text: str, spark: Callable[[], "SparkSession"]) -> AnyPath:
    """A path with no scheme is local. Only another scheme starts Spark."""
    if re.match(r"(?!file:)\w[\w+.-]+:/", text):
        return HadoopPath(spark(), text)
    return Path(re.sub(r"^file:(//)?", "", text)).expanduser().resolve()


def matching(pattern: AnyPath) -> list[AnyPath]:
    """The path itself if it exists, else what it matches as a glob."""
    if pattern.exists():
        return [pattern]
    if isinstance(pattern, HadoopPath):
        return [*pattern.matches()]
    return [Path(match) for text in _alternatives(str(pattern)) for match in glob.glob(text, recursive=True)]


def _alternatives(pattern: str) -> list[str]:
    """Hadoop's globs have `{a,b}`; Python's do not."""
    braces = re.search(r"\{([^{}]*)\}", pattern)
    if not braces:
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [text for choice in braces[1].split(",") for text in _alternatives(before + choice + after)]


def children(folder: AnyPath) -> list[AnyPath]:
    found: list[AnyPath] = list(folder.iterdir()) if folder.exists() else []
    return sorted(found, key=str)


def size_and_version(path: AnyPath) -> tuple[int, int]:
    """The version changes when the file does, even if a local copy was given the old modification time."""
    if isinstance(path, HadoopPath):
        status = path.system.getFileStatus(path.java)
        return status.getLen(), status.getModificationTime()
    stat = path.stat()
    return stat.st_size, stat.st_ctime_ns + stat.st_mtime_ns


def move(source: AnyPath, target: Any) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def copy(folder: AnyPath, target: Any) -> None:
    if isinstance(folder, Path):
        shutil.copytree(folder, target)
    elif not folder.copy_to(target):
        raise OSError(f"could not copy {folder} to {target}")


def remove(path: AnyPath) -> None:
    if isinstance(path, HadoopPath):
        path.system.delete(path.java, True)
    elif path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def uri(path: AnyPath) -> str:
    return f"file:{path}" if isinstance(path, Path) else str(path)


def literal_uri(path: AnyPath) -> str:
    """For Spark's readers, which take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", uri(path))


@contextlib.contextmanager
def locked(path: AnyPath) -> Iterator[None]:
    """Hold a lock that ends with this process. Raises `BlockingIOError` if someone else holds it."""
    if isinstance(path, HadoopPath):
        with contextlib.closing(_lease(path)):
            yield
    else:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield


def _lease(path: HadoopPath) -> Any:
    """HDFS admits one writer to a file, and takes the lease back a minute after that writer's death."""
    from py4j.protocol import Py4JJavaError

    for _ in range(30):
        try:
            return path.system.append(path.java) if path.exists() else path.system.create(path.java, False)
        except Py4JJavaError as error:
            if re.search("AlreadyBeingCreated|FileAlreadyExists", str(error)):
                break
            if "RecoveryInProgress" not in str(error):
                raise
            time.sleep(1)
    raise BlockingIOError(str(path))
