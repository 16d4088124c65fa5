"""Write Arrow tables from tasks as Parquet files, on any Hadoop file system.

Arrow encodes Parquet several times faster than Spark, but only Spark can reach the file system and commit a task's
files exactly once. So each encoded file goes through Spark's text writer as a single line. That writer ends a line
with a separator of our choice, and a Parquet file ends with `PAR1`: the separator completes the file.
Where tasks share a spool folder with the driver, they write the files themselves and report their names.
"""

import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from tastemill.engine import parcels, paths
from tastemill.engine.parcels import Rows
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError

MAGIC = "PAR1"
NOTE = b"tastemill.note"
ARROW_BYTES_PER_FILE = 64 << 20
ROWS_PER_GROUP = 1 << 17  # few, so that a look-up by id reads little
ROWS_SAMPLED = 2000
Files = Callable[[int, Iterator[Any]], Iterable[tuple[str, pa.Buffer]]]  # (group, content) of an address's files


class Written(NamedTuple):
    group: str
    path: AnyPath
    rows: int
    note: Any  # what `measure` said of its rows


def write(rows: Rows, scratch: AnyPath) -> list[Written]:
    make = rows.make
    return write_groups(rows.sent, lambda *received: (("all", table) for table in make(*received)), scratch)


def write_groups(
    sent: DataFrame,
    make: Callable[[int, Iterator[Any]], Iterable[tuple[str, pa.Table]]],
    scratch: AnyPath,
    measure: Callable[[str, pa.Table], Any] = lambda _group, _rows: None,
) -> list[Written]:
    """Write the (group, table) pairs that `make` gives for each address. No file holds rows of two groups."""

    def files(address: int, contents: Iterator[Any]) -> Iterator[tuple[str, pa.Buffer]]:
        for group, table in make(address, contents):
            step = max(1, len(table) * ARROW_BYTES_PER_FILE // max(table.nbytes, 1))
            for first in range(0, max(len(table), 1), step):
                rows = table.slice(first, step)
                yield group, _encoded(rows, measure(group, rows))

    is_spooling = sent.sparkSession.sparkContext.getLocalProperty(parcels.SPOOL)
    written = (_directly if is_spooling else _through_spark)(sent, files, scratch)
    return [Written(group, file, *_footer(file)) for group, file in written]


def _directly(sent: DataFrame, files: Files, scratch: Any) -> list[tuple[str, AnyPath]]:
    def saved(address: int, contents: Iterator[Any]) -> Iterator[parcels.Parcel]:
        for group, content in files(address, contents):
            (file := scratch / f"part-{uuid.uuid4().hex}").write_bytes(content)
            yield parcels.Parcel(parcels.REPORT, (group, file))

    scratch.mkdir(parents=True, exist_ok=True)
    return parcels.reports(parcels.relay(sent, saved))


def _through_spark(sent: DataFrame, files: Files, scratch: AnyPath) -> list[tuple[str, AnyPath]]:
    def cut(address: int, contents: Iterator[Any]) -> Iterator[pa.Table]:
        for group, content in files(address, contents):
            yield pa.table({"group": [group], "file": [content[: content.size - len(MAGIC)].to_pybytes()]})

    lines = Rows(sent, cut).frame("group string, file binary").select("group", F.col("file").cast("string"))
    made = Observation()
    lines = lines.observe(made, F.count("*").alias("files"))
    writer = lines.write.partitionBy("group").options(lineSep=MAGIC, maxRecordsPerFile=1, compression="none")
    writer.text(paths.uri(scratch))
    folders = [folder for folder in paths.children(scratch) if folder.name.startswith("group=")]
    written = [
        (folder.name.removeprefix("group="), file)
        for folder in folders
        for file in paths.children(folder)
        if file.name.startswith("part-")
    ]
    if len(written) != made.get["files"]:
        raise InputError(
            f"Files that executors wrote to {scratch} are not there. "
            "On a cluster, --out must be shared by all machines, as hdfs:///path is."
        )
    return written


def row_count(file: AnyPath) -> int:
    return _footer(file)[0]


def _footer(file: AnyPath) -> tuple[int, Any]:
    with file.open("rb") as stream:
        footer = pq.read_metadata(stream)
    return footer.num_rows, json.loads((footer.metadata or {}).get(NOTE, "null"))


def _encoded(table: pa.Table, note: Any) -> pa.Buffer:
    sample = table.select([field.name for field in table.schema if not field.type.num_fields]).slice(0, ROWS_SAMPLED)
    repetitive = [
        name for name in sample.column_names if len(sample) > 4 and 4 * len(sample[name].unique()) < len(sample)
    ]
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, table.schema, use_dictionary=repetitive, compression="snappy", store_schema=False
    ) as writer:
        writer.write_table(table, ROWS_PER_GROUP)
        writer.add_key_value_metadata({NOTE: json.dumps(note)})
    return sink.getvalue()
