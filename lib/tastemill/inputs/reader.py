"""On the driver: have Spark read a PATH, whatever its formats, and account for every row."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from tastemill.engine import parcels, parquet, paths
from tastemill.engine.commit import Commit
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError, from_tasks
from tastemill.inputs import chunks, sources
from tastemill.inputs.forgotten import Forgotten
from tastemill.inputs.sources import File, Pick, Source
from tastemill.inputs.tally import Tally
from tastemill.settings import FileSettings

TABLE_PREFIX, LONG_LINE = "table:", "tastemill: long line in"
Input = list[File] | str  # files, or the name of a table


def sources_of(spark: SparkSession, given: Input, settings: FileSettings, pick: Pick, scratch: AnyPath) -> list[Source]:
    if isinstance(given, list):
        found = (sources.inspect(file, settings, pick, scratch / str(number)) for number, file in enumerate(given))
        return [source for source in found if source]
    try:
        header = [name for name, kind in spark.table(given).dtypes if not re.search("struct<|map<|<array<", kind)]
        return [Source(TABLE_PREFIX + given, "table", header).picked(pick)]
    except AnalysisException as error:
        raise InputError(f"Cannot read {TABLE_PREFIX}{given}: {str(error).splitlines()[0]}") from None


def read(
    spark: SparkSession, found: list[Source], pick: Pick, convert: chunks.Convert
) -> tuple[DataFrame, Tally, list[Source]]:
    """Kept parcels of the used and the rejected rows; their tally; and the sources as they turned out to be.

    Reading is optimistic, and is repeated if a JSON key first appears late or a file was split inside a field.
    """
    unsplit = {source.name for source in found if source.kind == "baskets"}  # a line's number is its basket's id
    while True:
        with _one_task_per_file(spark) if unsplit else contextlib.nullcontext(), _naming_the_file(), from_tasks():
            kept, reports = parcels.keep(_parcels(spark, found, convert))
        tally = Tally()
        for report in reports:
            tally.add(report)
        complete = [_with_keys(source, tally, pick) for source in found]
        cut = {source.name for source in found if source.splits and source.name in tally.ends_in_quote}
        if (unsplit or not cut) and [source.picks for source in complete] == [source.picks for source in found]:
            return kept, tally, complete
        kept.unpersist()
        found, unsplit = complete, unsplit | cut


def keep_rejected(
    kept: DataFrame, tally: Tally, change: Commit, name: str, settings: FileSettings, forgotten: Forgotten
) -> None:
    """Write the rejected rows, and stop if there are too many."""
    folder, section = change.out / "rejected" / name, name.partition("-")[0]
    paths.remove(folder)
    if tally.rejected:
        rows = parcels.Rows(parcels.at(kept, parcels.ASIDE), lambda _, tables: _in_one(tables, forgotten))
        for number, file in enumerate(parquet.write(rows, change.scratch / f"rejected-{section}")):
            paths.move(file.path, folder / f"part-{number:05}.parquet")
    tally.check(section, settings.max_rejected_share, str(folder))


def as_object(text: Column) -> Column:
    return F.from_json(text, "map<string, string>").alias("object")


def _in_one(tables: Iterator[pa.Table], forgotten: Forgotten) -> list[pa.Table]:
    rows = pa.concat_tables(tables)
    return [rows.filter(~forgotten.is_named_in(rows["text"]))]


def _with_keys(source: Source, tally: Tally, pick: Pick) -> Source:
    if source.kind != "json":
        return source
    if not (keys := tally.json_keys.get(source.name)):
        raise InputError(f"No line of {source.name} is a JSON object. Write one whole object on each line.")
    return replace(source, header=sorted(keys)).picked(pick)


def _parcels(spark: SparkSession, found: list[Source], convert: chunks.Convert) -> DataFrame:
    alike = defaultdict(list)
    for source in found:
        if not source.row_groups:
            alike["text" if source.kind in ("delimited", "baskets") else source.kind, source.schema].append(source)
    frames = [_through_spark(spark, kind, group, convert) for (kind, _), group in alike.items()]
    if on_disk := [source for source in found if source.row_groups]:
        frames.append(_from_disk(spark, on_disk, convert))
    return functools.reduce(DataFrame.union, frames) if frames else parcels.none(spark)


def _from_disk(spark: SparkSession, group: list[Source], convert: chunks.Convert) -> DataFrame:
    row_groups = [(source, number) for source in group for number in range(len(source.row_groups))]
    tasks = min(len(row_groups), 2 * spark.sparkContext.defaultParallelism)

    def read_share(numbers: Iterator[pa.RecordBatch]) -> Iterator[parcels.Parcel]:
        return chunks.to_parcels(chunks.parts_from_disk(row_groups[next(numbers)["id"][0].as_py() :: tasks]), convert)

    return parcels.pack(spark.range(0, tasks, 1, tasks), read_share)


def _through_spark(spark: SparkSession, kind: str, group: list[Source], convert: chunks.Convert) -> DataFrame:
    uris = [source.uri for source in group]
    place = [F.input_file_name().alias("file"), F.input_file_block_start().alias("start")]
    if kind in ("text", "json"):
        objects = [as_object(F.col("value"))] if kind == "json" else []
        refusal = F.concat(F.lit(f"{LONG_LINE} "), F.input_file_name())
        line = F.when(F.octet_length("value") <= sources.MAX_LINE_BYTES, F.col("value")).otherwise(
            F.raise_error(refusal)
        )
        rows = spark.read.text(uris).select(*place, line.cast("binary").alias("line"), *objects)
    else:
        if kind == "table":
            rows = spark.table(group[0].name.removeprefix(TABLE_PREFIX))
            place = [F.lit("").alias("file"), F.lit(0).alias("start")]
        else:
            rows = spark.read.format(kind).load(uris)
        picked = {name for source in group for name in source.picks.values()} & set(group[0].header)
        rows = rows.toDF(*map(chunks.column_name, rows.columns)).select(*place, *map(chunks.column_name, picked))
    by_key = {re.sub(r"^[\w+.-]+:(//[^/]*)?|\\(.)", r"\2", source.uri): source for source in group}
    return parcels.pack(rows, lambda batches: chunks.to_parcels(chunks.parts_from_spark(by_key, batches), convert))


@contextlib.contextmanager
def _one_task_per_file(spark: SparkSession) -> Iterator[None]:
    keys = "spark.sql.files.maxPartitionBytes", "spark.sql.files.openCostInBytes"
    before = {key: str(spark.conf.get(key)) for key in keys}
    try:
        for key in keys:
            spark.conf.set(key, str(1 << 44))
        yield
    finally:
        for key, value in before.items():
            spark.conf.set(key, value)


@contextlib.contextmanager
def _naming_the_file() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if found := re.search(rf"{LONG_LINE} (\S+)", str(error)):
            raise InputError(f"A line of {chunks.file_key(found[1])} is over the limit of 16 MB.") from None
        if not (failed := re.search(r"Encountered error while reading file (\S+?)\.?\s", str(error))):
            if "EOFException: Unexpected end of input stream" in str(error):  # Spark 3.5 does not name the file
                raise InputError("A gzip file is cut short. `gzip -t` on the files will name it.") from None
            raise
        cause = re.findall(r"Caused by: (.*)", str(error))[-1:]
        raise InputError(f"Cannot read {chunks.file_key(failed[1])}. Is it cut short? {''.join(cause)}") from None
